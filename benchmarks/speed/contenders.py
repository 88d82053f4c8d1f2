"""Who takes part, and the process that each runs in."""

import json
import os
import select
import subprocess
import time

import psutil

CONTENDERS = {
    "seed_dist": "with_tensorflow",
    "methods": "with_tensorflow",
    "objects": "with_tensorflow",
    "XLA": "with_tensorflow",
    "XLA, native": "with_tensorflow",
    "SEED RL": "with_tensorflow",
    "TFP eager": "with_tensorflow",
    "TFP tf.function": "with_tensorflow",
    "TFP XLA": "with_tensorflow",
    "Distrax": "with_jax",
    "torch": "with_torch",
    "torch.compile": "with_torch",
    "floor": "with_tensorflow",
}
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
        self._module = CONTENDERS[name.split(" + ")[0]]  # What follows a plus is an option.

    def ask(self, command, **arguments):
        if self._process is None:
            self._process = psutil.Popen(
                [self._python, "-m", "benchmarks.speed.worker", self.name, self._module],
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
