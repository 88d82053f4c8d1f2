"""The networks that flags name, as Keras 3 models.

Their own variables are zeros that nothing reads: `orthogonal_start` draws the real weights.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers

from seed_dist._learners.networks.weights import Initializer, Stateless, WeightLayout, orthogonal

_Shapes = Sequence[tuple[int, ...]]


def orthogonal_start(variable: keras.Variable) -> tuple[str, Initializer | float]:
    """A gain of √2 suits a hidden layer, but would grow through IMPALA's residual stacks."""
    layer = variable.path.split("/")[-2]
    gain = 1.0 if layer == "output" or "stack" in layer else 2**0.5
    start = orthogonal(tuple(variable.shape), gain) if variable.name == "kernel" else 0.0
    return f"{layer}/{variable.name}", start


def _dense(size: int, activation: str | None, **options: Any) -> keras.Layer:
    return layers.Dense(size, activation, kernel_initializer="zeros", **options)


def _conv(filters: int, size: int, strides: int = 1, **options: Any) -> keras.Layer:
    options |= {"data_format": "channels_last", "kernel_initializer": "zeros"}
    return layers.Conv2D(filters, size, strides, **options)


def mlp(
    width: int, sizes: Sequence[int], activation: str, outputs: int = 0, dtype: str = "float32"
) -> keras.Model:
    """Hidden layers on a list of one tensor `[rows, width]`, then any linear `outputs`."""
    x = inputs = keras.Input((width,), dtype="float32")
    for i, size in enumerate(sizes):
        x = _dense(size, activation, name=f"dense{i}", dtype=dtype)(x)
    last = _dense(outputs, None, name="output", dtype=dtype) if outputs else None
    return keras.Model([inputs], (last or layers.Identity(dtype=dtype))(x), dtype=dtype)


def add_mlp(
    weight_layout: WeightLayout,
    name: str,
    width: int,
    sizes: Sequence[int],
    activation: str,
    outputs: int = 0,
) -> Stateless:
    """An `mlp` whose weights are added to the layout, under `name`."""
    return Stateless(weight_layout, name, mlp(width, sizes, activation, outputs), orthogonal_start)


def _small_conv(x: Any, name: str, dtype: str) -> Any:
    """MinAtar's (Young and Tian 2019)."""
    return _conv(16, 3, activation="relu", name=f"{name}conv0", dtype=dtype)(x)


def _nature(x: Any, name: str, dtype: str) -> Any:
    """DQN's (Mnih et al. 2015)."""
    for i, sizes in enumerate(((32, 8, 4), (64, 4, 2), (64, 3, 1))):
        x = _conv(*sizes, activation="relu", name=f"{name}conv{i}", dtype=dtype)(x)
    return x


def _impala(x: Any, name: str, dtype: str) -> Any:
    """The deep one of Espeholt et al. 2018, figure 3."""
    same: dict[str, Any] = {"padding": "same", "dtype": dtype}
    for i, filters in enumerate((16, 32, 32)):
        stack = f"{name}stack{i}"
        x = _conv(filters, 3, name=f"{stack}_conv", **same)(x)
        x = layers.MaxPool2D(3, 2, data_format="channels_last", **same)(x)
        for block in range(2):
            y = _conv(filters, 3, name=f"{stack}_block{block}a", **same)(keras.ops.relu(x))
            x += _conv(filters, 3, name=f"{stack}_block{block}b", **same)(keras.ops.relu(y))
    return keras.ops.relu(x)


# Each network's convolutions, and the width of the dense layer after them.
_CONVOLUTIONS: dict[str, tuple[Callable[[Any, str, str], Any], int]] = {
    "small_conv": (_small_conv, 128),
    "nature": (_nature, 512),
    "impala": (_impala, 256),
}


def convolutional(network: str, shapes: _Shapes, dtype: str) -> keras.Model:
    """Each picture has convolutions of its own. A vector joins them before the dense layer."""
    convolve, width = _CONVOLUTIONS[network]
    inputs = [keras.Input(shape, dtype="float32") for shape in shapes]
    pieces = [
        layers.Flatten("channels_last", dtype=dtype)(convolve(x, f"picture{i}_", dtype))
        if len(x.shape) == 4
        else x
        for i, x in enumerate(inputs)
    ]
    joined = layers.Concatenate(dtype=dtype)(pieces) if len(pieces) > 1 else pieces[0]
    output = _dense(width, "relu", name="dense0", dtype=dtype)(joined)
    return keras.Model(inputs, output, dtype=dtype)
