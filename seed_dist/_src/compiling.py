"""The one place that hands the library's formulas to XLA."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import tensorflow as tf

_UNCOMPILED = contextvars.ContextVar("uncompiled", default=False)


@contextlib.contextmanager
def uncompiled() -> Iterator[None]:
    """Within this, kernels are emitted as plain TensorFlow ops, as TFLite needs them."""
    token = _UNCOMPILED.set(True)
    try:
        yield
    finally:
        _UNCOMPILED.reset(token)


@functools.lru_cache(maxsize=4096)
def _trace(
    body: Callable[..., Any], statics: tuple[Hashable, ...], signature: tuple[Any, ...]
) -> Callable[..., Any]:
    def kernel(*tensors: tf.Tensor) -> Any:
        return body(*statics, *tensors)

    kernel.__name__ = f"seed_dist{body.__name__}"
    specs = [tf.TensorSpec(shape, dtype) for shape, dtype in signature]
    # Outside the caller's graph and device, so that one trace serves every caller.
    with tf.init_scope(), tf.device(None):
        return tf.function(kernel, jit_compile=True, autograph=False).get_concrete_function(*specs)


def run(body: Callable[..., Any], statics: tuple[Hashable, ...], *tensors: tf.Tensor) -> Any:
    """`body(*statics, *tensors)` under XLA, traced once for each set of shapes and dtypes.

    Inside a caller's XLA function the call is inlined, and fuses with what surrounds it.
    """
    if _UNCOMPILED.get() or tf.config.functions_run_eagerly():
        return body(*statics, *tensors)
    return _trace(body, statics, tuple([(x.shape, x.dtype) for x in tensors]))(*tensors)
