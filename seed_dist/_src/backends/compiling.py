"""The one place that hands the library's formulas to XLA."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import choice, derivatives, hooks
from seed_dist._src.backends.derivatives import Gradients, Tensors

_IN_KERNEL = contextvars.ContextVar("in_kernel", default=False)
_AMONG_PARTS = contextvars.ContextVar("among_parts", default=False)

_MANY_LOGITS = 2**20
_MOST_SHAPES = 16

Body = Callable[..., Any]


def only_cpu() -> bool:
    """Whether what is traced now may count on running on a CPU."""
    return choice.chosen() != "portable" and not hooks.has_accelerator()


def for_cpu() -> bool:
    """Whether the ops being traced are sure to be compiled, and may be tuned for a CPU."""
    return _IN_KERNEL.get() and not choice.is_uncompiled() and only_cpu()


def for_accelerator() -> bool:
    """Whether the ops being traced are compiled, and may be for a GPU or TPU."""
    return hooks.in_xla() and not only_cpu()


def among_parts(several: bool = True) -> contextlib.AbstractContextManager[None]:
    """Within this, the formulas being traced are those of one part among several."""
    return choice.switched_on(_AMONG_PARTS) if several else contextlib.nullcontext()


def for_few_kernels() -> bool:
    """Whether to take the forms that let a GPU run a head's whole step in a kernel or a few.

    They cost a TPU passes, and a GPU seconds of compiling. A step that differentiates
    several parts needs many kernels with or without them.
    """
    return for_accelerator() and not (_AMONG_PARTS.get() and hooks.is_recording())


def in_plain_cpu_graph() -> bool:
    """Whether a caller's graph is being traced, for a CPU and with no XLA around it."""
    return not (tf.executing_eagerly() or hooks.in_xla()) and only_cpu()


def repays_compiling(logits: tf.Tensor) -> bool:
    """Whether the few ops that mask or sample a discrete head are better compiled.

    In a caller's plain graph on a CPU, XLA takes seconds for each batch size. Short of a million
    logits, it then saves a call a few milliseconds at most.
    """
    return not in_plain_cpu_graph() or (logits.shape.num_elements() or 0) >= _MANY_LOGITS


def _runs_plain() -> bool:
    """Whether a body is to run as it is, with no XLA function of ours or the caller's around it."""
    if choice.is_uncompiled() or tf.config.functions_run_eagerly():
        return True
    return not (hooks.XLA_ON_CPU or hooks.in_xla())


@functools.lru_cache(maxsize=4096)
def _shapes_seen(statics: tuple[Hashable, ...]) -> set[Hashable]:
    return set()


@functools.cache
def _advise_padding() -> None:
    logging.getLogger("seed_dist").warning(
        "seed_dist has been called with more than %d batch shapes. Compiling for one takes about "
        "a second, and memory that is never freed, so further batches are rounded up to a few "
        "sizes. Pad them to one size to compile only once.",
        _MOST_SHAPES,
    )


def shapes_keep_changing(statics: tuple[Hashable, ...], tensors: Tensors) -> bool:
    """Whether `run` on these tensors could be one of an endless series of compilations.

    That is so if their shapes are unknown, or are new after many others for the same `statics`.
    """
    if hooks.in_xla() or _runs_plain():
        return False
    shapes, seen = tuple(map(hooks.static_shape, tensors)), _shapes_seen(statics)
    if shapes in seen:
        return False
    if any(shape is None or None in shape for shape in shapes):
        return True
    if len(seen) < _MOST_SHAPES:
        seen.add(shapes)
        return False
    _advise_padding()
    return True


def _under_xla(function: Callable[..., Any]) -> Any:
    """Where the host has no XLA, a plain function. A TPU's replicas still compile it."""
    return tf.function(function, jit_compile=hooks.XLA_ON_CPU or None, autograph=False)


def own_function(function: Callable[..., Any]) -> Any:
    """A learner's `function` under XLA. It is never exported, so it may hold native kernels."""
    return _under_xla(choice.own_graph(function))


def network_function(function: Callable[..., Any], convolves: bool, device: str | None) -> Any:
    """As `own_function`, for one that runs a network on `device`, which is None for the host.

    On a CPU, TensorFlow's own convolutions are faster than XLA's: see docs/networks.md.
    """
    on_cpu = device is None or tf.DeviceSpec.from_string(device).device_type == "CPU"
    if on_cpu and not convolves:
        return own_function(function)
    return tf.function(choice.own_graph(function), jit_compile=not on_cpu, autograph=False)


def traced_for(function: Any, specs: Sequence[tf.TensorSpec]) -> Callable[..., Any]:
    """A quick call of a `tf.function`, for tensors that match the specs exactly."""
    # Outside the caller's graph and device, so that one trace serves every caller.
    with tf.init_scope(), tf.device(None):
        return hooks.direct_call(function.get_concrete_function(*specs))


@functools.lru_cache(maxsize=4096)
def _trace(
    body: Body, statics: tuple[Hashable, ...], signature: tuple[Any, ...], portable: bool
) -> Callable[..., Any]:
    """`portable` only keeps apart the traces that `only_cpu` makes differ."""

    def kernel(*tensors: tf.Tensor) -> Any:
        with choice.switched_on(_IN_KERNEL):
            return body(*statics, *tensors)

    kernel.__name__ = f"seed_dist{body.__name__}"
    return traced_for(_under_xla(kernel), [tf.TensorSpec(*entry) for entry in signature])


def _compiled(body: Body, statics: tuple[Hashable, ...], *tensors: tf.Tensor) -> Any:
    signature = tuple([(hooks.static_shape(x), x.dtype) for x in tensors])
    return _trace(body, statics, signature, choice.chosen() == "portable")(*tensors)


def run(body: Body, statics: tuple[Hashable, ...], *tensors: tf.Tensor) -> Any:
    """`body(*statics, *tensors)` under XLA, traced once for each set of shapes and dtypes.

    Inside a caller's XLA function the ops are emitted in place. As a nested function, the
    constants that its gradient reads would make XLA treat every input as a constant, and compile
    the caller again for each new value.
    """
    if _runs_plain():
        return body(*statics, *tensors)
    if hooks.in_xla():
        with choice.switched_on(_IN_KERNEL):
            return body(*statics, *tensors)
    return _compiled(body, statics, *tensors)


def run_recomputing(
    body: Body, statics: tuple[Hashable, ...], tensors: Tensors, positions: Sequence[int]
) -> Tensors:
    """`run` for a body that gives a tuple, and is differentiable in the tensors at `positions`.

    For a tape, its gradient is a second kernel that starts again from the inputs. TensorFlow's
    own would have the first write all its intermediates to memory.
    """
    plain = _runs_plain() or hooks.in_xla()
    if plain or hooks.is_untracked():
        return run(body, statics, *tensors)

    def backward(tensors: Tensors, asked: Sequence[int], upstream: Tensors) -> Gradients:
        settings = body, statics, len(tensors), tuple(asked)
        return list(run(_gradient, settings, *tensors, *upstream))

    return derivatives.for_tapes(
        functools.partial(_compiled, body, statics), tensors, positions, backward
    )


def _gradient(
    body: Body,
    statics: tuple[Hashable, ...],
    count: int,
    positions: tuple[int, ...],
    *tensors: tf.Tensor,
) -> Tensors:
    """`tensors` are the body's `count` inputs, then an upstream gradient for each output."""
    formula = functools.partial(body, *statics)
    return tuple(derivatives.by_formula(formula, tensors[:count], positions, tensors[count:]))
