"""One contender's process. It reads commands on stdin and answers each with a line of JSON."""

import ctypes
import gc
import importlib
import json
import logging
import os
import pathlib
import re
import sys
import time

import numpy as np

from benchmarks.speed.workloads import Row

_SECONDS_A_ROUND = 0.15
_VALUES_COMPARED = 4096


def _memory(field):
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    )


def _release_memory():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


class Worker:
    def __init__(self, name, module):
        self._name, self._module = name, importlib.import_module(f"benchmarks.speed.{module}")
        # Imported now, as ours is, so that neither import counts towards a first call.
        if module == "with_tensorflow" and os.environ.get("SEED_RL"):
            self._module.import_seed_rl(os.environ["SEED_RL"])

    def load(self, **fields):
        """Compiles a row. Gives the time that took, a call's peak memory, and some results."""
        self._row = row = Row(**fields)
        arrays = row.inputs()
        if row.loop:
            arrays = [np.stack([x, x[::-1]]) for x in arrays]
        start = time.perf_counter()
        self._run, fetch = self._module.build(self._name, row, arrays)
        results = self._run()
        first = time.perf_counter() - start
        spread = [
            x.ravel()[:: 1 + x.size // _VALUES_COMPARED].tolist() for x in map(fetch, results)
        ]
        del arrays, results
        _release_memory()
        pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, start = _memory("VmRSS"), time.perf_counter()
        self._run()
        second = time.perf_counter() - start
        return {
            "compile": max(0, first - second),
            "memory": _memory("VmHWM") - before,
            "results": spread,
        }

    def time(self):
        """Median seconds a step."""
        times, end = [], time.perf_counter() + _SECONDS_A_ROUND
        while (start := time.perf_counter()) < end or not times:
            self._run()
            times.append(time.perf_counter() - start)
        return {"seconds": float(np.median(times)) / self._row.iterations}

    def unload(self):
        self._run = None
        _release_memory()
        return {}


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries may print.
    logging.disable(logging.WARNING)  # TFP warns at length each time SEED RL builds its tanh.
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        command, arguments = json.loads(line)
        try:
            answer = getattr(worker, command)(**arguments)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
