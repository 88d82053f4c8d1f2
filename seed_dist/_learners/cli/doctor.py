"""Print the versions, the devices, and which kernels are in use or why not."""

import importlib.metadata
import platform
from typing import Any

import seed_dist
from seed_dist._learners.settings.flag_files import Groups

_PACKAGES = ("tensorflow-probability", "keras", "numpy", "gymnasium", "gym", "ray")
FLAGS: Groups = {}


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _show(name: str, value: object) -> None:
    print(f"{name:24}{value}", flush=True)


def run(given: dict[str, Any]) -> None:
    _show("seed_dist", seed_dist.__version__)
    _show("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")

    import tensorflow as tf

    from seed_dist._src.for_learners.tensors import status

    _show("tensorflow", tf.__version__)
    for package in _PACKAGES:
        _show(package, _version(package))
    _show(
        "Devices",
        ", ".join(d.name.removeprefix("/device:") for d in tf.config.list_logical_devices()),
    )
    for subject, state in status.of_kernels():
        _show(subject, state)
