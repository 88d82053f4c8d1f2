"""Runs every contender on every row, one process at a time, in alternating rounds. Linux only."""

import argparse
import dataclasses
import json
import os
import pathlib
import re
import select
import subprocess
import sys
import time

import numpy as np
import psutil

from benchmarks.speed import report, workloads

CONTENDERS = {
    "seed_dist": "with_tensorflow",
    "seed_dist objects": "with_tensorflow",
    "seed_dist in tf.function": "with_tensorflow",
    "TFP eager": "with_tensorflow",
    "TFP tf.function": "with_tensorflow",
    "TFP XLA": "with_tensorflow",
    "Distrax": "with_jax",
    "torch": "with_torch",
    "torch.compile": "with_torch",
    "floor": "with_tensorflow",
}
NO_LOOP = ("TFP eager", "torch", "torch.compile")
# For all alike: every core, and an allocator that keeps its pages. With glibc's defaults, large
# temporaries are mapped afresh on each call, which slows the peers more than it slows us.
SETTINGS = {
    "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
    # It speeds up none of these ops, and its memory pool would hide a call's peak.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**35),
}
SECONDS_CAP, MEMORY_CAP = 180, 12 * 2**30


class Contender:
    """A worker process, which is suspended except while it answers."""

    def __init__(self, name, python):
        self.name, self._python, self._process = name, python, None

    def ask(self, command, **arguments):
        if self._process is None:
            self._process = psutil.Popen(
                [self._python, "-m", "benchmarks.speed.worker", self.name, CONTENDERS[self.name]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env={**os.environ, **SETTINGS},
            )
        process, deadline = self._process, time.monotonic() + SECONDS_CAP
        process.resume()
        print(json.dumps([command, arguments]), file=process.stdin, flush=True)
        while not select.select([process.stdout], [], [], 0.25)[0]:
            if time.monotonic() > deadline or process.memory_info().rss > MEMORY_CAP:
                self.close()
                return {
                    "error": "past the time cap"
                    if time.monotonic() > deadline
                    else "past the memory cap"
                }
        line = process.stdout.readline()
        if not line:
            self.close()
            return {"error": "the process died"}
        process.suspend()
        return json.loads(line)

    def close(self):
        if self._process is not None:
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
            self._process.wait()
            self._process = None


def check_agreement(row, name, results, ours):
    """Exact quantities must match. Those with noise in them must match on average."""
    squashed = any(not part.choices for part in row.parts)
    if row.step == "actor":
        exact, noisy = [], [1]
    else:
        exact, noisy = ([0, 1, 3], [2, 4]) if squashed else (range(5), [])
    for i in exact:
        np.testing.assert_allclose(results[i], ours[i], 2e-3, 1e-3 * row.iterations, err_msg=name)
    for i in noisy:
        gap = np.subtract(results[i], ours[i])
        # Our log-prob of a saturated sample is the tail's, where the peers' is the density.
        slack = 0.02 * np.abs(ours[i]).mean() if squashed and row.step == "actor" else 0
        slack += 1e-5 * np.abs(ours[i]).mean()  # Rounding, where there is no noise.
        assert abs(gap.mean()) <= 5 * gap.std() / len(gap) ** 0.5 + slack, (name, i, gap.mean())


def time_rounds(contenders, records, rounds):
    for i in range(rounds):
        for contender in contenders[:: -1 if i % 2 else 1]:
            record = records[contender.name]
            if "error" not in record:
                answer = contender.ask("time")
                record.setdefault("seconds", []).append(answer.pop("seconds", None))
                record.update(answer)
    for contender in contenders:
        if "error" not in records[contender.name]:
            contender.ask("unload")


def measure(row, contenders, rounds):
    # Memory holds one contender of the widest row at a time, so there they cannot alternate.
    wide = row.workload == "Box(921600)"
    records, results = {}, {}
    for group in [[contender] for contender in contenders] if wide else [contenders]:
        for contender in group:
            name = contender.name
            records[name] = contender.ask("load", **dataclasses.asdict(row))
            results[name] = records[name].pop("results", None)
            if results[name] and name != "floor":
                check_agreement(row, name, results[name], results["seed_dist"])
        time_rounds(group, records, 1 if wide else rounds)
    return records


def takes_part(name, row):
    if row.workload in workloads.WIDER:
        return name == "seed_dist"
    if name in ("seed_dist objects", "seed_dist in tf.function"):
        return row.step == "learner" and row.loop == (name == "seed_dist objects")
    return not (row.loop and name in NO_LOOP)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("--contenders", default="", help="A regular expression; ours always runs.")
    parser.add_argument("--rows", default="", help="A regular expression over the rows' repr.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--resume", action="store_true", help="Keep the rows already in --output.")
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("runs/speed"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    contenders = [
        Contender(name, sys.executable if module == "with_tensorflow" else options.peers)
        for name, module in CONTENDERS.items()
        if name == "seed_dist" or re.search(options.contenders, name)
    ]
    saved = options.output / "results.json"
    table = json.loads(saved.read_text()) if options.resume else []
    done = [workloads.Row(r["workload"], r["step"], r["batch"], r["loop"]) for r in table]
    try:
        for row in workloads.rows():
            if row in done or not re.search(options.rows, repr(row)):
                continue
            records = measure(
                row, [c for c in contenders if takes_part(c.name, row)], options.rounds
            )
            table.append({**dataclasses.asdict(row), "records": records})
            print(report.progress_line(table[-1]), flush=True)
            saved.write_text(json.dumps(table))
    finally:
        for contender in contenders:
            contender.close()
    report.write(table, options.output)


if __name__ == "__main__":
    main()
