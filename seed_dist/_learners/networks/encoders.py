"""From the arrays that actors write to what a torso takes. Pictures stay bytes up to the device."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_dist._learners.environments import observations
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.networks.normalizers import RunningMoments, reciprocal
from seed_dist._learners.networks.pictures import Picture
from seed_dist._src.for_learners import specs
from seed_dist._src.for_learners.tensors import clip, features

_OBSERVATION_LIMIT = 10.0  # In standard deviations.


class Scaling(NamedTuple):
    """A frozen normaliser, `(x - offset) * factor`, as arrays or tensors.

    It has an entry for each element of the vector, and then for each channel of the pictures that
    are scaled by what has been seen of them.
    """

    offset: Any
    factor: Any

    @classmethod
    def of(cls, offset: np.ndarray, spread: np.ndarray) -> "Scaling":
        factor = np.minimum(reciprocal(spread), np.finfo(np.float32).max)
        return cls(offset.astype(np.float32), factor.astype(np.float32))

    def __call__(self, x: tf.Tensor, columns: slice) -> tf.Tensor:
        """`x` is `[..., columns]`."""
        scaled = (x - self.offset[columns]) * self.factor[columns]
        return clip(scaled, -_OBSERVATION_LIMIT, _OBSERVATION_LIMIT)


class Encoder(abc.ABC):
    """Joins the small fields of an observation into one vector, and scales that and the pictures.

    Args:
        spec: The environment's.
        separate: The indices of the fields that stay out of the vector.
        normalizes: Whether to standardise the vector's Boxes.

    Attributes:
        joined: The indices of the fields in the vector.
        measured_size: How many columns `measured` gives.
    """

    def __init__(self, spec: EnvSpec, separate: Collection[int], normalizes: bool) -> None:
        self.tree, self.separate, self.normalizes = spec.tree, sorted(separate), normalizes
        self.joined = [i for i in range(len(self.tree.fields)) if i not in separate]
        parts = tuple(self.tree.fields[i].spec for i in self.joined)
        self.vector_spec = specs.Tuple(tuple(self.joined), parts)
        self.measured_size = self.vector_spec.size

    def measured(self, observation: Observation) -> np.ndarray:
        """What the normaliser takes the moments of, `[..., measured_size]`. It runs on the host."""
        fields = observation[0][..., :0], *(observation[i] for i in self.joined)
        return np.concatenate(fields, -1, dtype=np.float32)

    def scaling(self, moments: RunningMoments | None = None) -> Scaling:
        """From the moments of `measured`. Without them, it scales nothing."""
        moments = moments or RunningMoments.empty((self.measured_size,))
        return Scaling.of(moments.mean, moments.std)

    @abc.abstractmethod
    def __call__(self, scaling: Scaling, observation: Observation) -> Any:
        """The torso's input, for tensors with one batch axis."""

    def _vector(self, observation: Observation) -> tf.Tensor:
        return tf.concat([tf.cast(observation[i], tf.float32) for i in self.joined], -1)

    def _standardized(self, scaling: Scaling, vector: tf.Tensor) -> tf.Tensor:
        leaves = [leaf for _, leaf in specs.leaves(self.vector_spec)]
        is_box = [isinstance(leaf, specs.Floats) for leaf in leaves]
        if not (self.normalizes and any(is_box)):
            return vector
        standard = scaling(vector, slice(self.vector_spec.size))
        if all(is_box):
            return standard
        return tf.where(np.repeat(is_box, [leaf.size for leaf in leaves]), standard, vector)


class BuiltInEncoder(Encoder):
    """Gives a list: each picture, from 0 to 1, and then all the rest with its choices one-hot.

    Each channel of a picture is scaled by its bounds if it holds bytes, or if nothing is
    normalised. Any other is scaled by the least and the greatest pixel that its frames usually
    have. Unlike a mean and a std, those leave the background of a sparse grid at 0.
    """

    def __init__(self, spec: EnvSpec, pictures: Mapping[int, Picture], normalizes: bool) -> None:
        super().__init__(spec, pictures, normalizes)
        self._pictures, self._has_one_range = pictures, spec.began_before_format_3
        self._channels: dict[int, slice] = {}  # Where in a `Scaling` each measured picture is.
        start = self.vector_spec.size
        for i in self.separate:
            field = self.tree.fields[i]
            has_floats = isinstance(field.spec, specs.Floats) and not field.is_bytes
            if has_floats and normalizes and not spec.began_before_format_3:
                self._channels[i] = slice(start, start + pictures[i].shape[2])
                start = self._channels[i].stop
        self.measured_size += 2 * (start - self.vector_spec.size)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of one observation's entries in that list."""
        rest = [(specs.feature_size(self.vector_spec),)] if self.joined else []
        return [*(self._pictures[i].shape for i in self.separate), *rest]

    def _by_channel(self, index: int, flat: np.ndarray) -> np.ndarray:
        """A picture's values `[..., size]` as `[..., channels, pixels]`."""
        (height, width, *others), (*_, channels) = self._pictures[index]
        shaped = flat.reshape(-1, *self.tree.fields[index].spec.shape)
        moved = shaped.transpose(0, *(1 + axis for axis in (*others, height, width)))
        return moved.reshape(*flat.shape[:-1], channels, flat.shape[-1] // channels)

    def measured(self, observation: Observation) -> np.ndarray:
        """The vector; then the least pixel of each measured channel; then the greatest."""
        pixels = [self._by_channel(i, observation[i]) for i in self._channels]
        extremes = [*(x.min(-1) for x in pixels), *(x.max(-1) for x in pixels)]
        return np.concatenate([super().measured(observation), *extremes], -1)

    def scaling(self, moments: RunningMoments | None = None) -> Scaling:
        _, mean, variance = moments or RunningMoments.empty((self.measured_size,))
        size, std = self.vector_spec.size, np.sqrt(variance)
        (least, greatest), (low_std, high_std) = (x[size:].reshape(2, -1) for x in (mean, std))
        spread = greatest - least + low_std + high_std  # A frame may be all of one colour.
        return Scaling.of(np.append(mean[:size], least), np.append(std[:size], spread))

    def _picture(self, scaling: Scaling, index: int, flat: tf.Tensor) -> tf.Tensor:
        spec, (axes, shape) = self.tree.fields[index].spec, self._pictures[index]
        if list(axes) != sorted(axes):
            flat = tf.transpose(tf.reshape(flat, [-1, *spec.shape]), [0, *(1 + x for x in axes)])
        picture = tf.cast(tf.reshape(flat, [-1, *shape]), tf.float32)
        if index in self._channels:
            return scaling(picture, self._channels[index])
        if not isinstance(spec, specs.Floats):
            return picture
        axis = None if self._has_one_range else (0, 2)
        low = self._by_channel(index, spec.low[None]).min(axis)
        width = self._by_channel(index, spec.high[None]).max(axis) - low
        is_bounded = np.isfinite(width)
        offset, factor = Scaling.of(np.where(is_bounded, low, 0), np.where(is_bounded, width, 1))
        picture = picture - offset if offset.any() else picture
        return picture if (factor == 1).all() else picture * factor

    def __call__(self, scaling: Scaling, observation: Observation) -> list[tf.Tensor]:
        inputs = [self._picture(scaling, i, observation[i]) for i in self.separate]
        if self.joined:
            vector = self._standardized(scaling, self._vector(observation))
            inputs.append(features(self.vector_spec, vector, tf.float32, rescale=False))
        return inputs


class NestedEncoder(Encoder):
    """For a user's model: tensors nested and shaped as `space` is. Only floats are standardised."""

    def __init__(self, spec: EnvSpec, normalizes: bool) -> None:
        fields = spec.tree.fields
        super().__init__(spec, [i for i, field in enumerate(fields) if field.is_bytes], normalizes)

    @property
    def space(self) -> Any:
        return observations.gymnasium_space(
            self.tree.spec, (x.dtype for x in self.tree.fields), one_hot=True
        )

    def __call__(self, scaling: Scaling, observation: Observation) -> Any:
        fields, flat = self.tree.fields, list(observation)
        if self.joined:
            standard = self._standardized(scaling, self._vector(observation))
            for i, (*_, place) in zip(self.joined, specs.slots(self.vector_spec), strict=True):
                flat[i] = standard[:, place] if fields[i].dtype == "float32" else flat[i]
        tensors = (
            features(field.spec, flat[i], tf.float32, rescale=False)
            if isinstance(field.spec, specs.OneOf)
            else tf.cast(tf.reshape(flat[i], [-1, *field.spec.shape]), field.dtype)
            for i, field in enumerate(fields)
        )
        return observations.nested(self.tree.spec, tensors)
