"""The one place that hands the library's formulas to XLA."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.numerics import dispatch

_UNCOMPILED = contextvars.ContextVar("uncompiled", default=False)
_IN_KERNEL = contextvars.ContextVar("in_kernel", default=False)


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[bool]) -> Iterator[None]:
    token = variable.set(True)
    try:
        yield
    finally:
        variable.reset(token)


def uncompiled() -> contextlib.AbstractContextManager[None]:
    """Within this, kernels are emitted as plain TensorFlow ops, as TFLite needs them."""
    return _set(_UNCOMPILED)


def in_kernel() -> bool:
    """Whether the ops being traced are sure to be compiled."""
    return _IN_KERNEL.get() and not _UNCOMPILED.get()


def compile_for(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Callable[..., Any]:
    """`function` under XLA, for tensors that match the specs exactly."""
    # Outside the caller's graph and device, so that one trace serves every caller.
    with tf.init_scope(), tf.device(None):
        traced = tf.function(function, jit_compile=True, autograph=False).get_concrete_function(
            *specs
        )
    return dispatch.direct_call(traced)


@functools.lru_cache(maxsize=4096)
def _trace(
    body: Callable[..., Any], statics: tuple[Hashable, ...], signature: tuple[Any, ...]
) -> Callable[..., Any]:
    def kernel(*tensors: tf.Tensor) -> Any:
        with _set(_IN_KERNEL):
            return body(*statics, *tensors)

    kernel.__name__ = f"seed_dist{body.__name__}"
    return compile_for(kernel, [tf.TensorSpec(shape, dtype) for shape, dtype in signature])


def run(body: Callable[..., Any], statics: tuple[Hashable, ...], *tensors: tf.Tensor) -> Any:
    """`body(*statics, *tensors)` under XLA, traced once for each set of shapes and dtypes.

    Inside a caller's XLA function the ops are emitted in place. As a nested function, the
    constants that its gradient reads would make XLA treat every input as a constant, and compile
    the caller again for each new value.
    """
    if _UNCOMPILED.get() or tf.config.functions_run_eagerly():
        return body(*statics, *tensors)
    if tf.executing_eagerly():
        signature = [(x._shape_tuple(), x.dtype) for x in tensors]  # Hashes faster than `shape`.
    elif tf.__internal__.get_enclosing_xla_context() is None:
        signature = [(x.shape, x.dtype) for x in tensors]
    else:
        with _set(_IN_KERNEL):
            return body(*statics, *tensors)
    return _trace(body, statics, tuple(signature))(*tensors)
