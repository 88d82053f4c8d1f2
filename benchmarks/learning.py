"""Trains from the files in configs/, evaluates, and compares with each goal.

    python -m benchmarks.learning [REGEX]

A run that is already in --output is read, not repeated.
"""

import argparse
import json
import pathlib
import re
import sys

import numpy as np
from matplotlib.figure import Figure

from benchmarks.commands import metrics, seed_dist

SEEDS = (1, 2, 3)
# The run fails if it ever takes a masked action.
STRICT_TAXI = ["--env_name=", "--env_factory=tests.envs:StrictTaxi", "--max_actor_failures=1"]
# Name: flag file, more flags, seeds, and the goal for each seed's greedy return.
RUNS = {
    "cartpole": ("ppo_cartpole", [], SEEDS, 475),
    "pendulum": ("ppo_pendulum", [], SEEDS, -250),
    "censored": ("ppo_pendulum", ["--action_postprocessor=Censored"], [1], -250),
    "truncated": ("ppo_pendulum", ["--action_postprocessor=Truncated"], [1], -250),
    "beta": ("ppo_pendulum", ["--action_base=beta"], [1], -250),
    "full_covariance": ("ppo_pendulum", ["--action_base=full_covariance"], [1], -250),
    "taxi": ("ppo_taxi", STRICT_TAXI, [1], 0),
    "workshop": ("ppo_workshop", [], [1], 27),
    "sac": ("sac_pendulum", [], SEEDS, -200),
    "vtrace": ("vtrace_cartpole", [], SEEDS, 475),
    "hopper": ("ppo_hopper", [], SEEDS, None),
    "halfcheetah": ("ppo_halfcheetah", [], SEEDS, None),
}
# CleanRL's published PPO training returns at a million frames: goals for the mean over seeds.
CLEANRL = {"halfcheetah": 1443, "hopper": 2383}


def draw(curves, path):
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, runs) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        for seed, lines in zip(SEEDS, runs, strict=True):
            frames = [line["frames"] / 1e6 for line in lines]
            axes.plot(frames, [line["episode_return_100"] for line in lines], label=f"seed {seed}")
        axes.axhline(CLEANRL[name], color="black", linestyle="--", label="CleanRL's final return")
        axes.set(title=name, xlabel="Million frames", ylabel="Return, last 100 episodes")
        axes.legend()
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("runs/learning"))
    options = parser.parse_args()
    curves, missed = {}, []
    for name, (config, flags, seeds, goal) in RUNS.items():
        for seed in seeds if re.search(options.only, name) else ():
            logdir = f"--logdir={options.output / f'{name}-{seed}'}"
            seed_dist(
                "train", f"--flagfile=configs/{config}.flags", *flags, f"--seed={seed}", logdir
            )
            greedy = json.loads(seed_dist("evaluate", logdir).splitlines()[-1])["mean_return"]
            lines = metrics(options.output / f"{name}-{seed}")
            last = lines[-1]
            print(
                f"{name} seed {seed}: greedy {greedy:.1f}, "
                f"training {last['episode_return_100']:.1f}, "
                f"{last['frames']:,} frames, {last['seconds']:.0f} s",
                flush=True,
            )
            if name in CLEANRL:
                curves.setdefault(name, []).append(lines)
            elif greedy < goal:
                missed.append(f"{name}-{seed}")
    for name, runs in curves.items():
        mean = np.mean([lines[-1]["episode_return_100"] for lines in runs])
        print(f"{name}: mean training return {mean:.0f}, CleanRL {CLEANRL[name]}")
        missed += [name] if mean <= CLEANRL[name] else []
    if curves:
        draw(curves, options.output / "mujoco.png")
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
