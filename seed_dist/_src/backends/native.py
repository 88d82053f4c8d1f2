"""A native kernel as a differentiable TensorFlow function.

First derivatives are kernels too. Higher ones, forward mode and `tf.vectorized_map` go through the
formula that the kernel stands for. So does a graph that may be exported: it holds a call of the
formula, which cpp/swap.h replaces by the kernel when this process runs the graph.
"""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from seed_dist._src.backends import compiling, derivatives, hooks, library
from seed_dist._src.backends.derivatives import Backward, Formula, Tensors
from seed_dist._src.backends.library import Kernel, Task
from seed_dist._src.backends.target import Target


def call(
    kernel: Kernel,
    formula: Formula,
    target: Target,
    inputs: Tensors,
    gradients: Mapping[int, Task | None],
) -> Tensors:
    """The kernel's outputs.

    Args:
        kernel: What to run.
        formula: The same function of `inputs` in stock ops.
        target: One that is `native`.
        inputs: As the kernel's task lists them, with known ranks and one batch shape.
        gradients: For the position of each differentiable input, the task of its gradient; None
            to differentiate the formula.
    """
    if hooks.is_untracked():
        return library.run(kernel, inputs)

    def backward(inputs: Tensors, positions: Sequence[int], upstream: Tensors) -> Tensors:
        return [gradient(inputs, i, upstream) for i in positions]

    def gradient(inputs: Tensors, position: int, upstream: Tensors) -> tf.Tensor:
        x, tensors, task = inputs[position], [*inputs, *upstream], gradients[position]
        # An eager tape may be asked for its gradient inside an XLA function.
        if task is None or (hooks.in_xla() and not target.under_xla):
            return _by_formula(formula, target)(inputs, [position], upstream)[0]
        event = tuple(x.shape[inputs[0].shape.rank - 1 :])
        gradient_kernel = Kernel(task, kernel.wanted, (tf.float32,), (event,))
        gradient_formula = Formula(_in_float32, (formula.gradient(len(inputs), [position]),))
        (result,) = _attached(
            gradient_kernel,
            gradient_formula,
            target,
            tensors,
            [*gradients, *range(len(inputs), len(tensors))],
            _by_formula(gradient_formula, target),
        )
        return tf.cast(result, x.dtype)

    return _attached(kernel, formula, target, inputs, list(gradients), backward)


def swap_works() -> bool:
    """Whether a plain graph gets the kernel in place of a marked call. Needs the library.

    It tries one whose formula and kernel differ: the first keeps a number that the second masks.
    """
    mask = Kernel(Task.MASK, 0, (tf.float32,), ((1,),))
    keep = Formula(lambda target, parameters, allowed: [parameters + 0])

    @tf.function(autograph=False)
    def marked(*inputs: tf.Tensor) -> tf.Tensor:
        return call(mask, keep, Target(native=True, exportable=True), inputs, {})[0]

    with tf.device("CPU"):
        return bool(tf.math.is_inf(marked(tf.ones([1, 1]), tf.constant([[False]]))))


def _in_float32(formula: Formula, target: Target, *inputs: tf.Tensor) -> Tensors:
    return [tf.cast(x, tf.float32) for x in formula(target, *inputs)]


def _by_formula(formula: Formula, target: Target) -> Backward:
    def backward(inputs: Tensors, positions: Sequence[int], upstream: Tensors) -> Tensors:
        return formula.gradient(len(inputs), positions)(target.for_stock_ops(), *inputs, *upstream)

    return backward


def _attached(
    kernel: Kernel,
    formula: Formula,
    target: Target,
    inputs: Tensors,
    positions: Sequence[int],
    backward: Backward,
) -> Tensors:
    def stock_ops(*inputs: tf.Tensor) -> Tensors:
        return formula(target.for_stock_ops(), *inputs)

    def run(*inputs: tf.Tensor) -> Tensors:
        if tf.executing_eagerly():
            return library.run(kernel, inputs)
        if not target.exportable:
            op, results = library.emit(kernel, inputs, target.under_xla)
            hooks.vectorize_as(op, stock_ops)
            return results
        outputs = compiling.emit_as_function(formula, target, inputs)
        library.mark(outputs[0].op, kernel)
        for x, event in zip(outputs, kernel.events, strict=True):
            x.set_shape(inputs[0].shape[:-1].concatenate(event))
        return outputs

    return derivatives.attach(run, stock_ops, inputs, positions, backward, target.under_xla)
