"""`ParametricDistribution`: from a network's flat output to a distribution over actions."""

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.kernels import inputs, seeds
from seed_dist._src.kernels.entry import Kernels
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.parametric import diagnostics, features, masking
from seed_dist._src.spaces import specs, values
from seed_dist._src.spaces.layout import Layout


@dataclasses.dataclass(frozen=True)
class Head:
    """A leaf of the space, or a OneOf, with its place in the flat parameters and actions."""

    distribution: "ParametricDistribution"
    param_slice: slice
    action_slice: slice


class Evaluation(NamedTuple):
    """What `evaluate_actions` gives. The last two are None without old parameters."""

    log_prob: tf.Tensor
    entropy: tf.Tensor
    log_ratio: tf.Tensor | None = None
    kl: tf.Tensor | None = None


class ParametricDistribution:
    """Maps a network's flat output `[..., param_size]` to a TFP distribution over actions.

    Get one from `get_parametric_distribution_for_action_space` or another constructor, and its
    methods run the library's kernels. Or pass your own `create_dist`, which runs as plain TFP.

    `...` is the batch shape, which broadcasts between arguments. Log-probs, entropies and KLs have
    that shape: one number for each whole action.

    Args:
        param_size: How many numbers the network emits for one action.
        create_dist: From parameters `[..., param_size]` to a `tfd.Distribution` of batch shape
            `[...]`.
    """

    # What the library's own subclasses fill in.
    _kernels: Kernels | None = None
    _parts: tuple["ParametricDistribution", ...] = ()

    def __init__(self, param_size: int, create_dist: Callable[[Any], Any]) -> None:
        self._param_size = int(param_size)
        self._create_dist = create_dist

    @property
    def param_size(self) -> int:
        """How many numbers the network must emit for one action."""
        return self._param_size

    @property
    def create_dist(self) -> Callable[[Any], Any]:
        """The function from parameters to a `tfd.Distribution`."""
        return self._create_dist

    def __call__(self, params: Any) -> Any:
        """The `tfd.Distribution` of batch shape `[...]` for parameters `[..., param_size]`."""
        return self.create_dist(self._checked(params))

    @property
    def reparametrizable(self) -> bool:
        """Whether gradients flow through samples. False if any head is discrete."""
        return self._at_zero().reparameterization_type == tfp.distributions.FULLY_REPARAMETERIZED

    def sample(self, parameters: Any, seed: Any = None) -> tf.Tensor:
        """Draws one action for each row of parameters.

        Args:
            parameters: `[..., param_size]`.
            seed: Two integers, for the same noise each time; None or an int, for fresh noise.

        Returns:
            `[..., *action_spec.shape]`, in the environment's units.
        """
        return self(parameters).sample(seed=seeds.tfp_seed(seed))

    def sample_and_log_prob(self, parameters: Any, seed: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions and `log_prob` of them, in value and in gradient.

        At a saturated tanh this log-prob no longer pulls the policy back: use `entropy` for that.

        Args:
            parameters: `[..., param_size]`.
            seed: Two integers, for the same noise each time; None or an int, for fresh noise.

        Returns:
            Actions `[..., *action_spec.shape]`, and log-probs `[...]`.
        """
        actions = self.sample(parameters, seed)
        return actions, self.log_prob(parameters, actions)

    def mode(self, parameters: Any) -> tf.Tensor:
        """The greedy actions, `[..., *action_spec.shape]`, for parameters `[..., param_size]`."""
        return self(parameters).mode()

    def log_prob(self, parameters: Any, actions: Any) -> tf.Tensor:
        """The log-probability or log-density of actions, in the environment's units.

        Args:
            parameters: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.

        Returns:
            `[...]`; −inf for a discrete action that is masked or no choice.
        """
        # A copy, or a bijector's cache would treat the sampled tensor apart from its value.
        return self(parameters).log_prob(tf.identity(actions) if tf.is_tensor(actions) else actions)

    def log_ratio(self, parameters_new: Any, parameters_old: Any, actions: Any) -> tf.Tensor:
        """log π_new − log π_old. Built-in heads keep it accurate in a million dimensions.

        Args:
            parameters_new, parameters_old: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.

        Returns:
            `[...]`; 0 for an action that both policies forbid.
        """
        new, old = self.log_prob(parameters_new, actions), self.log_prob(parameters_old, actions)
        return tf.where(tf.math.is_inf(new) & (new == old), tf.zeros_like(new), new - old)

    def entropy(self, parameters: Any) -> tf.Tensor:
        """The entropy `[...]` of parameters `[..., param_size]`, in the environment's units."""
        return self(parameters).entropy()

    def kl_divergence(self, parameters_a: Any, parameters_b: Any) -> tf.Tensor:
        """KL(a ‖ b), `[...]`, from two sets of parameters `[..., param_size]`."""
        return tfp.distributions.kl_divergence(self(parameters_a), self(parameters_b))

    def evaluate_actions(
        self, parameters: Any, actions: Any, old_parameters: Any = None
    ) -> Evaluation:
        """All that a learner needs of a batch. Built-in heads compute it in one pass.

        Args:
            parameters: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.
            old_parameters: `[..., param_size]`, of the policy to compare with.

        Returns:
            `log_prob`, `entropy`, `log_ratio` and `kl`, which is KL(old ‖ new), with the values and
            gradients of those methods. The last two are None without `old_parameters`.
        """
        own = self.log_prob(parameters, actions), self.entropy(parameters)
        if old_parameters is None:
            return Evaluation(*own)
        log_ratio = self.log_ratio(parameters, old_parameters, actions)
        return Evaluation(*own, log_ratio, self.kl_divergence(old_parameters, parameters))

    @no_autograph
    def apply_mask(self, parameters: Any, mask: Any) -> tf.Tensor:
        """Parameters with forbidden logits at −inf, so that every other method honours the mask.

        Args:
            parameters: `[..., param_size]`.
            mask: True or 1 where allowed, batched or not. Either one array `[..., param_size]`,
                or tuples and dicts that follow the space, with None where nothing is masked.
        """
        return masking.apply_mask(self._layout, self._checked(parameters), mask)

    def to_env(self, actions: Any) -> Any:
        """Actions as NumPy values that the space contains, batched as Gymnasium batches them.

        Args:
            actions: `[..., *action_spec.shape]`, as `sample` gives them.
        """
        spec = self._layout.spec
        return np.asarray(actions) if type(spec) is specs.Leaf else values.to_env(spec, actions)

    def from_env(self, env_actions: Any) -> np.ndarray:
        """The inverse of `to_env`. Checks the structure, and never clips.

        Args:
            env_actions: One value of the space, or a batch as Gymnasium makes it.

        Returns:
            `[..., *action_spec.shape]`.
        """
        spec = self._layout.spec
        if type(spec) is specs.Leaf:
            return np.asarray(env_actions)
        flat = values.flatten(spec, env_actions, self.action_spec.dtype.as_numpy_dtype)
        return flat.reshape(flat.shape[:-1] + spec.shape)

    @property
    def action_spec(self) -> tf.TensorSpec:
        """The shape and dtype of one action, for float32 parameters."""
        distribution = self._at_zero()
        return tf.TensorSpec(distribution.event_shape, distribution.dtype)

    def normalize(self, actions: Any) -> tf.Tensor:
        """Actions as a flat vector for a critic: finite bounds to ±1, discrete values one-hot.

        Args:
            actions: `[..., *action_spec.shape]`.

        Returns:
            Floats `[..., width]`, differentiable in continuous actions.
        """
        spec, actions = self._layout.spec, tf.convert_to_tensor(actions)
        actions = inputs.check_last_axes(actions, spec.shape, "Actions")
        flat = inputs.flatten_event(actions, len(spec.shape), spec.size)
        return features.features(spec, flat, as_float(actions).dtype, rescale=True)

    @property
    def entropy_offset(self) -> float:
        """What rescaling from ±1 to the bounds adds to the entropy: Σ log((high − low) / 2)."""
        return features.log_half_widths(self._layout.spec)

    @property
    def heads(self) -> Mapping[specs.Path, Head]:
        """Each head by its path in the space, in the order of the parameters."""
        spec = self._layout.spec
        if not self._parts:
            head = Head(self, slice(0, self.param_size), slice(0, spec.size))
            return types.MappingProxyType({(): head})
        assert isinstance(spec, specs.Composite)
        heads, start = {}, 0
        for part, (key, _, place) in zip(self._parts, specs.slots(spec), strict=True):
            for path, head in part.heads.items():
                heads[(key, *path)] = Head(
                    head.distribution,
                    _shift(head.param_slice, start),
                    _shift(head.action_slice, place.start),
                )
            start += part.param_size
        return types.MappingProxyType(heads)

    def describe(self) -> str:
        """A table of the heads, for people."""
        rows = [("head", "space", "family", "parameters", "actions")]
        for path, head in self.heads.items():
            kernels = head.distribution._kernels
            places = [f"{at.start}:{at.stop}" for at in (head.param_slice, head.action_slice)]
            label = kernels.family.label if kernels else "custom"
            rows.append(
                (str(path), str(head.distribution._layout.spec), label, places[0], places[1])
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def diagnose(self, parameters: Any, actions: Any = None) -> list[diagnostics.Finding]:
        """What is wrong with these parameters and actions; empty when healthy. Eager only.

        Args:
            parameters: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`, or None to check only the parameters.

        Returns:
            A finding for each head and cause. Printing one gives advice.
        """
        if not tf.executing_eagerly():
            raise ValueError("diagnose needs values: call it outside tf.function.")
        p, a, spec = self._checked(parameters).numpy(), None, self._layout.spec
        batch = p.shape[:-1]
        if actions is not None and type(spec) is not specs.Leaf:
            a = np.asarray(actions)
            given = values.batch_shape(a.shape, spec.shape, "Actions")
            batch = np.broadcast_shapes(batch, given)
            a = np.broadcast_to(a, batch + spec.shape).reshape(-1, spec.size)
        p = np.broadcast_to(p, (*batch, self.param_size)).reshape(-1, self.param_size)
        nan_rows = np.isnan(p).any(-1)
        found: list[diagnostics.Finding] = []
        for path, head in self.heads.items():
            own, own_actions = head.distribution, None if a is None else a[:, head.action_slice]
            causes = diagnostics.causes(
                own._layout, own._kernels, p[:, head.param_slice], own_actions
            )
            found += diagnostics.findings(path, causes, nan_rows, batch)
        return found

    def _checked(self, parameters: Any) -> tf.Tensor:
        return inputs.check_last_axes(as_float(parameters), (self.param_size,), "Parameters")

    def _at_zero(self) -> Any:
        return self.create_dist(tf.zeros([self.param_size]))

    @functools.cached_property
    def _layout(self) -> Layout:
        action = self.action_spec
        return Layout(specs.Leaf(tuple(action.shape), action.dtype.name), self.param_size)


def _shift(place: slice, by: int) -> slice:
    return slice(place.start + by, place.stop + by)
