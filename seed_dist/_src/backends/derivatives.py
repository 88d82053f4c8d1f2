"""Derivatives for a kernel that TensorFlow cannot, or should not, look into.

A kernel and its formula both map tensors to a sequence of tensors.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._src.backends import hooks
from seed_dist._src.backends.target import Target

Tensors = Sequence[tf.Tensor]
Gradients = list[tf.Tensor | None]
# From the inputs, the positions of some, and an upstream gradient for each output of floats, to the
# gradients of those inputs.
Backward = Callable[[Tensors, Sequence[int], Tensors], Tensors]

_ZEROS = {"unconnected_gradients": "zero"}


class Formula(NamedTuple):
    """`function(*settings, target, *tensors)`. Equal formulas share their traces."""

    function: Callable[..., Any]
    settings: tuple[Hashable, ...] = ()

    def __call__(self, target: Target, *tensors: tf.Tensor) -> Any:
        return self.function(*self.settings, target, *tensors)

    def gradient(self, input_count: int, positions: Sequence[int]) -> "Formula":
        """From the inputs and then the upstream gradients, to the gradients at `positions`."""
        return Formula(_gradient, (self, input_count, tuple(positions)))


def _gradient(
    formula: Formula,
    input_count: int,
    positions: Sequence[int],
    target: Target,
    *tensors: tf.Tensor,
) -> Tensors:
    # Copies, since one tensor may be given twice.
    inputs = [tf.identity(x) if i in positions else x for i, x in enumerate(tensors[:input_count])]
    sources = [inputs[i] for i in positions]
    target = target._replace(differentiated=target.for_accelerator)
    if tf.executing_eagerly():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(sources)
            outputs = formula(target, *inputs)
        differentiate = tape.gradient
    else:  # A graph may be traced while tapes are paused.
        outputs, differentiate = formula(target, *inputs), tf.gradients
    floats = [x for x in tf.nest.flatten(outputs) if x.dtype.is_floating]
    terms = [
        _without_nan_if_unused(upstream, differentiate(output, sources, upstream, **_ZEROS))
        for output, upstream in zip(floats, tensors[input_count:], strict=True)
    ]
    return [tf.add_n(each) for each in zip(*terms, strict=True)]


def _without_nan_if_unused(upstream: tf.Tensor, gradients: Tensors) -> Tensors:
    """An output that the loss leaves out gets an upstream of zeros, and must bring in no NaN."""
    unused = tf.reduce_all(upstream == 0)
    dense = map(tf.convert_to_tensor, gradients)  # A gather's gradient is sparse.
    return [tf.where(unused & tf.math.is_nan(x), tf.zeros([], x.dtype), x) for x in dense]


def attach(
    kernel: Callable[..., Tensors],
    formula: Callable[..., Tensors],
    inputs: Tensors,
    positions: Sequence[int],
    backward: Backward,
    several_ops: bool = False,
) -> Tensors:
    """`kernel(*inputs)`, whose gradient in the inputs at `positions` is `backward`.

    Args:
        kernel: Runs at once, or adds itself to the graph.
        formula: What forward mode gets in the kernel's place. That mode pauses the tapes that
            `backward` may need, which would then give zeros.
        inputs: The tensors of both.
        positions: Those of the differentiable inputs.
        backward: Tapes ask it only for the inputs that they watch.
        several_ops: Whether the kernel may add more than one op that takes exactly `inputs`.
            One op takes its gradient with no trace of it in a SavedModel. Once that is loaded,
            TensorFlow differentiates the stock ops that it holds, to any order.
    """
    if hooks.has_tangent(inputs):
        return formula(*inputs)

    def gradient(inputs: Tensors, asked: Sequence[int], *upstream: tf.Tensor) -> Gradients:
        pairs = zip(dtypes, upstream, strict=True)
        # A gather's gradient is sparse.
        dense = [tf.convert_to_tensor(x) for dtype, x in pairs if dtype.is_floating]
        found = dict(zip(asked, backward(inputs, asked, dense), strict=True)) if asked else {}
        return [found.get(i) for i in range(len(inputs))]

    def of_op(op: tf.Operation, *upstream: tf.Tensor) -> Gradients:
        return gradient(list(op.inputs), positions, *upstream)

    def with_gradient(*tensors: tf.Tensor) -> tuple[Tensors, Callable[..., Gradients]]:
        return kernel(*tensors), lambda *upstream: gradient(inputs, positions, *upstream)

    eager = tf.executing_eagerly()
    if not eager:
        # The gradient of a function's gradient can reach only the tensors of its own graph.
        graph = tf.compat.v1.get_default_graph()
        inputs = [x if getattr(x, "graph", graph) is graph else tf.identity(x) for x in inputs]
    watched = [i for i in positions if hooks.is_watched(inputs[i])]
    with hooks.stop_recording():
        run = tf.custom_gradient(with_gradient) if several_ops and not eager else kernel
        outputs = run(*inputs)
    dtypes = [x.dtype for x in outputs]
    if outputs and not (eager or several_ops):
        hooks.set_gradient(outputs[0].op, of_op)
    if watched:
        of_tape = functools.partial(gradient, inputs, watched)
        hooks.record_operation("seed_dist", list(outputs), list(inputs), of_tape)
    return outputs
