"""seed_dist against itself: objects against methods, and a size against ten times that size.

These differences are smaller than the machine's noise. So the two sides of a pair alternate many
times, and the result is the median ratio of neighbouring rounds.
"""

import contextlib
import dataclasses
import re
import statistics
import sys

import numpy as np

from benchmarks.speed.contenders import Contender
from benchmarks.speed.workloads import SMALL, WIDER, Row, rows

METHODS, OBJECTS = "methods", "objects"
ROUNDS = 15


def _pairs():
    """(kind, the first side's row, the second side's contender, its row)."""
    for row in rows():
        if row.step == "learner" and not row.loop and row.batch == (3200,):
            yield "objects", row, OBJECTS, row
    for name in SMALL:
        small = Row(name, "learner", (3200,), False)
        yield "batch", small, METHODS, dataclasses.replace(small, batch=(32000,))
        if name in WIDER:
            yield "dimensions", small, METHODS, dataclasses.replace(small, workload=WIDER[name])


def compare(first, first_row, second, second_row):
    loaded = [
        contender.ask("load", **dataclasses.asdict(row))
        for contender, row in ((first, first_row), (second, second_row))
    ]
    assert not any("error" in answer for answer in loaded), loaded
    if first_row == second_row and not second.name.endswith("active"):
        for ours, theirs in zip(*(answer["results"] for answer in loaded), strict=True):
            # A gradient's terms may be added in another order, and can nearly cancel.
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6 * np.abs(theirs).max())
    ratios = []
    for i in range(ROUNDS):
        seconds = {c: c.ask("time")["seconds"] for c in (first, second)[:: -1 if i % 2 else 1]}
        ratios.append(seconds[second] / seconds[first])
    first.ask("unload")
    second.ask("unload")
    return {
        "time": statistics.median(ratios),
        "memory": loaded[1]["memory"] / max(loaded[0]["memory"], 4096),
    }


def measure(only):
    """A record for each pair whose first row matches the regular expression."""
    first = Contender(METHODS, sys.executable)
    seconds = {name: Contender(name, sys.executable) for name in (METHODS, OBJECTS)}
    with contextlib.ExitStack() as stack:
        for contender in (first, *seconds.values()):
            stack.callback(contender.close)
        return [
            {"kind": kind, **dataclasses.asdict(row), **compare(first, row, seconds[name], other)}
            for kind, row, name, other in _pairs()
            if re.search(only, repr(row))
        ]
