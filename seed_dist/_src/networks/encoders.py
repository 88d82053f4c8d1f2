"""From the rows that actors send to what a torso takes. Pictures stay bytes up to the device."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_dist._src.actors import observations
from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.networks.pictures import Picture
from seed_dist._src.numerics.arrays import clip
from seed_dist._src.parametric.features import features
from seed_dist._src.spaces import specs

_OBSERVATION_LIMIT = 10.0  # In standard deviations.

# One float32 vector, and then each field that is kept apart from it. All are `[..., size]`.
Observed = tuple[Any, ...]


class Scaling(NamedTuple):
    """A frozen normaliser of the vector, as arrays or tensors."""

    mean: Any
    inverse_std: Any

    @classmethod
    def of(cls, moments: RunningMoments) -> "Scaling":
        return cls(moments.mean.astype(np.float32), moments.inverse_std.astype(np.float32))


class Encoder(abc.ABC):
    """`split` runs on the host, and the call on the device.

    Args:
        spec: The environment's.
        apart: The indices of the fields that keep their own array and dtype.
        normalize: Whether to standardise the vector's Boxes.

    Attributes:
        joined: The indices of the fields in the vector.
    """

    def __init__(self, spec: EnvSpec, apart: Collection[int], normalize: bool) -> None:
        self.packing, self.apart, self._normalize = spec.packing, sorted(apart), normalize
        self.joined = [i for i in range(len(self.packing.fields)) if i not in apart]
        parts = tuple(self.packing.fields[i].spec for i in self.joined)
        self.vector_spec = specs.Tuple(tuple(self.joined), parts)

    def vector(self, rows: np.ndarray) -> np.ndarray:
        return self.packing.flat(rows, self.joined)

    def split(self, rows: np.ndarray) -> Observed:
        """For rows `[..., packing.width]`."""
        return self.vector(rows), *(self.packing.take(rows, i) for i in self.apart)

    @abc.abstractmethod
    def __call__(self, scaling: Scaling, observed: Observed) -> Any:
        """The torso's input, for tensors with one batch axis."""

    def _standardized(self, scaling: Scaling, vector: tf.Tensor) -> tf.Tensor:
        leaves = [leaf for _, leaf in specs.leaves(self.vector_spec)]
        is_box = [isinstance(leaf, specs.Floats) for leaf in leaves]
        if not (self._normalize and any(is_box)):
            return vector
        standard = (vector - scaling.mean) * scaling.inverse_std
        standard = clip(standard, -_OBSERVATION_LIMIT, _OBSERVATION_LIMIT)
        return tf.where(np.repeat(is_box, [leaf.size for leaf in leaves]), standard, vector)


class BuiltInEncoder(Encoder):
    """Gives a list: each picture, from 0 to 1, and then all the rest with its choices one-hot."""

    def __init__(self, spec: EnvSpec, pictures: Mapping[int, Picture], normalize: bool) -> None:
        super().__init__(spec, pictures, normalize)
        self._pictures = pictures

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of one observation's entries in that list."""
        rest = [(specs.feature_size(self.vector_spec),)] if self.joined else []
        return [*(self._pictures[i].shape for i in self.apart), *rest]

    def _picture(self, index: int, flat: tf.Tensor) -> tf.Tensor:
        spec, (axes, shape) = self.packing.fields[index].spec, self._pictures[index]
        if list(axes) != sorted(axes):
            flat = tf.transpose(tf.reshape(flat, [-1, *spec.shape]), [0, *(1 + x for x in axes)])
        picture = tf.cast(tf.reshape(flat, [-1, *shape]), tf.float32)
        if isinstance(spec, specs.Floats) and spec.bounded.all():
            low, high = float(spec.low.min()), float(spec.high.max())
            picture = picture - low if low else picture
            return picture if high - low == 1 else picture * (1 / (high - low))
        return picture

    def __call__(self, scaling: Scaling, observed: Observed) -> list[tf.Tensor]:
        inputs = list(map(self._picture, self.apart, observed[1:]))
        if self.joined:
            vector = self._standardized(scaling, observed[0])
            inputs.append(features(self.vector_spec, vector, tf.float32, rescale=False))
        return inputs


class NestedEncoder(Encoder):
    """For a user's model: tensors nested and shaped as `space` is. Only floats are standardised."""

    def __init__(self, spec: EnvSpec, normalize: bool) -> None:
        fields = spec.packing.fields
        super().__init__(spec, [i for i, field in enumerate(fields) if field.is_bytes], normalize)

    @property
    def space(self) -> Any:
        return observations.gymnasium_space(
            self.packing.spec, (x.dtype for x in self.packing.fields)
        )

    def __call__(self, scaling: Scaling, observed: Observed) -> Any:
        vector, fields = observed[0], self.packing.fields
        standard = self._standardized(scaling, vector)
        flat: dict[Any, tf.Tensor] = dict(zip(self.apart, observed[1:], strict=True))
        for index, (_, _, place) in zip(self.joined, specs.slots(self.vector_spec), strict=True):
            flat[index] = (standard if fields[index].dtype == "float32" else vector)[:, place]
        tensors = (
            features(field.spec, flat[i], tf.float32, rescale=False)
            if isinstance(field.spec, specs.OneOf)
            else tf.cast(tf.reshape(flat[i], [-1, *field.spec.shape]), field.dtype)
            for i, field in enumerate(fields)
        )
        return observations.nested(self.packing.spec, tensors)
