"""This host's accelerators. Nothing here asks a server."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import hooks

_PCI_DEVICES = Path("/sys/bus/pci/devices")
# Google's vendor id, and the ids of its TPU chips, as JAX's `hardware_utils` lists them.
_GOOGLE, _TPU_CHIPS = 0x1AE0, {0x0027, 0x0056, 0x005E, 0x0062, 0x0063, 0x006F, 0x0076}


def grow_gpu_memory_on_demand() -> None:
    """By default TensorFlow takes all of it. Once a GPU is in use or divided, it stays as it is."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)


def accelerator() -> str | None:
    """The first GPU, if there is one."""
    return next((device.name for device in tf.config.list_logical_devices("GPU")), None)


def can_compile() -> bool:
    """Whether XLA has a compiler for the device that TensorFlow runs a function on by default."""
    gpu = accelerator()
    return hooks.XLA_ON_CPU and (gpu is None or _compiles_on(gpu))


@functools.cache
def _compiles_on(gpu: str) -> bool:
    """A GPU that a plugin brings, as Apple's is, may have no XLA. Only a trial shows that."""
    with tf.init_scope(), tf.device(gpu):
        try:
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones([])).numpy()
        except tf.errors.OpError:
            return False
    return True


def on(device: str | None) -> contextlib.AbstractContextManager[Any]:
    """`tf.device`, which costs nothing for None."""
    return contextlib.nullcontext() if device is None else tf.device(device)


def has_local_tpu() -> bool:
    """Whether Linux lists a TPU chip, with or without a TensorFlow that can use it."""
    for folder in _PCI_DEVICES.glob("*"):
        with contextlib.suppress(OSError, ValueError):
            vendor, chip = (int((folder / name).read_text(), 16) for name in ("vendor", "device"))
            if vendor == _GOOGLE and chip in _TPU_CHIPS:
                return True
    return False
