"""Importing a module changes nothing for the rest of the process."""

import os
import subprocess
import sys

import pytest

from tests.running import ROOT

EVERY_MODULE = """
import importlib, logging, os, pathlib, signal, sys, warnings
import gymnasium, keras, matplotlib.pyplot, tensorflow as tf, tensorflow_probability as tfp
from absl import flags

def state():
    loggers = logging.root, logging.getLogger("seed_dist")
    return {
        "variables": dict(os.environ),
        "folders": (os.getcwd(), list(sys.path)),
        "logging": (logging.root.manager.disable, [(x.level, list(x.handlers)) for x in loggers]),
        "flags": set(flags.FLAGS),
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "environments": set(gymnasium.registry),
    }

tfp.distributions.Normal  # It loads on first use.
before = state()

def import_all(folder):
    for path in pathlib.Path(folder).rglob("*.py"):
        name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:  # An extra, or a peer with an environment of its own.
            assert folder == "benchmarks" or error.name == "ray", name
        assert [key for key, value in state().items() if value != before[key]] == [], name

import_all("seed_dist")
tf.config.threading.set_inter_op_parallelism_threads(1)  # It raises once TensorFlow has started.
import_all("benchmarks")
"""


@pytest.mark.slow
def test_no_module_changes_global_state_and_the_package_starts_no_runtime(tmp_path):
    environment = {**os.environ, "SEED_RL": str(tmp_path)}
    subprocess.run([sys.executable, "-c", EVERY_MODULE], check=True, cwd=ROOT, env=environment)


def test_the_command_line_and_actors_load_no_tensorflow_and_define_no_flag():
    code = (
        "import sys, seed_dist._learners.environments.ray_pool, seed_dist._learners.cli.main\n"
        "from absl import flags\n"
        "seed_dist.define_flags\n"
        "assert not {'tensorflow', 'gym', 'ray'} & set(sys.modules)\n"
        "assert not list(flags.FLAGS)\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
