"""PPO on MinAtar Breakout beside Stable-Baselines3, with the same network and settings.

Runs that are already in --output are read, not repeated.
"""

import argparse
import json
import pathlib

import numpy as np

from benchmarks import curves
from benchmarks.commands import metrics, microseconds_a_frame, seed_dist
from benchmarks.ppo_speed import faster_threads, sb3

SEEDS = (1, 2, 3)


def ours(seed, logdir):
    seed_dist(
        "train", "--flagfile=configs/ppo_minatar.flags", f"--seed={seed}", f"--logdir={logdir}"
    )
    lines = metrics(logdir)
    print(f"Seed {seed}: {microseconds_a_frame(lines)} µs a frame")
    return {**lines[-1], "return": lines[-1]["episode_return_100"], "curve": curves.of(logdir)}


def theirs(python, logdir, frames):
    path = logdir.with_suffix(".sb3.json")
    if not path.exists():
        path.write_text(json.dumps(sb3(python, logdir, frames, faster_threads(python, logdir))))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("runs/minatar"))
    options, runs = parser.parse_args(), {"seed_dist": [], "Stable-Baselines3": []}
    for seed in SEEDS:
        logdir = options.output / f"seed-{seed}"
        first = ours(seed, logdir)
        second = theirs(options.peers, logdir, first["frames"])
        for name, run in zip(runs, (first, second), strict=True):
            runs[name].append(run | {"rate": run["frames"] / run["seconds"]})
            print(
                f"{name}: return {run['return']:.1f}, {runs[name][-1]['rate']:,.0f} frames/s",
                flush=True,
            )
    returns, rates = (
        [np.mean([run[figure] for run in each]) for each in runs.values()]
        for figure in ("return", "rate")
    )
    print(
        f"Mean returns {returns[0]:.1f} and {returns[1]:.1f}; {rates[0] / rates[1]:.2f}× as fast."
    )
    points = {name: [run["curve"] for run in each] for name, each in runs.items()}
    curves.draw({"PPO, MinAtar Breakout": points}, options.output / "minatar.png")


if __name__ == "__main__":
    main()
