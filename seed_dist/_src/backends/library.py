"""Loads the native library, and runs its kernels from eager code, graphs and XLA functions."""

import ctypes
import enum
import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._src.backends import building, hooks
from seed_dist._src.errors import Unavailable

_OP = b"SeedDistKernel"
ACTION_DTYPES = frozenset([tf.int8, tf.int32, tf.int64, tf.float32, tf.float64])


class Task(enum.IntEnum):
    """What a kernel does, numbered as in cpp/job.h. All tensors have one batch shape.

    A plan is the two tensors of `families.plans`. A gradient takes the inputs of its task, and
    then an upstream gradient for each of that task's outputs.
    """

    EVALUATE = 0  # Parameters, a plan, then the rest of `Inputs` as needed, to quantities.
    PARAMETERS_GRADIENT = 1
    OLD_GRADIENT = 2
    ACTIONS_GRADIENT = 3
    SAMPLE = 4  # Parameters, a plan, and a key or uniforms, to actions and any wanted log-probs.
    SAMPLE_GRADIENT = 5
    MODE = 6  # Parameters and a plan, to actions.
    MASK = 7  # Parameters and booleans, to parameters that are −inf where those are false.
    MASK_GRADIENT = 8
    PAIRS = 9  # Several components' parameters and the plan of one, to the KL of each pair.
    PAIRS_GRADIENT = 10
    KEEP_BEST = 11  # Parameters, a plan and each row's k or p, to parameters with the rest at −inf.
    KEEP_BEST_GRADIENT = 12


class Kernel(NamedTuple):
    """A task with its settings.

    Attributes:
        task: What to do.
        wanted: The bits that cpp/job.h describes.
        dtypes: Of each output.
        events: The shape of each output, after the batch shape of the first input.
    """

    task: Task
    wanted: int
    dtypes: tuple[tf.DType, ...]
    events: tuple[tuple[int, ...], ...]


class Library(NamedTuple):
    path: Path
    ops: Any
    version: str


_LOADING = threading.Lock()
_loaded: Library | str | None = None  # Or why it cannot be.


def load() -> Library:
    """The library, which the first call builds if it must. Raises `Unavailable`."""
    global _loaded
    if _loaded is None:
        with _LOADING:
            try:
                _loaded = _loaded or _open(building.library())
            except Unavailable as error:
                _loaded = " ".join(str(error).split())
    if isinstance(_loaded, str):
        raise Unavailable(f"seed_dist's native kernels are unavailable: {_loaded}.")
    return _loaded


def _open(path: Path) -> Library:
    try:
        ops = tf.load_op_library(str(path))
    except (tf.errors.OpError, OSError) as error:
        raise Unavailable(f"{path} does not load ({error})") from error
    if building.WORKS_IN_XLA:
        register = ctypes.CDLL(str(path)).seed_dist_register_with_xla
        register.restype = ctypes.c_bool
        if not register():
            raise Unavailable("XLA refused their custom call")
    return Library(path, ops, building.kernels_version())


def run(kernel: Kernel, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """The kernel's outputs, eagerly and with no gradient. The library must have been loaded."""
    attributes = _attributes(kernel, tuple([x.dtype for x in inputs]))
    return hooks.execute_op(_OP, inputs, attributes, len(kernel.dtypes))


def emit(
    kernel: Kernel, inputs: Sequence[tf.Tensor], in_xla: bool
) -> tuple[tf.Operation, list[tf.Tensor]]:
    """Adds the kernel to the graph being traced. Gives its op, and its outputs with no gradient."""
    if not in_xla:
        name = kernel.task.name.lower()
        outputs = load().ops.seed_dist_kernel(
            inputs, kernel.dtypes, kernel.task, kernel.wanted, kernel.events, name
        )
        return outputs[0].op, outputs

    from seed_dist._src.backends import custom_call  # It loads MLIR, which a first call can spare.

    shapes = [inputs[0].shape[:-1].concatenate(event) for event in kernel.events]
    specs = list(map(tf.TensorSpec, shapes, kernel.dtypes))
    return custom_call.emit(inputs, specs, {"task": int(kernel.task), "wanted": kernel.wanted})


def mark(call: tf.Operation, kernel: Kernel) -> None:
    """Marks a function call that computes `kernel` of its inputs. cpp/swap.h reads the marks."""
    value = tf.compat.v1.AttrValue
    shapes = [tf.TensorShape(event).as_proto() for event in kernel.events]
    marks = {
        "version": value(s=load().version.encode()),
        "task": value(i=kernel.task),
        "wanted": value(i=kernel.wanted),
        "events": value(list=value.ListValue(shape=shapes)),
        "input_count": value(i=len(call.inputs)),
    }
    for name, mark in marks.items():
        hooks.set_attribute(call, f"_seed_dist_{name}", mark)


@functools.lru_cache(maxsize=4096)
def _attributes(kernel: Kernel, input_dtypes: tuple[tf.DType, ...]) -> tuple[Any, ...]:
    attributes = {
        "Tin": [dtype.as_datatype_enum for dtype in input_dtypes],
        "Tout": [dtype.as_datatype_enum for dtype in kernel.dtypes],
        "task": int(kernel.task),
        "wanted": kernel.wanted,
        "events": list(map(list, kernel.events)),
    }
    return tuple(item for pair in attributes.items() for item in pair)
