"""A policy's networks together: trunks, for it and for the critics, and how it chooses."""

from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.errors import RunError
from seed_dist._src.networks import built_in
from seed_dist._src.networks.action_head import ActionHead
from seed_dist._src.networks.autoregressive import Autoregressive
from seed_dist._src.networks.choosers import Chooser
from seed_dist._src.networks.encoders import Observed, Scaling
from seed_dist._src.networks.gsde import Gsde
from seed_dist._src.networks.programs import Programs
from seed_dist._src.networks.settings import NetworkSettings
from seed_dist._src.networks.torsos import Torso
from seed_dist._src.networks.trunks import Trunk
from seed_dist._src.networks.weights import Stateless, WeightLayout, Weights
from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.options.config import ContinuousDistributionConfig, continuous_action_config
from seed_dist._src.parametric import factory
from seed_dist._src.parametric.base import ParametricDistribution
from seed_dist._src.spaces import specs


def action_distribution(space: Any, options: dict[str, Any]) -> ParametricDistribution:
    """For an action space, and arguments of `continuous_action_config`."""
    try:
        config = continuous_action_config(**options)
        return factory.get_parametric_distribution_for_action_space(space, config)
    except (ValueError, TypeError) as error:
        raise RunError(str(error)) from None


class Features(NamedTuple):
    """For each step, `[rows, ...]`: the chooser's input, the critics', and the memory after."""

    policy: tf.Tensor
    critic: tf.Tensor
    memory: tf.Tensor


class Policy:
    """Its weights come first in `layout`, to which an agent adds its critics.

    An environment's state is the policy's memory, then that of any trunk that the critics have to
    themselves, then the chooser's noise.

    Args:
        spec: The environment's.
        settings: The networks'.
        action_options: Arguments of `continuous_action_config`.
        torso: For the policy, and for any critics that have one to themselves.
        detached: Whether to leave the training of a shared trunk to the critics. The policy then
            has hidden layers of its own after it.
        programs: Where the functions that are compiled for it are kept.
    """

    def __init__(
        self,
        spec: EnvSpec,
        settings: NetworkSettings,
        action_options: dict[str, Any],
        torso: Torso,
        detached: bool,
        programs: Programs,
    ) -> None:
        self.spec, self.settings, self.programs = spec, settings, programs
        self.distribution = action_distribution(spec.action, action_options)
        config = continuous_action_config(**action_options)
        self.has_mixture = config.components > 1
        kernels = self.distribution._kernels
        assert kernels is not None
        if kernels.unfit_for_float32:
            raise RunError(kernels.unfit_for_float32)
        self._on_unit_bounds = None
        if not kernels.family.rescaling_shifts_entropy:
            unit_space = specs.on_unit_bounds(spec.action)
            self._on_unit_bounds = action_distribution(unit_space, action_options)

        self.layout, self.torso = WeightLayout(), torso
        self.encoder = self.torso.encoder
        self.trunk = Trunk(self.layout, "policy", self.torso, settings.lstm_size)
        self._critic_trunk: Trunk | None = self.trunk
        self._hidden, width = None, self.trunk.width
        if detached and settings.share_torso:
            self._hidden = self.add_mlp("policy/hidden", width, settings.hidden_sizes)
            width = (width, *settings.hidden_sizes)[-1]
        self.chooser = self._make_chooser(config, width)
        self.distribution = self.chooser.distribution

    def _make_chooser(self, config: ContinuousDistributionConfig, width: int) -> Chooser:
        settings = self.settings
        gsde = settings.exploration == "gsde"
        shared = settings.state_independent_std or gsde
        head = ActionHead(self.spec.action, config, state_independent_std=shared, dtype="float32")
        if gsde:
            return Gsde(self.layout, head, width, config, settings.noise_resample_steps)
        return (Autoregressive if settings.autoregressive else Chooser)(self.layout, head, width)

    def add_mlp(self, name: str, width: int, sizes: tuple[int, ...], outputs: int = 0) -> Stateless:
        """As `built_in.mlp`."""
        model = built_in.mlp(width, sizes, self.settings.activation, outputs)
        return Stateless(self.layout, name, model, built_in.orthogonal_start)

    def add_critic_trunk(self, name: str, has_layers: bool = False) -> int:
        """Gives the critics a trunk, unless they share the policy's. Returns its width.

        Critics that have hidden layers of their own take the inputs of a plain MLP as they are.
        """
        settings = self.settings
        if settings.share_torso:
            return self.trunk.width
        if has_layers and settings.is_mlp and not settings.lstm_size:
            self._critic_trunk = None
            return specs.feature_size(self.spec.observation)
        self._critic_trunk = Trunk(self.layout, name, self.torso, settings.lstm_size)
        return self._critic_trunk.width

    @property
    def memory_size(self) -> int:
        return self.trunk.memory_size * (1 if self.settings.share_torso else 2)

    @property
    def state_size(self) -> int:
        return self.memory_size + self.chooser.noise_size

    def _own_features(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        return self._hidden(weights, [tf.stop_gradient(features)]) if self._hidden else features

    def features(
        self, weights: Weights, inputs: Any, memory: tf.Tensor, ended: tf.Tensor | None = None
    ) -> Features:
        """The arguments are as for a `Trunk`, with the memories of both."""
        size = self.trunk.memory_size
        own, after = self.trunk(weights, inputs, memory[:, :size], ended)
        if self._critic_trunk is self.trunk:
            critic = own
        elif self._critic_trunk is None:
            (critic,) = inputs
        else:
            critic, critic_after = self._critic_trunk(weights, inputs, memory[:, size:], ended)
            after = tf.concat([after, critic_after], -1) if size else after
        return Features(self._own_features(weights, own), critic, after)

    def penalties(self, weights: Weights, inputs: Any) -> list[tf.Tensor]:
        """The scalars that a user's torso adds to the loss, for each trunk that has one."""
        if not self.settings.network_factory:
            return []
        trunks = dict.fromkeys((self.trunk, self._critic_trunk or self.trunk))
        return [x for trunk in trunks for x in trunk.torso.penalties(weights, inputs)]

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

    def explore(
        self,
        weights: Weights,
        scaling: Scaling,
        observed: Observed,
        mask: tf.Tensor,
        state: tf.Tensor,
        key: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One step of training's environments: actions, their parameters, and the next state."""
        size = self.memory_size
        features = self.features(weights, self.encoder(scaling, observed), state[:, :size])
        actions, parameters, noise = self.chooser.explore(
            weights, features.policy, mask, key, state[:, size:]
        )
        # One bad observation spoils one update, and not the rest of its episode.
        memory = zero_unless(tf.math.is_finite(features.memory), features.memory)
        return actions, parameters, tf.concat([memory, noise], -1)

    def act(
        self,
        weights: Weights,
        scaling: Scaling,
        observed: Observed,
        mask: tf.Tensor | None,
        state: tf.Tensor | None,
        key: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One step with no critic: actions, and the next state.

        Without a key they are greedy, and the state is the policy's memory, or None if it has none.
        With one they are drawn as in training, and the state also has the chooser's noise.
        """
        size = self.trunk.memory_size
        memory = None if state is None else state[:, :size]
        features, memory = self.trunk(weights, self.encoder(scaling, observed), memory)
        features = self._own_features(weights, features)
        if key is None or state is None:
            return self.chooser.choose(weights, features, mask, None)[0], memory
        actions, _, noise = self.chooser.explore(weights, features, mask, key, state[:, size:])
        return actions, tf.concat([memory, noise], -1)
