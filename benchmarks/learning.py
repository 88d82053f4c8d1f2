"""Trains from the files in configs/, evaluates, and compares with each goal.

    python -m benchmarks.learning [REGEX]

A run that is already in --output is read, not repeated.
"""

import argparse
import json
import math
import pathlib
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import curves
from benchmarks.commands import metrics, seed_dist

SEEDS = (1, 2, 3)
# The run fails if it ever takes a masked action.
STRICT_TAXI = ["--env_name=", "--env_factory=tests.envs:StrictTaxi", "--max_actor_failures=1"]


class Run(NamedTuple):
    """Each seed's greedy return must reach `goal`. That of a control must stay `under` another.

    So many `misses` are allowed.
    """

    config: str
    flags: Sequence[str] = ()
    seeds: Sequence[int] = SEEDS
    goal: float = -math.inf
    under: float = math.inf
    misses: int = 0


RUNS = {
    "cartpole": Run("ppo_cartpole", goal=475),
    "vector": Run("ppo_cartpole_vector", goal=475),
    "pendulum": Run("ppo_pendulum", goal=-250),
    "censored": Run("ppo_pendulum", ["--action_postprocessor=Censored"], [1], -250),
    "truncated": Run("ppo_pendulum", ["--action_postprocessor=Truncated"], [1], -250),
    "beta": Run("ppo_pendulum", ["--action_base=beta"], [1], -250),
    "full_covariance": Run("ppo_pendulum", ["--action_base=full_covariance"], [1], -250),
    "taxi": Run("ppo_taxi", STRICT_TAXI, [1], 0),
    "workshop": Run("ppo_workshop", [], [1], 27),
    "vtrace": Run("vtrace_cartpole", goal=475),
    "sac": Run("sac_pendulum", goal=-200),
    "sac_gsde": Run("sac_mountaincar", goal=90),
    "sac_cartpole": Run("sac_cartpole", [], [1, 2, 3, 4, 5], 475, misses=1),
    "sac_workshop": Run("sac_workshop", [], [1], 27),
    "ppo_lstm": Run("ppo_cartpole_hidden", goal=475),
    "ppo_no_lstm": Run("ppo_cartpole_hidden", ["--lstm_size=0"], under=475),
    "vtrace_lstm": Run("vtrace_cartpole_hidden", goal=475),
    "vtrace_no_lstm": Run("vtrace_cartpole_hidden", ["--lstm_size=0"], under=475),
    "recall": Run("vtrace_recall", ["--cpu_devices=2"], [1], 0.95),
    "hopper": Run("ppo_hopper"),
    "halfcheetah": Run("ppo_halfcheetah"),
}
# CleanRL's published PPO training returns at a million frames: goals for the mean over seeds.
CLEANRL = {"halfcheetah": 1443, "hopper": 2383}
# Each file's panels, and the runs in each panel.
FIGURES = {
    "mujoco": {name: [name] for name in CLEANRL},
    "memory": {
        "PPO, CartPole without velocities": ["ppo_lstm", "ppo_no_lstm"],
        "V-trace, the same": ["vtrace_lstm", "vtrace_no_lstm"],
        "V-trace, Recall": ["recall"],
    },
    "sac": {
        "MountainCarContinuous": ["sac_gsde"],
        "CartPole": ["sac_cartpole"],
        "Workshop": ["sac_workshop"],
    },
}


def greedy_return(run, seed, logdir):
    flags = f"--flagfile=configs/{run.config}.flags", *run.flags, f"--seed={seed}"
    seed_dist("train", *flags, f"--logdir={logdir}")
    printed = seed_dist("evaluate", f"--logdir={logdir}", "--trust_code")
    return json.loads(printed.splitlines()[-1])["mean_return"]


def draw(output):
    """Each figure whose runs are all there."""
    for figure, panels in FIGURES.items():
        metric = "episode_return" if figure == "sac" else "episode_return_100"
        logdirs = {
            name: [output / f"{name}-{seed}" for seed in RUNS[name].seeds]
            for names in panels.values()
            for name in names
        }
        if all((x / "metrics.jsonl").exists() for each in logdirs.values() for x in each):
            found = {name: [curves.of(x, metric) for x in each] for name, each in logdirs.items()}
            drawn = {title: {x: found[x] for x in names} for title, names in panels.items()}
            curves.draw(drawn, output / f"{figure}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("runs/learning"))
    options, missed = parser.parse_args(), []
    for name in filter(re.compile(options.only).search, RUNS):
        run, training, own_misses = RUNS[name], [], []
        for seed in run.seeds:
            logdir = options.output / f"{name}-{seed}"
            greedy, last = greedy_return(run, seed, logdir), metrics(logdir)[-1]
            training.append(last["episode_return_100"])
            print(
                f"{name} seed {seed}: greedy {greedy:.2f}, training {training[-1]:.2f}, "
                f"{last['frames']:,} frames, {last['seconds']:.0f} s",
                flush=True,
            )
            own_misses += [] if run.goal <= greedy < run.under else [f"{name}-{seed}"]
        missed += own_misses if len(own_misses) > run.misses else []
        if name in CLEANRL:
            print(f"{name}: mean training return {np.mean(training):.0f}, CleanRL {CLEANRL[name]}")
            missed += [name] if np.mean(training) <= CLEANRL[name] else []
    draw(options.output)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
