"""The second stage: compiles what `write` wrote for a TPU v5e and an H100, with no device.

On a host with a GPU or TPU it also runs the programs, checks their results and times them.
"""

import os

if __name__ == "__main__":
    # Before JAX loads libtpu, which would otherwise ask a cloud metadata server for these.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v5litepod-4")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")

import argparse
import importlib.util
import itertools
import json
import pathlib
import re
import sys

import jax
from jax._src import hardware_utils

from benchmarks.accelerators import compilers, report, running
from benchmarks.accelerators.programs import Program

# Each target's stand-in device, and the package that its compiler comes in.
_COMPILERS = {"tpu": (compilers.tpu_v5e, "libtpu"), "gpu": (compilers.h100, "jax_plugins")}


def _own_platform():
    if hardware_utils.num_available_tpu_chips_and_device_id()[0]:
        return "tpu"
    return "cuda" if hardware_utils.has_visible_nvidia_gpu() else ""


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=pathlib.Path, default=pathlib.Path("runs/accelerators"))
    parser.add_argument("--only", default="", help="A regex over 'case - step - contender'.")
    installed = [x for x, (_, package) in _COMPILERS.items() if importlib.util.find_spec(package)]
    parser.add_argument(
        "--compilers",
        nargs="*",
        choices=list(_COMPILERS),
        default=installed,
        help="By default, those installed.",
    )
    parser.add_argument(
        "--run_on",
        choices=["tpu", "cuda", "cpu", ""],
        default=_own_platform(),
        help="By default, this host's accelerator if it has one.",
    )
    options = parser.parse_args()
    found = map(Program.load, sorted(options.folder.glob("*.npz")))
    options.programs = [program for program in found if re.search(options.only, program.name)]
    if not options.programs:
        parser.error(f"No program in {str(options.folder)!r} matches. Run the first stage.")
    return options


def main():
    options = _options()
    jax.config.update("jax_platforms", options.run_on or "cpu")
    jax.config.update("jax_enable_x64", True)  # Some actions are int64.
    saved = options.folder / "results.json"
    table = json.loads(saved.read_text()) if saved.exists() else {}

    def record(program, target, found):
        table.setdefault(program.name, {})[target] = found
        saved.write_text(json.dumps(table))
        print(f"{program.name}, {target}: {found}", flush=True)

    wrong = []
    if options.run_on:
        for _, group in itertools.groupby(options.programs, lambda x: (x.case, x.step)):
            rivals = list(group)
            for program, found in zip(rivals, running.run(jax.devices()[0], rivals), strict=True):
                record(program, "run", found)
                wrong += [program.name] if found["right"] is False else []
    for target in options.compilers:
        device = _COMPILERS[target][0]()
        for program in options.programs:
            found, optimised = compilers.estimate(device, program)
            (options.folder / f"{program.name}.{target}.txt").write_text(optimised)
            record(program, target, found)
    report.write(table, options.folder / "report.md")
    if wrong:
        sys.exit(f"These differ from the CPU's results: {'; '.join(wrong)}.")


if __name__ == "__main__":
    main()
