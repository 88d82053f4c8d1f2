"""Whole PPO runs beside Stable-Baselines3, with the same network, environments and settings."""

import argparse
import json
import subprocess
import tempfile
import time

from benchmarks.commands import metrics, seed_dist

# SB3's Gaussian policy is a clipped normal with a shared log std.
RUNS = {
    "ppo_cartpole": (150_000, []),
    "ppo_halfcheetah": (200_000, ["--action_postprocessor=ClippedIdentity"]),
}


def sb3(python, logdir, frames, threads):
    command = [python, "-m", "benchmarks.sb3_ppo", f"{logdir}/run.flags", str(frames), str(threads)]
    return json.loads(
        subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    python = parser.parse_args().peers
    for config, (frames, flags) in RUNS.items():
        with tempfile.TemporaryDirectory() as logdir:
            start = time.perf_counter()
            seed_dist(
                "train",
                f"--flagfile=configs/{config}.flags",
                *flags,
                "--seed=1",
                f"--total_environment_frames={frames}",
                f"--logdir={logdir}",
            )
            our_wall, ours = time.perf_counter() - start, metrics(logdir)[-1]
            threads = min((1, 2), key=lambda n: sb3(python, logdir, 8000, n)["seconds"])
            start = time.perf_counter()
            theirs = sb3(python, logdir, frames, threads)
            their_wall = time.perf_counter() - start
        rates = [run["frames"] / run["seconds"] for run in (ours, theirs)]
        print(
            f"{config}: {rates[0]:,.0f} frames/s against {rates[1]:,.0f} "
            f"({threads} torch threads): "
            f"{rates[0] / rates[1]:.2f}×. "
            f"Whole process: {our_wall:.0f} s against {their_wall:.0f} s, "
            f"{their_wall / our_wall:.2f}×. "
            f"Returns: {ours['episode_return_100']:.0f} and {theirs['return']:.0f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
