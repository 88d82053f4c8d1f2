"""The first stage: writes each step as StableHLO, with its inputs and the CPU's results."""

import argparse
import logging
import pathlib
import re

import numpy as np
import tensorflow as tf

import seed_dist
from benchmarks.accelerators import cases, impala, programs
from benchmarks.speed import with_tensorflow as models


def program_for(case, with_results=True):
    step, arrays = case.build(), [*case.inputs(), np.int32([3, 4])]
    shapes = [list(x.shape) for x in arrays]
    program = programs.Program(*case[:3], "", shapes, programs.patterns(arrays), [])
    tensors = list(map(tf.constant, program.inputs()))
    function = tf.function(lambda *x: step(*x), jit_compile=True, autograph=False)
    program.text = function.experimental_get_compiler_ir(*tensors)(stage="stablehlo")
    # SEED RL takes no seed. A network's products are rounded, and take XLA minutes on a CPU.
    if with_results and case.contender != "SEED RL" and case.name != impala.NAME:
        program.results = list(map(programs.spread, function(*tensors)))
    return program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed_rl", help="A checkout of SEED RL, whose module is then a peer.")
    parser.add_argument("--only", default="", help="A regex over 'case - step - contender'.")
    parser.add_argument("--no_results", action="store_true", help="Quicker, but leaves no check.")
    parser.add_argument("--folder", type=pathlib.Path, default=pathlib.Path("runs/accelerators"))
    options = parser.parse_args()
    if options.seed_rl:
        models.import_seed_rl(options.seed_rl)
        logging.disable(logging.WARNING)  # TFP warns at length each time it builds its tanh.
    tf.config.set_visible_devices([], "GPU")
    seed_dist.set_kernels("portable")
    options.folder.mkdir(parents=True, exist_ok=True)
    for case in cases.cases(bool(options.seed_rl)):
        if re.search(options.only, " - ".join(case[:3])):
            program = program_for(case, not options.no_results)
            program.save(options.folder)
            print(program.name, flush=True)


if __name__ == "__main__":
    main()
