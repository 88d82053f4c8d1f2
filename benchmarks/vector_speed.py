"""PPO on 256 CartPoles, beside Stable-Baselines3, Sample Factory and the simulator alone.

All have unrolls of 32, one epoch, 4 minibatches, and two MLPs of 64 × 64. Rates are steady ones:
they leave out start-up and compiling. Each peer runs in every way listed, and its best counts.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import tempfile
import time

import gymnasium
import numpy as np

from benchmarks.commands import PROGRAM, metrics, steady_frames_per_second
from benchmarks.vector_peers import ENVS, LENGTH, MINIBATCHES

_FLAGS = (
    "--env_name=CartPole-v1",
    f"--num_envs={ENVS}",
    f"--unroll_length={LENGTH}",
    f"--num_minibatches={MINIBATCHES}",
    "--epochs=1",
)


def ours(checkout, frames, *flags):
    with tempfile.TemporaryDirectory() as logdir:
        more = f"--total_environment_frames={frames}", f"--logdir={logdir}"
        variables = {**os.environ, "PYTHONPATH": os.path.abspath(checkout)}
        command = [*PROGRAM, "train", *_FLAGS, *flags, *more]
        subprocess.run(command, cwd=checkout, env=variables, capture_output=True, check=True)
        return steady_frames_per_second(metrics(logdir))


def peer(python, module, *arguments):
    command = [python, "-m", f"benchmarks.vector_peers.{module}", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert not result.returncode, result.stderr[-2000:]
    return json.loads(result.stdout.splitlines()[-1])


def simulator(steps=20_000):
    env, rng = gymnasium.make_vec("CartPole-v1", ENVS), np.random.default_rng(0)
    actions, start = rng.integers(2, size=(steps, ENVS)), time.perf_counter()
    env.reset(seed=0)
    for batch in actions:
        env.step(batch)
    return ENVS * steps / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", help="A checkout of another commit, to run on single ones.")
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("--sample_factory", help="Python with vector_peers/sample_factory.txt.")
    parser.add_argument("--rounds", type=int, default=3)
    options, partial = parser.parse_args(), functools.partial
    runs = {
        "seed_dist, --vector_env": partial(ours, ".", 2_000_000, "--vector_env"),
        "seed_dist, single environments": partial(ours, ".", 300_000),
        "The simulator alone": simulator,
    }
    if options.baseline:
        runs["The baseline, single environments"] = partial(ours, options.baseline, 300_000)
    for threads in (1, 2):
        runs[f"Stable-Baselines3, {threads} threads"] = partial(peer, options.peers, "sb3", threads)
    for way in ("serial", "async") if options.sample_factory else ():
        runs[f"Sample Factory, {way}"] = partial(peer, options.sample_factory, "sf", way)
    rates = np.array([[run() for run in runs.values()] for _ in range(options.rounds)])
    for name, each in zip(runs, rates.T, strict=True):
        ratios = rates[:, 0] / each
        print(
            f"{name}: {statistics.median(each):,.0f} frames/s. The first is "
            f"{statistics.median(ratios):.2f}× that ({ratios.min():.2f} to {ratios.max():.2f})."
        )


if __name__ == "__main__":
    main()
