"""Many small runs in one process: the time to each one's first update, and the process's size.

    python -m benchmarks.sweeps [--runs=32]

Imports are not timed. Linux only.
"""

import argparse
import contextlib
import importlib
import io
import pathlib
import sys
import time

import keras
import psutil

import seed_dist

SMALL = {"total_environment_frames": 2048, "log_frames": 1}
SWEEPS = {
    "learning rates": lambda i: {"learning_rate": 1e-4 * (1 + i)},
    "other numbers": lambda i: {"discounting": 0.9 + i / 1e4, "clip_range": 0.1 + i / 1e3},
    "own networks": lambda i: {"network": lambda _: keras.Sequential([keras.layers.Dense(8)])},
    "widths": lambda i: {"hidden_sizes": [8 + i]},
}


def seconds_to_first_update(**flags):
    start, times = time.perf_counter(), []
    with contextlib.redirect_stderr(io.StringIO()):
        policy = seed_dist.train(
            "CartPole-v1", callback=lambda *_: times.append(time.perf_counter()), **SMALL, **flags
        )
        policy.evaluate("CartPole-v1", 1)
    return times[0] - start


def size():
    """Megabytes, and memory mappings."""
    mappings = pathlib.Path("/proc/self/maps").read_text().count("\n")
    return psutil.Process().memory_info().rss // 10**6, mappings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=32, help="For each sweep.")
    runs, ratios = parser.parse_args().runs, {}
    importlib.import_module("seed_dist._learners.training.trainer")
    for name, flags_of in SWEEPS.items():
        seconds, sizes = zip(
            *((seconds_to_first_update(**flags_of(i)), size()) for i in range(runs)), strict=True
        )
        ratios[name] = seconds[1] / seconds[0]
        halves = [
            tuple(map(max, zip(*half, strict=True)))
            for half in (sizes[: runs // 2], sizes[runs // 2 :])
        ]
        print(
            f"{name}: first update after {seconds[0]:.2f} s, then {seconds[1]:.2f} s. Most MB and "
            f"mappings in the first half {halves[0]}, and in the second {halves[1]}.",
            flush=True,
        )
    sys.exit("Missed a third of the first run's time." if ratios["learning rates"] > 1 / 3 else 0)


if __name__ == "__main__":
    main()
