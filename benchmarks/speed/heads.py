"""What `per_head` and `active` add to a learner step, and mixtures beside TFP's and Distrax's."""

import argparse
import contextlib
import dataclasses
import re
import sys

from benchmarks.speed import pairs, report, rounds
from benchmarks.speed.contenders import Contender
from benchmarks.speed.workloads import MIXTURES, SMALL, Row

# `evaluate_actions` has no `per_head`.
OPTIONS = [
    ("methods", "per_head"),
    ("methods", "active"),
    ("seed_dist", "active"),
    ("XLA", "active"),
]
OURS = "seed_dist", "methods", "XLA", "XLA, native"
COMPARED = "seed_dist", "XLA"
PEERS = "TFP tf.function", "TFP XLA", "Distrax"
STEPS = {"learner": 3200, "imitation": 3200, "actor": 64}
ROUNDS = 5


def options_table(only):
    rows = [Row(name, "learner", (3200,), False) for name in SMALL]
    rows = [row for row in rows if re.search(only, repr(row))]
    lines = [[report.title(dataclasses.asdict(row))] for row in rows]
    for name, option in OPTIONS:
        both = Contender(name, sys.executable), Contender(f"{name} + {option}", sys.executable)
        with contextlib.closing(both[0]) as plain, contextlib.closing(both[1]) as changed:
            for row, line in zip(rows, lines, strict=True):
                line.append(f"{pairs.compare(plain, row, changed, row)['time']:.2f}×")
    return report.markdown(["Row", *(f"`{name}`: `{option}`" for name, option in OPTIONS)], lines)


def mixtures_table(only, python_of_peers):
    rows = [Row(name, step, (batch,), False) for name in MIXTURES for step, batch in STEPS.items()]
    lines = []
    with contextlib.ExitStack() as stack:
        contenders = [
            stack.enter_context(
                contextlib.closing(
                    Contender(name, python_of_peers if name == "Distrax" else sys.executable)
                )
            )
            for name in OURS + PEERS
        ]
        for row in (row for row in rows if re.search(only, repr(row))):
            found = {**dataclasses.asdict(row), "records": rounds.measure(row, contenders, ROUNDS)}
            ratios = [f"{report.ratio(found, PEERS, ours):.2f}×" for ours in COMPARED]
            cells = [report.time_cell(found, name) for name in OURS + PEERS]
            lines.append([f"{report.title(found)}, {row.step}", *cells, *ratios])
    header = ["Row", *OURS, *PEERS, *(f"Fastest peer over `{ours}`" for ours in COMPARED)]
    return report.markdown(header, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("--rows", default="", help="A regular expression over the rows' repr.")
    options = parser.parse_args()
    print(options_table(options.rows), end="\n\n", flush=True)
    print(mixtures_table(options.rows, options.peers))


if __name__ == "__main__":
    main()
