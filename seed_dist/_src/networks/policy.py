"""From flat observations to a distribution's parameters."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.errors import RunError
from seed_dist._src.networks.mlp import Mlp, WeightLayout, Weights
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.networks.scales import SharedScales
from seed_dist._src.networks.settings import NetworkSettings
from seed_dist._src.numerics.arrays import clip, zero_unless
from seed_dist._src.options.config import continuous_action_config
from seed_dist._src.parametric import factory, features
from seed_dist._src.parametric.base import ParametricDistribution
from seed_dist._src.spaces import specs

_OBSERVATION_LIMIT = 10.0  # In standard deviations.


class Scaling(NamedTuple):
    """A frozen observation normaliser."""

    mean: tf.Tensor
    inverse_std: tf.Tensor

    @classmethod
    def of(cls, moments: RunningMoments) -> "Scaling":
        return cls(
            tf.constant(moments.mean, tf.float32), tf.constant(moments.inverse_std, tf.float32)
        )


def action_distribution(space: Any, options: dict[str, Any]) -> ParametricDistribution:
    """For an action space, and arguments of `continuous_action_config`."""
    try:
        config = continuous_action_config(**options)
        return factory.get_parametric_distribution_for_action_space(space, config)
    except (ValueError, TypeError) as error:
        raise RunError(str(error)) from None


class Policy:
    """Its weights come first in `layout`, to which an agent adds its critics."""

    def __init__(
        self, spec: EnvSpec, settings: NetworkSettings, action_options: dict[str, Any]
    ) -> None:
        self.spec, self._settings = spec, settings
        self.distribution = action_distribution(spec.action, action_options)
        kernels = self.distribution._kernels
        assert kernels is not None
        if kernels.unfit_for_float32:
            raise RunError(kernels.unfit_for_float32)
        self._on_unit_bounds = None
        if not kernels.family.rescaling_shifts_entropy:
            unit_space = specs.on_unit_bounds(spec.action)
            self._on_unit_bounds = action_distribution(unit_space, action_options)
        self.layout = WeightLayout()
        self._scales = SharedScales(self.distribution, settings.state_independent_std)
        self._network = self.add_network(
            "policy", self._scales.network_size, gain=0.01, bias=self._scales.initial_output
        )
        self.layout.add("policy/scales", (self._scales.shared_size,))
        self._continuous = np.concatenate(
            [
                np.full(x.size, isinstance(x, specs.Floats))
                for _, x in specs.leaves(spec.observation)
            ]
        )

    def add_network(
        self,
        name: str,
        outputs: int,
        extra_inputs: int = 0,
        gain: float = 1.0,
        bias: ArrayLike = 0.0,
    ) -> Mlp:
        inputs = specs.feature_size(self.spec.observation) + extra_inputs
        sizes = [inputs, *self._settings.hidden_sizes, outputs]
        return Mlp(self.layout, name, sizes, self._settings.activation, gain, bias)

    def encode(self, scaling: Scaling, observation: tf.Tensor) -> tf.Tensor:
        """The networks' input for `[..., size]` observations."""
        if self._settings.normalize_observations and self._continuous.any():
            standard = (observation - scaling.mean) * scaling.inverse_std
            standard = clip(standard, -_OBSERVATION_LIMIT, _OBSERVATION_LIMIT)
            observation = tf.where(self._continuous, standard, observation)
        return features.features(self.spec.observation, observation, tf.float32, rescale=False)

    def parameters(self, weights: Weights, inputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """Masked parameters `[rows, param_size]`, from what `encode` gives and a flat mask."""
        parameters = self._scales.join(self._network(weights, inputs), weights["policy/scales"])
        if self.spec.mask_source is None or not self.distribution._layout.logits.any():
            return parameters
        return self.distribution.apply_mask(parameters, mask)

    def entropy_on_unit_bounds(
        self, parameters: tf.Tensor, entropy: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The entropy `[rows]` that the parameters would have if all finite bounds were ±1.

        Args:
            parameters: `[rows, param_size]`.
            entropy: Theirs in the environment's units, if it is at hand.
        """
        if self._on_unit_bounds is not None:
            return self._on_unit_bounds.entropy(parameters)
        entropy = self.distribution.entropy(parameters) if entropy is None else entropy
        return entropy - self.distribution.entropy_offset

    def _from_observation(
        self, flat_weights: tf.Tensor, scaling: Scaling, observation: tf.Tensor, mask: tf.Tensor
    ) -> tf.Tensor:
        return self.parameters(
            self.layout.unpack(flat_weights), self.encode(scaling, observation), mask
        )

    def act(
        self,
        flat_weights: tf.Tensor,
        scaling: Scaling,
        observation: tf.Tensor,
        mask: tf.Tensor,
        key: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Sampled actions and their parameters."""
        parameters = self._from_observation(flat_weights, scaling, observation, mask)
        # The environment gets a valid action whatever happens. The guard sees the parameters.
        usable = zero_unless(parameters < np.inf, parameters)
        return self.distribution.sample(usable, key), parameters

    def greedy(
        self, flat_weights: tf.Tensor, scaling: Scaling, observation: tf.Tensor, mask: tf.Tensor
    ) -> tf.Tensor:
        return self.distribution.mode(
            self._from_observation(flat_weights, scaling, observation, mask)
        )
