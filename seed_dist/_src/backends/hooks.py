"""What the library needs of TensorFlow and NumPy beyond their public interfaces.

Several of these skip most of TensorFlow's Python, which outweighs a small kernel. Each is probed on
import. If one has gone, a public and slower way stands in, and the native kernels are not loaded.
"""

import contextlib
import importlib.metadata
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

_Function = TypeVar("_Function", bound=Callable[..., Any])

TENSORFLOW = tuple(map(int, tf.__version__.split(".")[:2]))
# The TPU build has no XLA for the host's CPU.
XLA_ON_CPU = not any(importlib.metadata.distributions(name="tensorflow-tpu"))
MISSING: list[str] = []


def probe(name: str, arguments: int | None = None) -> Any:
    """The object at 'module:name', if it is there and takes so many arguments; else None."""
    try:
        found = pkgutil.resolve_name(name)
        if arguments is not None:
            inspect.signature(found).bind(*range(arguments))
    except (ImportError, AttributeError, TypeError):
        MISSING.append(name)
        return None
    return found


_EAGER = "tensorflow.python.eager"
_context = probe(f"{_EAGER}.context:context", 0)
_initialise = probe(f"{_EAGER}.context:ensure_initialized", 0)
_call_function = probe(f"{_EAGER}.context:Context.call_function", 4)
_device_spec = probe(f"{_EAGER}.context:Context.device_spec")
_execute = probe(f"{_EAGER}.execute:quick_execute", 5)
_pack_tangents = probe(f"{_EAGER}.forwardprop_util:pack_tangents", 1)
_should_record = probe(f"{_EAGER}.record:should_record_backprop", 1)
_call_flat = probe(
    f"{_EAGER}.polymorphic_function.concrete_function:ConcreteFunction._call_flat", 3
)
_eager_tensor = probe("tensorflow:__internal__.EagerTensor")
_xla_context = probe("tensorflow:__internal__.get_enclosing_xla_context", 0)
_convert = probe("tensorflow:__internal__.autograph.tf_convert", 3)
_autograph_status = probe("tensorflow:__internal__.autograph.control_status_ctx", 0)
_shape_tuple = probe("tensorflow:Tensor._shape_tuple", 1)
_set_attribute = probe("tensorflow:Operation._set_attr", 3)
_wrap = probe("tensorflow.python.ops.parallel_for.pfor:wrap", 2)
_in_save_context = probe("tensorflow.python.saved_model.save_context:in_save_context", 0)
_barrier = probe("tensorflow.compiler.tf2xla.python.xla:optimization_barrier", 1)

# These two are never reached without each other: see `has_tangent`.
record_operation = probe(f"{_EAGER}.record:record_operation", 4)
stop_recording = probe(f"{_EAGER}.record:stop_recording", 0)

is_recording = probe(f"{_EAGER}.record:could_possibly_record", 0) or (lambda: True)
is_saving = _in_save_context or (lambda: False)
cpu_features = probe("numpy._core._multiarray_umath:__cpu_features__") or {}

# TensorFlow gives the barrier no gradient. Custom gradients cover first derivatives, since a
# SavedModel keeps those. This covers the barriers inside them.
with contextlib.suppress(KeyError):  # Another library has done so.
    tf.RegisterGradient("XlaOptimizationBarrier")(lambda op, *upstream: upstream)


def no_autograph(function: _Function) -> _Function:
    """Spares a method AutoGraph, which has nothing to convert and takes longer than tracing does.

    `do_not_convert` would wrap it, and a `tf.function` given such a method unwraps it unbound.
    A TensorFlow that ignores the mark converts the method.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def with_callers_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, converted if the `tf.function` that is being traced uses AutoGraph."""
    if not (_convert and _autograph_status):
        return function
    return _convert(function, _autograph_status(), False)


def tensor(array: np.ndarray) -> tf.Tensor:
    """An eager `tf.constant` on the host. Placing it on a device takes most of that one's time."""
    return tensor_view(array.copy())


def tensor_view(array: np.ndarray) -> tf.Tensor:
    """As `tensor`, but it shares the array's memory if that is contiguous and aligned to 64 bytes.

    So does DLPack, which takes longer, and ends the process on an array that is not aligned.
    """
    if not (_initialise and _eager_tensor):
        return tf.constant(array)
    _initialise()
    return _eager_tensor(array, None, None)


def static_shape(x: tf.Tensor) -> tuple[int | None, ...] | None:
    """`x.shape` as a tuple, or None if even the rank is unknown."""
    if _shape_tuple:
        return x._shape_tuple()
    return None if x.shape.rank is None else tuple(x.shape)


def in_xla() -> bool:
    """Whether the graph being traced is that of an XLA function, or may be."""
    return not tf.executing_eagerly() and (not _xla_context or _xla_context() is not None)


def barrier(x: tf.Tensor) -> tf.Tensor:
    """`x`, across which XLA moves nothing. Only for where `in_xla`."""
    if not (_barrier and _xla_context and _wrap):
        return x
    if TENSORFLOW < (2, 22) and not x.shape.is_fully_defined():
        return x  # Its XLA refuses a barrier on a size that depends on values.
    (fenced,) = _barrier(x)
    vectorize_as(fenced.op, lambda x: [x])
    return fenced


def seeding() -> object | None:
    """An object that each call of `tf.random.set_seed` replaces; None before the first."""
    return getattr(_context(), "_rng", None) if _context else None


def has_accelerator() -> bool:
    return any(d.device_type in ("GPU", "TPU") for d in tf.config.list_logical_devices())


def device_scope() -> tf.DeviceSpec:
    """What the enclosing `tf.device` blocks ask for."""
    if not tf.executing_eagerly():
        return tf.DeviceSpec.from_string(tf.no_op().device)
    if _context and _device_spec:
        return _context().device_spec
    return tf.DeviceSpec.from_string(tf.identity(0.0).device)


def is_untracked() -> bool:
    """Whether an op made here runs at once, and no tape or accumulator sees it."""
    return tf.executing_eagerly() and not is_recording()


def is_watched(x: tf.Tensor) -> bool:
    """Whether a gradient tape follows `x`."""
    return _should_record([x])


def has_tangent(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether a forward accumulator may follow any of these. Callers then leave the tapes alone."""
    if not (_pack_tangents and _should_record and record_operation and stop_recording):
        return True
    return bool(_pack_tangents(list(tensors)).tangents)


def execute_op(name: bytes, inputs: Sequence[tf.Tensor], attributes: tuple, count: int) -> list:
    """Runs a native op with `count` outputs, unseen by tapes. Attributes are name, value, …"""
    return _execute(name, count, list(inputs), attributes, _context())


def set_gradient(op: tf.Operation, gradient: Callable[..., Any]) -> None:
    """Gives `tf.gradients` this `gradient(op, *upstream)` for one op, in this process alone."""
    op._gradient_function = gradient


def set_attribute(op: tf.Operation, name: str, value: tf.compat.v1.AttrValue) -> None:
    """Adds to an op of a graph an attribute, whose name must start with an underscore."""
    _set_attribute(op, name, value)


def vectorize_as(op: tf.Operation, function: Callable[..., Sequence]) -> None:
    """Makes `tf.vectorized_map` treat `op` as `function` of its inputs."""

    def convert(call: Any) -> list[Any]:
        def one(mapped: dict[int, tf.Tensor]) -> Sequence[tf.Tensor]:
            inputs = [mapped.get(i, x.t) for i, x in enumerate(call.inputs)]
            return function(*map(tf.ensure_shape, inputs, [x.shape for x in op.inputs]))

        stacked = {i: x.t for i, x in enumerate(call.inputs) if x.is_stacked}
        if not stacked:
            return [_wrap(x, False) for x in one({})]
        return [_wrap(x, True) for x in tf.vectorized_map(one, stacked)]

    op.pfor_converter = convert


def direct_call(function: Any) -> Callable[..., Any]:
    """Calls a concrete function on tensors that match its flattened signature exactly."""
    arguments, _ = function.structured_input_signature
    if not (_context and _call_function and _call_flat):
        return lambda *tensors: function(*tf.nest.pack_sequence_as(arguments, tensors))
    captured, structure = function.captured_inputs, function.structured_outputs
    name, count = function.name, len(function.outputs)
    is_nested = tf.nest.is_nested(structure)
    is_flat_tuple = type(structure) is tuple and not any(map(tf.nest.is_nested, structure))

    def call(*tensors: tf.Tensor) -> Any:
        if not is_untracked():
            return _call_flat(function, list(tensors), captured)
        outputs = _call_function(_context(), name, [*tensors, *captured], count)
        if is_flat_tuple:
            return tuple(outputs)
        return tf.nest.pack_sequence_as(structure, outputs or []) if is_nested else outputs[0]

    return call
