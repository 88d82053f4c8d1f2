"""The network from observations to actions, as a function of its weights."""

import tensorflow as tf

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks import action_configs
from seed_dist._learners.networks.autoregressive import Autoregressive
from seed_dist._learners.networks.built_in import add_mlp
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.gsde import Gsde
from seed_dist._learners.networks.policy_heads import PolicyHead
from seed_dist._learners.networks.programs import Programs
from seed_dist._learners.networks.settings import NetworkSettings
from seed_dist._learners.networks.torsos import Torso
from seed_dist._learners.networks.trunks import Trunk
from seed_dist._learners.networks.weights import WeightLayout, Weights
from seed_dist._src.for_learners import ActionSettings, specs, tensors
from seed_dist._src.for_learners.tensors import ActionHead


class Policy:
    """An encoder, a trunk and a head. It holds no weights, and never changes once it is built.

    Args:
        spec: The environment's spaces.
        settings: The shape of the network.
        action: The choice of distribution.
        torso: The first part of its trunk.
        detached: Whether to leave the training of a shared trunk to the critics.
        programs: Where the functions that are compiled for it are kept.

    Attributes:
        weight_layout: Of its own weights, which come first in those of an agent.
    """

    def __init__(
        self,
        spec: EnvSpec,
        settings: NetworkSettings,
        action: ActionSettings,
        torso: Torso,
        detached: bool,
        programs: Programs,
    ) -> None:
        self.spec, self.settings, self.programs = spec, settings, programs
        configs = action_configs.by_path(spec.action, action, settings.continuous_config)
        self.has_mixture = any(config.components > 1 for config in configs.values())
        distribution = action_configs.distribution_for(spec.action, configs)
        if reason := tensors.unfit_for_float32(distribution):
            raise RunError(reason)
        self._on_unit_bounds, self._is_detached = None, detached and settings.share_torso
        if not tensors.rescaling_shifts_entropy(distribution):
            unit_space = specs.on_unit_bounds(spec.action)
            self._on_unit_bounds = action_configs.distribution_for(unit_space, configs)

        self.weight_layout, self.torso, self.encoder = WeightLayout(), torso, torso.encoder
        self.trunk = Trunk(self.weight_layout, "policy", torso, settings.lstm_size)
        self._hidden, width = None, self.trunk.width
        if settings.policy_layers:
            sizes, activation = settings.hidden_sizes, settings.activation
            self._hidden = add_mlp(self.weight_layout, "policy/hidden", width, sizes, activation)
            width = (width, *sizes)[-1]
        self.head = self._make_head(configs, width)
        self.distribution, self.action_layout = self.head.distribution, self.head.action_layout
        self.action_dtype = self.distribution.action_spec.dtype.name

    def _make_head(self, configs: action_configs.Configs, width: int) -> PolicyHead:
        settings, weight_layout = self.settings, self.weight_layout
        gsde = settings.exploration == "gsde"
        shared = settings.state_independent_std or gsde
        layer = ActionHead(self.spec.action, configs, state_independent_std=shared, dtype="float32")
        if gsde and len(configs) > 1:
            raise RunError("--exploration=gsde needs one --continuous_config for the whole action.")
        if gsde:
            return Gsde(weight_layout, layer, width, configs[()], settings.noise_resample_steps)
        cls = Autoregressive if settings.autoregressive else PolicyHead
        return cls(weight_layout, layer, width)

    def head_inputs(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        """What the head takes, from the trunk's features `[rows, trunk.width]`."""
        features = tf.stop_gradient(features) if self._is_detached else features
        return self._hidden(weights, [features]) if self._hidden else features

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

    def act(
        self,
        weights: Weights,
        scaling: Scaling,
        observation: Observation,
        mask: tf.Tensor | None,
        state: tf.Tensor,
        noise: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One step: actions `[rows, *action shape]`, their parameters, and the next state.

        Args:
            weights: By name.
            scaling: The normaliser of observations.
            observation: A batch, with one tensor `[rows, size]` for each field.
            mask: `[rows, param_size]`; None, or empty, if nothing is masked.
            state: The LSTM's memory, and then any noise that the head carries for a seed.
            noise: As `PolicyHead.act` takes it.
        """
        size = self.trunk.memory_size
        features, memory = self.trunk(weights, self.encoder(scaling, observation), state[:, :size])
        actions, parameters, carried = self.head.act(
            weights, self.head_inputs(weights, features), mask, noise, state[:, size:]
        )
        return actions, parameters, tf.concat([memory, carried], -1) if carried.shape[1] else memory
