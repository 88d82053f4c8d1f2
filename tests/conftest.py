import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FLAG_GRAPH_BUILDING_OPTIMIZATION", "1")
os.environ.pop("SEED_DIST_KERNELS", None)

import hypothesis
import pytest
import tensorflow as tf
from tensorflow.python.util import tf_stack

from seed_dist._learners.networks import programs
from seed_dist._src.backends import choice, library
from tests.helpers import STOCK_MODES, using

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

# Tracing makes many objects, and each full collection would walk all of TensorFlow's too.
gc.freeze()
gc.set_threshold(50_000)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_programs(request):
    """A test that patches anything shares no compiled function with the others."""
    patches = "monkeypatch" in request.fixturenames
    if patches:
        programs.forget()
    yield
    if patches:
        programs.forget()


@pytest.fixture
def uncompiled():
    """Runs kernels as plain ops. For tests of what XLA has no part in: it takes seconds a shape."""
    with choice.uncompiled():
        yield


@pytest.fixture
def native():
    with using("native"):
        yield


@pytest.fixture(params=["native", "portable"])
def kernels(request):
    """For eager tests, which would otherwise never reach the formulas of a native family."""
    with using(request.param):
        yield request.param


@pytest.fixture(params=["native", "plain"])
def quick_kernels(request):
    """The native kernels, then the formulas as plain ops: `kernels` with no XLA."""
    with using("native") if request.param == "native" else choice.uncompiled():
        yield request.param


@pytest.fixture(params=[*STOCK_MODES, "native graph", "native xla"])
def call(request):
    """call(fn, *arrays) runs fn on tensors eagerly, in a tf.function, or in an XLA function."""

    def run(fn, *args):
        if request.param != "eager":
            fn = tf.function(fn, jit_compile="xla" in request.param)
        return fn(*map(tf.convert_to_tensor, args))

    run.in_xla = "xla" in request.param
    with using("native" if "native" in request.param else "auto"):
        yield run
