"""Running `seed-dist` from a benchmark, and reading what it wrote."""

import contextlib
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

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


def microseconds_a_frame(lines):
    """Of each `time/` metric, from the first line on."""
    frames = lines[-1]["frames"] - lines[0]["frames"]
    names = [name for name in lines[0] if name.startswith("time/")]
    return {name: round(1e6 * sum(line[name] for line in lines[1:]) / frames) for name in names}


def peak_bytes(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


class Watched(NamedTuple):
    """A run's metrics, and its memory in MB.

    Attributes:
        peak: The learner's.
        resident: Of the learner and its actors together, twice a second from the first line on.
        actor: The largest actor's own, and its resident.
        spilled: The most objects that Ray held on disk.
    """

    lines: list
    peak: float
    resident: list
    actor: tuple
    spilled: int


def watch(*flags, **variables):
    """Trains, with these environment variables."""
    peak, resident, actor, spilled = 0, [], (0, 0), 0
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        path = pathlib.Path(folder, "run/metrics.jsonl")
        command = [*PROGRAM, "train", f"--logdir={path.parent}", *flags]
        environment = {**os.environ, **variables, "RAY_TMPDIR": folder}
        process = psutil.Popen(command, stdout=log, stderr=log, env=environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                peak, total = peak_bytes(process.pid), process.memory_info().rss
                for child in process.children(recursive=True):
                    if "ray::_RemoteActor" in "".join(child.cmdline()):
                        memory = child.memory_full_info()
                        actor = max(actor, (memory.uss / 1e6, memory.rss / 1e6))
                        total += memory.rss
                files = pathlib.Path(folder).glob("ray/session_2*/ray_spilled_objects*/*")
                spilled = max(spilled, len(list(files)))
                resident += [total / 1e6] if path.stat().st_size else []
            time.sleep(0.5)
        log.seek(0)
        assert process.returncode == 0, log.read()[-2000:]
        return Watched(metrics(path.parent), peak / 1e6, resident, actor, spilled)
