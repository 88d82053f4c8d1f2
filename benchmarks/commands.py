"""Running `seed-dist` from a benchmark, and reading what it wrote."""

import json
import pathlib
import subprocess
import sys

PROGRAM = [sys.executable, "-m", "seed_dist"]


def seed_dist(*arguments):
    """Runs the program, and gives its standard output."""
    result = subprocess.run(
        [*PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=3600
    )
    if result.returncode:
        raise RuntimeError(result.stderr[-2000:])
    return result.stdout


def metrics(logdir):
    return list(map(json.loads, (pathlib.Path(logdir) / "metrics.jsonl").read_text().splitlines()))


def steady_frames_per_second(lines):
    """From the first line on, which leaves out start-up and compilation."""
    return (lines[-1]["frames"] - lines[0]["frames"]) / (lines[-1]["seconds"] - lines[0]["seconds"])
