"""Print the versions, the devices, and which kernels are in use or why not."""

import importlib.metadata
import platform

import seed_dist
from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.errors import Unavailable

_PACKAGES = ("tensorflow-probability", "keras", "numpy", "gymnasium", "gym", "ray")


def define(given: CommandFlags) -> None:
    """It has no flags."""


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _show(name: str, value: object) -> None:
    print(f"{name:24}{value}", flush=True)


def run(given: CommandFlags) -> None:
    _show("seed_dist", seed_dist.__version__)
    _show("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")

    import tensorflow as tf

    from seed_dist._src.backends import building, choice, hooks, library, native

    _show("tensorflow", tf.__version__)
    for package in _PACKAGES:
        _show(package, _version(package))
    _show(
        "Devices",
        ", ".join(d.name.removeprefix("/device:") for d in tf.config.list_logical_devices()),
    )
    chosen = choice.chosen()
    _show("Choice of kernels", chosen)

    reason = None
    if chosen == "portable":
        reason = "the choice is portable"
    else:
        try:
            _show("Native library", f"{library.load().path} ({building.instruction_set()[0]})")
        except Unavailable as error:
            if chosen == "native":
                raise
            reason = str(error)
        if hooks.has_accelerator() and not reason:
            reason = "there is a GPU or TPU; native kernels run only under tf.device('CPU')"
    kernels = f"stock ops: {reason}" if reason else "native kernels"
    _show("Eager code, learners", kernels)
    if not (reason or building.WORKS_IN_XLA):
        _show("XLA, learners too", "stock ops: this TensorFlow cannot call native kernels there")
    if chosen == "auto" and not reason:
        kernels = (
            "native kernels, swapped in for the stock ops that it holds"
            if native.swap_works()
            else "stock ops: a trial graph did not get the native kernels"
        )
    _show("Your own tf.function", kernels)
