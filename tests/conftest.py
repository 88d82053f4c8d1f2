import gc
import os

# Tracing makes many objects, and each full collection would walk all of TensorFlow's too.
gc.set_threshold(50_000)

# Tests do not depend on the shell. These would change what the product does, or prints.
for name in list(os.environ):
    if name.startswith(("TF_", "XLA_", "KERAS_", "RAY_", "SEED_RL", "SEED_DIST_KERNELS")):
        del os.environ[name]
os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_FLAG_GRAPH_BUILDING_OPTIMIZATION": "1"}
os.environ["KERAS_BACKEND"] = "tensorflow"


def pytest_configure(config):
    if not config.getoption("numprocesses", None):  # What only hands out tests needs no TensorFlow.
        config.pluginmanager.import_plugin("tests.fixtures")
