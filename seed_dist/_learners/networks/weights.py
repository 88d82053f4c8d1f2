"""Keras models as pure functions of one flat weight vector.

With one vector, the optimiser, the reduction over replicas and the finiteness check are each
a single op, and a whole epoch can be one compiled loop.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from numpy.typing import ArrayLike

from seed_dist._learners.errors import RunError

Weights = dict[str, tf.Tensor]
Initializer = Callable[[np.random.Generator], np.ndarray]
Constraint = Callable[[tf.Tensor], tf.Tensor]
# For each weight of a model, its name; and how it starts, or None to start from its own value.
Starts = Callable[[keras.Variable], tuple[str, Initializer | ArrayLike | None]]
TOO_MANY = "Its header describes more weights than it holds."
_CALLING = threading.RLock()  # The learner and inference may trace one model at once.


class WeightLayout:
    """Named blocks of a flat vector, in the order in which they were added.

    Attributes:
        frozen: The names of those that get no gradient.
        scales: The names of those that hold logs of scales, and so are no kernels.
        constraints: By name, what projects a block after each step, as Keras's `NonNeg` does.
    """

    def __init__(self, first: "WeightLayout | None" = None) -> None:
        """It starts with the blocks of `first`, which stays as it is."""
        self.shapes: dict[str, tuple[int, ...]] = dict(first.shapes) if first else {}
        self.frozen: set[str] = set(first.frozen) if first else set()
        self.scales: set[str] = set(first.scales) if first else set()
        self.constraints: dict[str, Constraint] = dict(first.constraints) if first else {}
        self._initializers: list[Initializer | ArrayLike] = [*first._initializers] if first else []

    def add(
        self, name: str, shape: tuple[int, ...], initializer: Initializer | ArrayLike = 0.0
    ) -> None:
        """Allocates nothing, so that a layout can be checked before it is filled."""
        self.shapes[name] = shape
        self._initializers.append(initializer)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def initial(self, rng: np.random.Generator | None) -> np.ndarray:
        """Without `rng`, zeros stand for the weights that would be drawn."""
        blocks = [
            np.broadcast_to((x(rng) if rng else 0) if callable(x) else x, shape).ravel()
            for x, shape in zip(self._initializers, self.shapes.values(), strict=True)
        ]
        return np.concatenate(blocks, dtype=np.float32)

    def unpack(self, flat: tf.Tensor) -> Weights:
        pieces = tf.split(flat, list(map(math.prod, self.shapes.values())))
        return dict(zip(self.shapes, map(tf.reshape, pieces, self.shapes.values()), strict=True))

    def constrained(self, flat: tf.Tensor) -> tf.Tensor:
        if not self.constraints:
            return flat
        blocks = self.unpack(flat)
        blocks |= {name: project(blocks[name]) for name, project in self.constraints.items()}
        return tf.concat([tf.reshape(x, [-1]) for x in blocks.values()], 0)

    def is_kernel(self) -> tf.Tensor:
        """For each flat weight, whether it trains, and has two axes or more, as a bias has not."""
        return tf.concat(
            [
                tf.fill(
                    [math.prod(shape)], len(shape) > 1 and name not in self.frozen | self.scales
                )
                for name, shape in self.shapes.items()
            ],
            0,
        )

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """`unpack` in NumPy."""
        pieces = np.split(flat, np.cumsum(list(map(math.prod, self.shapes.values())))[:-1])
        return dict(zip(self.shapes, map(np.reshape, pieces, self.shapes.values()), strict=True))

    def pack(self, named: Mapping[str, np.ndarray], prefix: str = "") -> np.ndarray:
        """The inverse of `named`, for arrays whose names have this prefix."""
        return np.concatenate([named[prefix + x].ravel() for x in self.shapes], dtype=np.float32)


def orthogonal(shape: tuple[int, ...], gain: float) -> Initializer:
    """Saxe et al. 2014, for a kernel whose last axis is its outputs."""
    matrix = math.prod(shape[:-1]), shape[-1]

    def draw(rng: np.random.Generator) -> np.ndarray:
        q, r = np.linalg.qr(rng.normal(size=(max(matrix), min(matrix))))
        q *= gain * np.sign(np.diag(r))
        return (q if q.shape == matrix else q.T).reshape(shape)

    return draw


@contextlib.contextmanager
def at_most(values: int, variables: int) -> Iterator[None]:
    """Refuses the variable that would pass either total, before it is allocated."""

    def create(next_creator: Callable[..., Any], **options: Any) -> Any:
        nonlocal values, variables
        shape, start = options.get("shape"), options["initial_value"]
        if shape is None and callable(start):  # Older versions of Keras do not pass the shape.
            shape = tf.function(start, autograph=False).get_concrete_function().output_shapes
        values, variables = values - math.prod(() if shape is None else shape), variables - 1
        if min(values, variables) < 0:
            raise RunError(TOO_MANY)
        return next_creator(**options)

    try:
        with tf.variable_creator_scope(create):
            yield
    except Exception:
        # Keras would allocate the variables that it has put off at its next call, of any model.
        global_state.set_global_attribute("uninitialized_variables", [])
        if min(values, variables) < 0:  # Keras wraps the error.
            raise RunError(TOO_MANY) from None
        raise


class Stateless:
    """A built Keras layer that reads its weights from the layout, and never changes them.

    It runs as in inference. Weights that are not trainable get no gradient. One that is no float
    is held as its bytes, since float32 does not have every integer.

    Args:
        weight_layout: To add the weights to.
        name: What their names start with.
        layer: Several of these may share one.
        starts: Called with each weight.
    """

    def __init__(
        self, weight_layout: WeightLayout, name: str, layer: keras.Layer, starts: Starts
    ) -> None:
        self._layer, self._frozen = layer, weight_layout.frozen
        self._names: dict[int, str] = {}
        trainable = set(map(id, layer.trainable_variables))
        for variable in layer.weights:
            local_name, start = starts(variable)
            self._names[id(variable)] = full_name = f"{name}/{local_name}"
            shape, start = tuple(variable.shape), variable.numpy() if start is None else start
            is_float = keras.backend.is_float_dtype(variable.dtype)
            if not is_float:
                start = np.ascontiguousarray(np.asarray(start)[..., None]).view(np.uint8)
                shape = start.shape
            weight_layout.add(full_name, shape, start)
            if not (is_float and id(variable) in trainable):
                weight_layout.frozen.add(full_name)
            elif variable.constraint:
                weight_layout.constraints[full_name] = variable.constraint
        # Such as a dropout's seed.
        self._constants = {id(x): x.numpy() for x in layer.variables if id(x) not in self._names}

    def _value(self, variable: keras.Variable, weights: Weights) -> tf.Tensor:
        if id(variable) in self._constants:
            return tf.constant(self._constants[id(variable)])
        name = self._names[id(variable)]
        value = tf.stop_gradient(weights[name]) if name in self._frozen else weights[name]
        if keras.backend.is_float_dtype(variable.dtype):
            return tf.cast(value, variable.dtype)
        if variable.dtype == "bool":
            return value[..., 0] > 0
        return tf.reshape(tf.bitcast(tf.cast(value, tf.uint8), variable.dtype), variable.shape)

    @contextlib.contextmanager
    def _holding(self, weights: Weights) -> Iterator[None]:
        values = [(x, self._value(x, weights)) for x in self._layer.variables]
        # In Keras 3.8, `stateless_call` would pass `training` to a layer that does not take it.
        with _CALLING, keras.StatelessScope(values, collect_losses=True), _as_pure_ops(self._layer):
            yield

    def __call__(self, weights: Weights, inputs: Any) -> tf.Tensor:
        """The layer's output, as float32."""
        with self._holding(weights):
            return tf.cast(self._layer(inputs, training=False), tf.float32)

    def penalties(self, weights: Weights, inputs: Any) -> list[tf.Tensor]:
        """The scalars that Keras's `fit` would add to its loss: regularisers, and `add_loss`."""
        with self._holding(weights):
            self._layer(inputs, training=False)  # The graph drops it, or shares it with the loss.
            return [tf.reduce_sum(tf.cast(x, tf.float32)) for x in self._layer.losses]


@contextlib.contextmanager
def _as_pure_ops(model: keras.Layer) -> Iterator[None]:
    """Within this, stock layers compute from their variables alone, in ops that XLA has."""
    with contextlib.ExitStack() as stack:
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.Normalization) and layer.built:
                stack.callback(vars(layer).update, mean=layer.mean, variance=layer.variance)
                layer.finalize_state()  # It computes from copies of its variables, made here.
            if hasattr(layer, "use_cudnn"):
                stack.callback(vars(layer).update, use_cudnn=layer.use_cudnn)
                layer.use_cudnn = False
        yield
