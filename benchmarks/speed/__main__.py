"""Runs every contender on every row, one process at a time, in alternating rounds. Linux only."""

import argparse
import dataclasses
import json
import os
import pathlib
import re
import sys

from benchmarks.speed import pairs, report, workloads
from benchmarks.speed.contenders import CONTENDERS, Contender
from benchmarks.speed.rounds import measure

NO_LOOP = "methods", "SEED RL", "TFP eager", "torch", "torch.compile"


def takes_part(name, row):
    if row.workload in workloads.UNTUNED:
        return name in ("seed_dist", "methods", "SEED RL")
    return not (row.loop and name in NO_LOOP)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("--seed_rl", help="A checkout of SEED RL, whose module is then a peer.")
    parser.add_argument("--contenders", default="", help="A regular expression; ours always runs.")
    parser.add_argument("--rows", default="", help="A regular expression over the rows' repr.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--resume", action="store_true", help="Keep the rows already in --output.")
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("runs/speed"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    left_out = [pairs.OBJECTS]
    if options.seed_rl:
        if not pathlib.Path(options.seed_rl, "common/parametric_distribution.py").is_file():
            parser.error(f"{options.seed_rl!r} has no common/parametric_distribution.py.")
        os.environ["SEED_RL"] = options.seed_rl
    else:
        left_out.append("SEED RL")
    contenders = [
        Contender(name, sys.executable if module == "with_tensorflow" else options.peers)
        for name, module in CONTENDERS.items()
        if name == "seed_dist" or (re.search(options.contenders, name) and name not in left_out)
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
    report.write(table, pairs.measure(options.rows), options.output)


if __name__ == "__main__":
    main()
