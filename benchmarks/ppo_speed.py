"""Whole PPO runs beside Stable-Baselines3, with the same network, environments and settings."""

import argparse
import json
import subprocess
import tempfile
import time

import numpy as np

from benchmarks.commands import metrics, seed_dist

# SB3's Gaussian policy is a clipped normal with a shared log std.
RUNS = {
    "ppo_cartpole": (150_000, []),
    "ppo_halfcheetah": (200_000, ["--action_postprocessor=ClippedIdentity"]),
    "ppo_minatar": (200_000, []),
}


def sb3(python, logdir, frames, threads):
    command = [python, "-m", "benchmarks.sb3_ppo", f"{logdir}/run.flags", str(frames), str(threads)]
    return json.loads(
        subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]
    )


def faster_threads(python, logdir):
    """Each is tried twice, since a first run also reads torch from the disk."""
    return min((1, 2, 1, 2), key=lambda n: sb3(python, logdir, 8000, n)["seconds"])


def timed(run):
    start = time.perf_counter()
    return {**run(), "wall": time.perf_counter() - start}


def ours(config, frames, flags, logdir):
    seed_dist(
        "train",
        f"--flagfile=configs/{config}.flags",
        *flags,
        "--seed=1",
        f"--total_environment_frames={frames}",
        f"--logdir={logdir}",
    )
    last = metrics(logdir)[-1]
    return {**last, "return": last["episode_return_100"]}


def one_round(python, config, frames, flags):
    with tempfile.TemporaryDirectory() as logdir:
        first = timed(lambda: ours(config, frames, flags, logdir))
        threads = faster_threads(python, logdir)
        return first, timed(lambda: sb3(python, logdir, frames, threads))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("configs", nargs="*", default=list(RUNS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for config in options.configs:
        frames, flags = RUNS[config]
        rounds = [one_round(options.peers, config, frames, flags) for _ in range(options.rounds)]
        rates = np.array([[run["frames"] / run["seconds"] for run in pair] for pair in rounds])
        ratios = rates[:, 0] / rates[:, 1]
        wall = np.median([theirs["wall"] / first["wall"] for first, theirs in rounds])
        print(
            f"{config}: {np.median(rates[:, 0]):,.0f} frames/s against "
            f"{np.median(rates[:, 1]):,.0f}: {np.median(ratios):.2f}× "
            f"({ratios.min():.2f} to {ratios.max():.2f}), {wall:.2f}× with imports. "
            f"Returns: {rounds[0][0]['return']:.0f} and {rounds[0][1]['return']:.0f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
