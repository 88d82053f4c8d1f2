"""How TensorFlow and the product are set up for every test, and the fixtures that all share."""

import contextlib
import gc
import random

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.util import tf_stack

from seed_dist._learners.networks import programs
from seed_dist._src.backends import choice, library
from seed_dist._src.kernels import seeds
from tests.helpers import SLOW_XLA, using, without_compiling

# Two logical CPUs stand in for the devices of a replicated learner.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

# Now, so that no test waits for the build, and none passes on stock ops for want of it.
library.load()

# Tracing is most of the tests' time. It need not record where each op was made, or filter errors.
_ANY_STACK = tf_stack.extract_stack()
tf_stack.extract_stack = lambda stacklevel=1: _ANY_STACK
tf.debugging.disable_traceback_filtering()
# An eager op goes straight to its kernel, and not through a function that is built for it.
context.ensure_initialized()
pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)
gc.freeze()

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

programs.MOST_KEPT = 1000  # Making room would free every test's compiled functions.
_PROGRAMS = {True: {}, False: {}}  # The learners' functions, with XLA and without.


def _seed_everything(name):
    """What has no seed gives fresh numbers, but the same ones in every run of that test.

    Only TensorFlow's random ops are left out. A global seed would change what the product does.
    """
    entropy = random.Random(name)
    random.seed(entropy.getrandbits(32))  # Keras's initializers.
    np.random.seed(entropy.getrandbits(32))
    np.random.bit_generator.randbits = entropy.getrandbits  # `default_rng()`, and Gymnasium.
    seeds._SYSTEM_RANDOM = entropy
    if context.global_seed() is not None:  # An earlier test's.
        tf.random.set_seed(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """The product compiles only in tests marked `compiles`, their fixtures included.

    Elsewhere formulas run in place, as native kernels or plain ops, and a learner is a plain graph
    that Grappler leaves as it is.
    """
    _seed_everything(item.nodeid)
    compiles = bool(item.get_closest_marker("compiles"))
    programs._KEPT = _PROGRAMS[compiles]
    is_a_learners = "library" not in item.path.parts[-2:]
    tf.config.optimizer.set_experimental_options(
        {"disable_meta_optimizer": is_a_learners and not compiles}
    )
    with contextlib.nullcontext() if compiles else without_compiling():
        result = yield
    # What a test leaves is traces that others share. No later collection need walk them.
    gc.collect()
    gc.freeze()
    return result


@pytest.fixture
def own_programs(monkeypatch):
    """For a test that must trace a learner anew, or that patches what a learner traces."""
    monkeypatch.setattr(programs, "_KEPT", {})


@pytest.fixture
def kernel_calls(monkeypatch):
    """The task of each native kernel that is run or traced."""
    calls = []

    def spy(function):
        return lambda kernel, *rest: calls.append(kernel.task) or function(kernel, *rest)

    for name in ("run", "emit"):
        monkeypatch.setattr(library, name, spy(getattr(library, name)))
    return calls


@pytest.fixture
def uncompiled():
    """Runs formulas as plain stock ops, and never as native kernels."""
    with choice.uncompiled():
        yield


@pytest.fixture
def native():
    with using("native"):
        yield


@pytest.fixture(params=["native", pytest.param("portable", marks=pytest.mark.compiles)])
def kernels(request):
    """The native kernels, and then the formulas under XLA, in the forms that accelerators get."""
    with using(request.param):
        yield request.param


@pytest.fixture(params=["native", "plain"])
def quick_kernels(request):
    """The native kernels, then the formulas as plain ops: `kernels` with no XLA."""
    with using("native") if request.param == "native" else choice.uncompiled():
        yield request.param


@pytest.fixture(params=["eager", "plain", SLOW_XLA])
def call(request):
    """call(fn, *arrays) runs fn on tensors, in one of the modes that `helpers.modes` describes."""
    mode = request.param

    def run(fn, *args):
        if mode not in ("eager", "plain"):
            fn = tf.function(fn, jit_compile="xla" in mode)
        return fn(*map(tf.convert_to_tensor, args))

    run.in_xla = "xla" in mode
    with (
        choice.uncompiled() if mode == "plain" else using("native" if "native" in mode else "auto")
    ):
        yield run
