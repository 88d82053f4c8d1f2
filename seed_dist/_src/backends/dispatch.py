"""The one function that decides how a call runs."""

import enum
import functools
import logging
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import tensorflow as tf

from seed_dist._src.backends import building, choice, devices, hooks, library
from seed_dist._src.backends.choice import Purpose
from seed_dist._src.backends.target import Route, Target
from seed_dist._src.errors import Unavailable

_LOG = logging.getLogger("seed_dist")
_MOST_SHAPES = 16


class StockOps(enum.IntEnum):
    """How much of a call is left to stock ops, beside any native kernels."""

    NONE = enum.auto()
    LIGHT = enum.auto()  # So few that a graph on a CPU runs them about as fast without XLA.
    HEAVY = enum.auto()


class Work(NamedTuple):
    """What a call consists of, in float32 on a CPU.

    Attributes:
        has_kernels: Whether native kernels can do some of it.
        stock_ops: What they leave.
        always_exportable: Whether a graph is to hold it as stock ops under every choice.
    """

    has_kernels: bool
    stock_ops: StockOps
    always_exportable: bool = False


ONE_KERNEL = Work(True, StockOps.NONE)
LIGHT_OPS = Work(False, StockOps.LIGHT)
HEAVY_OPS = Work(False, StockOps.HEAVY)
IN_PLACE = Work(False, StockOps.NONE)  # Stock ops that go among the caller's, in no function.


def target_for(work: Work, tensors: Sequence[tf.Tensor] = (), method: Hashable = None) -> Target:
    """How a call that is made here and now is to run.

    Args:
        work: What it consists of.
        tensors: Its inputs. The first has the dtype that it computes in.
        method: Equal for calls that would share their compiled programs, given equal shapes.
    """
    name, purpose = choice.chosen(), choice.purpose()
    eager, in_xla = tf.executing_eagerly(), hooks.in_xla()
    on_cpu = name != "portable" and _is_on_cpu(in_xla)
    if purpose is Purpose.UNCOMPILED:
        return Target(exportable=not eager, on_cpu=on_cpu)

    may_hold_native_ops = name == "native" or purpose is Purpose.OWN_GRAPH
    exportable = not eager and (
        work.always_exportable or hooks.is_saving() or not may_hold_native_ops
    )
    if work.has_kernels and tensors[0].dtype is not tf.float32:
        work = HEAVY_OPS
    native = work.has_kernels and on_cpu and not (eager and _is_remote())

    if in_xla or work is IN_PLACE or (native and work.stock_ops is StockOps.NONE and _loads(name)):
        route = Route.INLINE
    elif eager:
        route = Route.COMPILED if _repays_compiling(method, tensors) else Route.TRACED
    elif (on_cpu and work.stock_ops < StockOps.HEAVY) or not _repays_compiling(method, tensors):
        route = Route.INLINE
    else:
        route = Route.SWAPPED if exportable and on_cpu else Route.COMPILED
    if route is not Route.INLINE and not _can_trace(route):
        route = Route.INLINE

    under_xla = in_xla or route in (Route.COMPILED, Route.SWAPPED)
    # XLA calls a kernel by a custom call, which an export must not hold.
    if under_xla and (exportable or not building.WORKS_IN_XLA):
        native = False
    if route is Route.COMPILED:
        exportable = False  # Nothing below would differ, so eager code can share the trace.
    differentiated = in_xla and not on_cpu and hooks.is_recording()
    return Target(route, native and _loads(name), exportable, under_xla, on_cpu, differentiated)


def load_kernels() -> None:
    """Builds and loads the native library now, if a call on this host's CPU would."""
    target_for(ONE_KERNEL, [tf.zeros([1])])


def _is_on_cpu(in_xla: bool) -> bool:
    if not hooks.has_accelerator():
        return True
    # An XLA function ignores the device scopes inside it.
    return not in_xla and hooks.device_scope().device_type == "CPU"


def _is_remote() -> bool:
    """Whether eager ops go to another process, which may lack the library."""
    return hooks.device_scope().job not in (None, "localhost")


def _can_trace(route: Route) -> bool:
    if tf.config.functions_run_eagerly():
        return False
    # In TensorFlow 1's graph mode, a function that only this process knows has nowhere to live.
    return route is not Route.SWAPPED or tf.compat.v1.executing_eagerly_outside_functions()


def _repays_compiling(method: Hashable, tensors: Sequence[tf.Tensor]) -> bool:
    """Whether these shapes are known, and are among the first few that `method` has had."""
    shapes, seen = tuple(map(hooks.static_shape, tensors)), _shapes_seen(method)
    if not devices.can_compile() or any(shape is None or None in shape for shape in shapes):
        return False
    if len(seen) < _MOST_SHAPES:
        seen.add(shapes)
    elif shapes not in seen:
        _advise_padding()
    return shapes in seen


@functools.lru_cache(maxsize=4096)
def _shapes_seen(method: Hashable) -> set[Hashable]:
    return set()


@functools.cache
def _advise_padding() -> None:
    _LOG.warning(
        "seed_dist has been called with more than %d batch shapes. Compiling for one takes about "
        "a second, and memory that is never freed, so further shapes run uncompiled, which is "
        "slower. Pad batches to one size to compile only once.",
        _MOST_SHAPES,
    )


def _loads(name: str) -> bool:
    """Whether the native library is there. The choice 'native' makes it an error if not."""
    if name == "native":
        library.load()
    return _loads_or_warns()


@functools.cache
def _loads_or_warns() -> bool:
    try:
        library.load()
    except Unavailable as error:
        _LOG.warning("%s Using stock TensorFlow ops, which are slower.", error)
        return False
    return True
