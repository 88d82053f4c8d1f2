"""Speed and memory on Pong: `python -m benchmarks.atari [vtrace|ppo|actors|replay]`."""

import argparse
import math

import numpy as np

from benchmarks.commands import microseconds_a_frame, steady_frames_per_second, watch

# Name: flag file, frames, and more flags.
RUNS = {
    "vtrace": ("vtrace_atari", 16_000, ["--log_frames=160"]),
    "ppo": ("ppo_atari", 30_720, ["--log_frames=1024"]),
    # 64 environments of 128 steps: unrolls that would fill any store that they stayed in.
    "actors": ("ppo_atari", 49_152, ["--num_actors=4", "--num_envs=64", "--num_minibatches=32"]),
}
_SAC = [
    "--flagfile=configs/shared/atari.flags",
    "--agent=sac",
    "--network=nature",
    "--num_envs=8",
    "--replay_size=100000",
    "--batch_size=32",
    "--updates_per_frame=0.001",
]


def speed(name):
    config, frames, flags = RUNS[name]
    run = watch(
        f"--flagfile=configs/{config}.flags", f"--total_environment_frames={frames}", *flags
    )
    last, quarters = run.lines[-1], [round(max(x)) for x in np.array_split(run.resident, 4)]
    assert all(math.isfinite(line["loss"]) for line in run.lines)
    print(
        f"{name}: {steady_frames_per_second(run.lines):.0f} frames/s, "
        f"{microseconds_a_frame(run.lines)} µs; {last['seconds']:.0f} s, "
        f"{last['updates']} updates, "
        f"{last['skipped_updates']} skipped; most MB in each quarter {quarters}; "
        f"{run.spilled} objects spilled",
        flush=True,
    )


def replay():
    """What filling the buffer adds to the whole learner's peak."""
    small, full = (watch(*_SAC, f"--total_environment_frames={n}").peak for n in (4096, 104_448))
    each = (full - small) / (100_000 - 4096)
    print(f"replay: {100 * each:.2f} GB for 100,000 transitions; the learner's peak {full:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*RUNS, "replay"])
    for name in parser.parse_args().names:
        replay() if name == "replay" else speed(name)


if __name__ == "__main__":
    main()
