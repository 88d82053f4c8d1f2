"""What a frame of Atari's size costs the learner's host, apart from any network.

It is the CPU time of the learner's process, which receives, records, batches and sends the frames;
and that of all the job's processes, which includes the environments. Each job is a new process.
`Noise` draws each picture, which takes longer than all the rest. `Slides` has drawn them before.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time

import psutil

from benchmarks.envs import Noise

_UNROLLS, _LENGTH = 32, 20
_UNROLLS_OF_EACH_ENVIRONMENT = 15  # The first third is not timed.
_LEAST_UPDATES = 90


class Slides(Noise):
    def __init__(self, side):
        super().__init__(side)
        pictures = [self.observation_space.sample() for _ in range(8)]
        self.observation_space.sample = itertools.cycle(pictures).__next__


def one_pixel(space):
    import keras

    return keras.Sequential([keras.layers.Cropping2D(((0, 83), (0, 83))), keras.layers.Flatten()])


def others_seconds():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def job(env, actors, envs_per_actor):
    """Microseconds a frame in the learner and in all processes; and the learner's resident MB."""
    import seed_dist

    envs = actors * envs_per_actor
    updates = max(_LEAST_UPDATES, _UNROLLS_OF_EACH_ENVIRONMENT * envs // _UNROLLS)
    marks = []

    def mark(line, _):
        if line["updates"] == updates // 3:
            marks.append((line["frames"], others_seconds(), time.process_time()))
        elif line["updates"] == updates:
            own = time.process_time()
            marks.extend([(line["frames"], others_seconds(), own), psutil.Process().memory_info()])

    seed_dist.train(
        {"Noise": Noise, "Slides": Slides}[env],
        env_kwargs={"side": 84},
        network=one_pixel,
        callback=mark,
        agent="vtrace",
        num_actors=actors,
        num_envs=envs,
        batch_size=_UNROLLS,
        unroll_length=_LENGTH,
        log_frames=1,
        total_environment_frames=updates * _UNROLLS * _LENGTH,
    )
    first, last, memory = marks
    frames, others, own = (b - a for a, b in zip(first, last, strict=True))
    return 1e6 * own / frames, 1e6 * (own + others) / frames, memory.rss / 1e6


def in_new_process(checkout, *arguments):
    """Runs this file, with the package and the environments of that checkout."""
    command = [sys.executable, __file__, "--job", *map(str, arguments)]
    variables = {**os.environ, "PYTHONPATH": os.path.abspath(checkout)}
    result = subprocess.run(command, cwd=checkout, env=variables, capture_output=True, text=True)
    assert not result.returncode, result.stderr[-2000:]
    return json.loads(result.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", help="A checkout of another commit, to run in turn.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", nargs=3, metavar=("ENVIRONMENT", "ACTORS", "ENVIRONMENTS_OF_EACH"))
    options = parser.parse_args()
    if options.job:
        print(json.dumps(job(options.job[0], *map(int, options.job[1:]))))
        return
    checkouts = [".", options.baseline] if options.baseline else ["."]
    cases = [(checkout, env, 4, 16) for env in ("Noise", "Slides") for checkout in checkouts]
    cases += [(".", "Slides", 4, 4), (".", "Slides", 4, 160), (".", "Slides", 40, 16)]
    rounds = [[in_new_process(*case) for case in cases] for _ in range(options.rounds)]
    for (checkout, env, actors, count), *results in zip(cases, *rounds, strict=True):
        own, total, memory = map(statistics.median, zip(*results, strict=True))
        print(
            f"{checkout}, {actors} actors of {count} {env}: {own:.1f} µs a frame in the learner, "
            f"{total:.0f} in all processes; the learner has {memory:,.0f} MB. "
            f"Each round: {[round(x[0], 1) for x in results]}"
        )


if __name__ == "__main__":
    main()
