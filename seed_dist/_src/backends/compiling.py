"""Puts formulas into TensorFlow functions, with XLA or without, each traced once."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import optree
import tensorflow as tf

from seed_dist._src.backends import choice, derivatives, devices, dispatch, hooks
from seed_dist._src.backends.derivatives import Formula, Tensors
from seed_dist._src.backends.target import Route, Target

# The shape and dtype of each input.
Signature = tuple[tuple[Any, tf.DType], ...]


class _Trace(NamedTuple):
    call: Callable[..., Tensors]  # Gives the formula's tensors, flattened.
    structure: Any  # How the formula nests them.
    twin: Any = None  # What this process runs in its place. It is held here to keep it alive.


def _function(function: Callable[..., Any], xla: bool | None = None, **attributes: str) -> Any:
    return tf.function(
        function, jit_compile=xla, autograph=False, experimental_attributes=attributes or None
    )


def own_function(function: Callable[..., Any]) -> Any:
    """A learner's `function` under XLA. It is never exported, so it may hold native kernels.

    Where the host or its GPU has no XLA it is a plain function. A TPU still compiles that.
    """
    return _function(choice.own_graph(function), devices.can_compile() or None)


def graph_function(function: Callable[..., Any]) -> Any:
    """As `own_function`, but a plain graph, which takes any shapes with no compiling."""
    return _function(choice.own_graph(function))


def network_function(function: Callable[..., Any], convolves: bool, device: str | None) -> Any:
    """As `own_function`, for one that runs a network on `device`, which is None for the host.

    On a CPU, TensorFlow's own convolutions are faster than XLA's: see docs/networks.md.
    """
    kind = tf.DeviceSpec.from_string(device or "CPU:0").device_type
    if kind == "TPU" or (kind == "CPU" and convolves):
        return _function(choice.own_graph(function), kind == "TPU")
    return own_function(function)


def _concrete(function: Any, specs: Sequence[tf.TensorSpec]) -> Any:
    # Outside the caller's graph and device, so that one trace serves every caller.
    with tf.init_scope(), tf.device(None):
        return function.get_concrete_function(*specs)


def traced_for(function: Any, specs: Sequence[tf.TensorSpec]) -> Callable[..., Any]:
    """A quick call of a `tf.function`, for tensors that match the specs exactly."""
    return hooks.direct_call(_concrete(function, specs))


def called_directly(function: Any) -> Callable[..., Any]:
    """A `tf.function` of nests of eager tensors, without its slow search for a trace to run."""
    calls: dict[Any, Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        tensors: list[tf.Tensor]
        tensors, structure = optree.tree_flatten(arguments)  # type: ignore[arg-type]
        key = structure, _exact(tensors)
        if key not in calls:
            calls[key] = hooks.direct_call(function.get_concrete_function(*arguments))
        return calls[key](*tensors)

    return call


def _exact(tensors: Tensors) -> Signature:
    return tuple([(hooks.static_shape(x), x.dtype) for x in tensors])


def _for_any_batch(tensors: Tensors) -> Signature:
    """The first tensor's batch axes become unknown, in each tensor that starts with them."""
    batch = tuple(tensors[0].shape[:-1])
    rank = len(batch)
    return tuple(
        ((None,) * rank + shape[rank:] if shape[:rank] == batch else shape, dtype)
        for shape, dtype in _exact(tensors)
    )


@functools.lru_cache(maxsize=4096)
def _trace(formula: Formula, target: Target, signature: Signature) -> _Trace:
    """The function that `target.route` names. For INLINE, one that a native kernel may replace."""
    specs, structures = [tf.TensorSpec(*entry) for entry in signature], []
    inside = target._replace(route=Route.INLINE)
    if target.route is Route.SWAPPED:
        inside = inside._replace(under_xla=False)

    def flat(*tensors: tf.Tensor) -> Tensors:
        results = formula(inside, *tensors)
        structures.append(tf.nest.map_structure(lambda _: 0, results))
        return tuple(tf.nest.flatten(results))

    flat.__name__ = f"seed_dist{formula.function.__name__}"
    if target.route in (Route.TRACED, Route.COMPILED):
        return _Trace(traced_for(_function(flat, target.under_xla or None), specs), *structures)

    # TensorFlow inlines no function that names an interface, and on a CPU its implementation
    # selector calls the one of that name that prefers a CPU. No other trace has this name, in any
    # process, so a stored function never meets a twin but its own.
    interface = f"seed_dist_{uuid.uuid4().hex}"
    stored = traced_for(_function(flat, api_implements=interface), specs)
    if target.route is Route.INLINE:
        return _Trace(stored, *structures)
    compiled = _trace(formula, target._replace(route=Route.COMPILED), signature).call
    twin = _concrete(
        _function(lambda *x: compiled(*x), api_implements=interface, api_preferred_device="CPU"),
        specs,
    )
    with tf.init_scope():
        twin.add_to_graph()  # That of the process, which no export holds.
    return _Trace(stored, structures[0], twin)


def emit_as_function(formula: Formula, target: Target, tensors: Tensors) -> Tensors:
    """Adds the formula to the graph as one call of stock ops, which takes any batch size."""
    return _trace(formula, target.for_stock_ops(), _for_any_batch(tensors)).call(*tensors)


def call(work: dispatch.Work, formula: Formula, tensors: Tensors) -> Any:
    """`run`, on the target that such work gets here and now."""
    return run(formula, dispatch.target_for(work, tensors, formula), tensors)


def run(formula: Formula, target: Target, tensors: Tensors) -> Any:
    """`formula(target, *tensors)`, by the target's route. It gives a dict or a sequence of tensors.

    The gradient of a function is a second function that starts again from the inputs.
    TensorFlow's own would have the first write all its intermediates to memory.
    """
    if target.route is Route.INLINE:
        return formula(target, *tensors)
    signature = _for_any_batch if target.route is Route.TRACED else _exact
    trace = _trace(formula, target, signature(tensors))
    if hooks.is_untracked():
        results = trace.call(*tensors)
    else:

        def backward(inputs: Tensors, positions: Sequence[int], upstream: Tensors) -> Tensors:
            return run(formula.gradient(len(inputs), positions), target, [*inputs, *upstream])

        positions = [i for i, x in enumerate(tensors) if x.dtype.is_floating]
        results = derivatives.attach(trace.call, trace.call, tensors, positions, backward)
    if isinstance(trace.structure, dict):
        return tf.nest.pack_sequence_as(trace.structure, list(results))
    return results
