"""A native kernel inside an XLA function, as a custom call in a few lines of StableHLO."""

from collections.abc import Mapping, Sequence

import tensorflow as tf
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.compiler.tf2xla.python import xla

_TYPES = {
    tf.bool: "i1",
    tf.int8: "i8",
    tf.int32: "i32",
    tf.int64: "i64",
    tf.float32: "f32",
    tf.float64: "f64",
}

Shape = Sequence[int | None]


def emit(
    inputs: Sequence[tf.Tensor], outputs: Sequence[tf.TensorSpec], attributes: Mapping[str, int]
) -> tuple[tf.Operation, list[tf.Tensor]]:
    """The op that holds the call, and its results.

    Args:
        inputs: Tensors of known rank. An unknown size is that of the same axis of the first.
        outputs: What the call gives. The same holds for their unknown sizes.
        attributes: For the kernel to read.
    """
    unknown = [axis for axis, size in enumerate(inputs[0].shape) if size is None]
    # A size may depend on values, as after tf.boolean_mask. XLA then pads to a bound, but refuses
    # to do so for a custom call. So the kernel gets the padding too, and its results are cut back.
    padded = list(inputs)
    for i, x in enumerate(inputs):
        for axis in unknown:
            if x.shape[axis : axis + 1].as_list() == [None]:
                padded[i] = xla.remove_dynamic_dimension_size(padded[i], axis)
                padded[i].set_shape(x.shape)
    text = _module_text(inputs, outputs, attributes)
    results = xla.call_module(
        padded,
        version=9,
        module=stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version()),
        Tout=[spec.dtype for spec in outputs],
        Sout=[spec.shape for spec in outputs],
        platforms=["CPU"],
    )
    op = results[0].op
    if unknown:
        # A slice, unlike a dynamic size, stays static where it can, and so can be broadcast.
        sizes = tf.shape(inputs[0])
        for i, x in enumerate(results):
            shape = [sizes[axis] if n is None else n for axis, n in enumerate(outputs[i].shape)]
            results[i] = tf.slice(x, [0] * len(shape), shape)
    for x, spec in zip(results, outputs, strict=True):
        x.set_shape(spec.shape)
    return op, results


def _type(x: tf.Tensor | tf.TensorSpec) -> str:
    sizes = ["?" if size is None else str(size) for size in x.shape]
    return f"tensor<{'x'.join([*sizes, _TYPES[x.dtype]])}>"


def _shape_lines(name: str, shape: Shape, first_type: str) -> list[str]:
    """Defines `name` as this shape, with unknown sizes read from %input0, of `first_type`."""
    lines, one = [], "tensor<1xi32>"
    for axis, size in enumerate(shape):
        read = f"get_dimension_size %input0, dim = {axis} : ({first_type}) -> tensor<i32>"
        lines += [
            f"{name}_size{axis} = stablehlo."
            + (read if size is None else f"constant dense<{size}> : tensor<i32>"),
            f"{name}_axis{axis} = stablehlo.reshape {name}_size{axis} : (tensor<i32>) -> {one}",
        ]
    axes = ", ".join(f"{name}_axis{axis}" for axis in range(len(shape)))
    types = f"({', '.join([one] * len(shape))}) -> tensor<{len(shape)}xi32>"
    return [*lines, f"{name} = stablehlo.concatenate {axes}, dim = 0 : {types}"]


def _module_text(
    inputs: Sequence[tf.Tensor], outputs: Sequence[tf.TensorSpec], attributes: Mapping[str, int]
) -> str:
    operands = {f"%input{i}": _type(x) for i, x in enumerate(inputs)}
    signature = ", ".join(f"{name}: {type_}" for name, type_ in operands.items())
    config = ", ".join(f"{name} = {value} : i32" for name, value in attributes.items())
    settings, lines = f"api_version = 4 : i32, backend_config = {{{config}}}", []
    if polymorphic := not inputs[0].shape.is_fully_defined():
        for i, spec in enumerate(outputs):
            lines += _shape_lines(f"%shape{i}", spec.shape, operands["%input0"])
            operands[f"%shape{i}"] = f"tensor<{spec.shape.rank}xi32>"
        places = list(range(len(inputs), len(operands)))
        settings += f", indices_of_shape_operands = dense<{places}> : tensor<{len(places)}xi64>"
    names = ", ".join(f"%output{i}" for i in range(len(outputs)))
    types = ", ".join(map(_type, outputs))
    return "\n".join(
        [
            f"module attributes {{jax.uses_shape_polymorphism = {str(polymorphic).lower()}}} {{",
            f"func.func public @main({signature}) -> ({types}) {{",
            *lines,
            f"{names} = stablehlo.custom_call @seed_dist_kernel({', '.join(operands)}) "
            f"{{{settings}}} : ({', '.join(operands.values())}) -> ({types})",
            f"return {names} : {types}",
            "}}",
        ]
    )
