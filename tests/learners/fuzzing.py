"""Loads altered checkpoints under a cap on memory and time.

Run it as `python -m tests.learners.fuzzing FOLDER`.
Each must load, or raise a ValueError of one line that names its file.
"""

import argparse
import collections
import io
import json
import logging
import os
import pathlib
import random
import resource
import sys
import time
import zipfile

import numpy as np
import psutil

import seed_dist
from tests.format_2 import record
from tests.running import ROOT, saved

MOST_BYTES, MOST_SECONDS = 300 * 2**20, 10  # For one file, beyond what a good one takes.
HARD_CAP = 3 * 2**30  # Of address space, so that a failure cannot take the machine with it.
NUMBERS = [-1, 0, 1, 2, 7, 1000, 10**6, 5 * 10**7, 10**9, 10**12, 2**64, 0.5, float("nan")]
OTHERS = [None, True, "", "x", "os:system", "1000000,1000000", "Lambda", [], {}, [10**6] * 2]
LAYERS = "network", "config", "layers"
REPEAT = {"module": "keras.layers", "class_name": "RepeatVector", "config": {"n": 10**9}}
POOL = {"module": "keras.layers", "class_name": "GlobalMaxPooling1D", "config": {}}
# A run, a place in its header, and a value there that describes far more than the file holds.
LARGE_CLAIMS = [
    ("frozen", (*LAYERS, 1, "config", "units"), 5 * 10**7),
    ("frozen", (*LAYERS, 1, "build_config", "input_shape"), [3, 10**9]),
    ("format 3", (*LAYERS, slice(3, 4)), [REPEAT, POOL]),
    ("lstm", ("flags", "lstm_size"), 10**6),
    ("lstm", ("flags", "lstm_size"), 10**9),
    ("sac", ("flags", "hidden_sizes"), "60000,60000"),
    ("sac", ("flags", "hidden_sizes"), "1," * 10**5 + "1"),
    ("gsde", ("spaces", "action", "shape"), [5 * 10**7]),
    ("autoregressive", ("flags", "action_components"), 10**7),
    ("autoregressive", ("spaces", "action", "parts", 0, "counts"), str(5 * 10**7)),
    ("convolution", ("spaces", "observation", "shape"), [8000, 8000]),
    ("convolution", ("spaces", "observation", "shape"), [10**6, 10**6]),
]


def with_value(arrays, place, value):
    """A file whose header has the value at that place; or nothing there, for Ellipsis."""
    holder = header = json.loads(arrays["header"].tobytes())
    for key in place[:-1]:
        holder = holder[key]
    if value is ...:
        del holder[place[-1]]
    else:
        holder[place[-1]] = value
    return archive({**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def archive(arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def places(data, path=()):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield (*path, key)
            yield from places(data[key], (*path, key))


def fuzzed(arrays, rng):
    """What was changed, and the file."""
    kind, name = rng.random(), rng.choice(list(arrays))
    if kind < 0.65:
        header = json.loads(arrays["header"].tobytes())
        part = rng.choice([key for key in header if header[key]])
        place = rng.choice([(part,), *places(header[part], (part,))])
        value = rng.choice(NUMBERS if rng.random() < 0.5 else [*OTHERS, ...])
        value = str(value) if value is not ... and rng.random() < 0.1 else value
        return (place, value), with_value(arrays, place, value)
    if kind < 0.8:
        name = rng.choice([name, "frames", "header", "eval_return", "torso_features"])
        value = rng.choice(
            [np.nan, -1, [], [[1, 2]], "text", 1j, np.array(None), np.zeros(9, "u1")]
        )
        return (name, value), archive({**arrays, name: value})
    data = bytearray(archive(arrays))
    if kind < 0.9:  # In an array's own header, with a checksum that agrees.
        with (
            zipfile.ZipFile(io.BytesIO(data)) as old,
            zipfile.ZipFile(new := io.BytesIO(), "w") as z,
        ):
            for member in old.namelist():
                content = bytearray(old.read(member))
                if member == f"{name}.npy":
                    at = rng.randrange(6, 80)
                    content[at : at + 1] = rng.choice([b"", b"9" * 12, b"(", b"O", b"-", b"\xff"])
                z.writestr(member, bytes(content))
        return (name, "its header"), new.getvalue()
    at = rng.randrange(len(data))
    data[at : at + rng.choice([1, 4, len(data)])] = rng.randbytes(rng.choice([0, 1, 4]))
    return ("bytes", at), bytes(data)


def outcome(path):
    start = time.process_time()
    try:
        seed_dist.load_policy(path)
        result = "loaded"
    except ValueError as error:
        is_clear = path.name in str(error) and "\n" not in str(error)
        ran_out = any(x in str(error) for x in ("MemoryError", "ResourceExhausted", "OOM"))
        result = "refused" if is_clear and not ran_out else f"failed: {error}"
    except Exception as error:
        result = f"failed: {error!r}"
    return "failed: too slow" if time.process_time() - start > MOST_SECONDS else result


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    runs = {
        name: saved(ROOT / "tests/format_2" / name) for name in record.RUNS if name != "subclass"
    }
    runs["format 1"] = saved(ROOT / "tests/format_1/ppo")
    flags = record.SMALL | record.RUNS["frozen"] | {"total_environment_frames": 16}
    seed_dist.train(None, logdir=options.folder / "run", **flags)
    runs["format 3"] = saved(options.folder / "run")

    rng, path = random.Random(options.seed), options.folder / "theirs.npz"
    cases = [(x, with_value(runs[x[0]], *x[1:])) for x in LARGE_CLAIMS]
    cases += [fuzzed(runs[rng.choice([*runs, "format 3"])], rng) for _ in range(options.cases)]
    cap = psutil.Process(os.getpid()).memory_info().vms + HARD_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    counts = collections.Counter()
    for change, data in cases:
        path.write_bytes(data)
        before, result = peak_bytes(), outcome(path)
        result = "failed: too much memory" if peak_bytes() - before > MOST_BYTES else result
        counts[result.partition(":")[0]] += 1
        if result.startswith("failed"):
            print(f"{change!r:.200}: {result:.300}", flush=True)
    print(json.dumps(counts))
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
