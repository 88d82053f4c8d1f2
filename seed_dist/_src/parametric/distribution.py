"""`ParametricDistribution`: from a network's flat output to a distribution over actions."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.families.base import (
    ENTROPY,
    KL,
    LOG_PROB,
    LOG_RATIO,
    QUANTITIES,
    Inputs,
    Wanted,
)
from seed_dist._src.kernels import inputs, seeds
from seed_dist._src.numerics.arrays import as_float, unflatten
from seed_dist._src.parametric import (
    autoregressive,
    controls,
    diagnostics,
    features,
    heads,
    inspecting,
    masking,
    packing,
)
from seed_dist._src.parametric.autoregressive import Order, ParametersFn
from seed_dist._src.parametric.backend import Backend, by_public_methods
from seed_dist._src.parametric.custom import CustomBackend
from seed_dist._src.parametric.heads import Head, Heads
from seed_dist._src.parametric.per_head import Active
from seed_dist._src.spaces import masks, specs, values

_BOUNDS_SLACK = 0.01  # Of its width, by which a recorded action may lie outside a Box.
Scores = Any  # A tensor, or with `per_head` a dict of them. A union would burden every caller.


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
    that shape: one number for each whole action. Their methods also take these:

    - `per_head`: If true, the result is a dict from each path of `heads` to that head's share.
    - `active`: A dict from paths to booleans `[...]`. Where one is false, the heads under that path
      add exactly 0 to the value and the gradients, whatever their parameters and actions hold.

    Args:
        param_size: How many numbers the network emits for one action.
        create_dist: From parameters `[..., param_size]` to a `tfd.Distribution` of batch shape
            `[...]`.
    """

    def __init__(self, param_size: int, create_dist: Callable[[Any], Any]) -> None:
        self._param_size = int(param_size)
        self._create_dist = create_dist

    def __repr__(self) -> str:
        return f"<ParametricDistribution of {self.param_size} parameters over {self._backend}>"

    @property
    def param_size(self) -> int:
        """How many numbers the network must emit for one action."""
        return self._param_size

    @property
    def create_dist(self) -> Callable[[Any], Any]:
        """The function from parameters to a `tfd.Distribution`."""
        return self._create_dist

    @no_autograph
    def __call__(self, params: Any) -> Any:
        """The `tfd.Distribution` of batch shape `[...]` for parameters `[..., param_size]`."""
        return self._backend.tfp_object(params)

    @property
    def reparametrizable(self) -> bool:
        """Whether gradients flow through samples. False if any head is discrete or a mixture."""
        return self._backend.reparametrizable

    # Sampling.

    @no_autograph
    def sample(self, parameters: Any, seed: Any = None, *, sample_shape: Any = ()) -> tf.Tensor:
        """Draws one action for each row of parameters.

        Args:
            parameters: `[..., param_size]`.
            seed: Two integers, for the same noise each time; None or an int, for fresh noise.
            sample_shape: Leading axes, for several actions a row.

        Returns:
            `[*sample_shape, ..., *action_spec.shape]`, in the environment's units.
        """
        parameters = inputs.repeated(as_float(parameters), sample_shape)
        return self._backend.sample(parameters, seed, False)[0]

    @no_autograph
    def sample_and_log_prob(
        self, parameters: Any, seed: Any = None, *, sample_shape: Any = ()
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions and `log_prob` of them, in value and in gradient.

        At a saturated tanh this log-prob no longer pulls the policy back: use `entropy` for that.

        Args:
            parameters: `[..., param_size]`.
            seed: Two integers, for the same noise each time; None or an int, for fresh noise.
            sample_shape: Leading axes, for several actions a row.

        Returns:
            Actions `[..., *action_spec.shape]`, and log-probs `[...]`, after `sample_shape`.
        """
        parameters = inputs.repeated(as_float(parameters), sample_shape)
        actions, log_prob = self._backend.sample(parameters, seed, True)
        return actions, log_prob

    @no_autograph
    def mode(self, parameters: Any) -> tf.Tensor:
        """The greedy actions, `[..., *action_spec.shape]`, for parameters `[..., param_size]`."""
        return self._backend.mode(parameters)

    def relaxed_sample(
        self,
        parameters: Any,
        temperature: Any = 1.0,
        seed: Any = None,
        *,
        straight_through: bool = True,
    ) -> tf.Tensor:
        """A sample in the layout of `normalize`, with Gumbel-softmax gradients for discrete heads.

        Args:
            parameters: `[..., param_size]`.
            temperature: Of the softmax, at least 0. A number, or one for each row.
            seed: As for `sample`. With two integers, this relaxes the action that `sample` draws.
            straight_through: Whether the value is `normalize` of that action, with its choices
                exactly one-hot. Otherwise it is the softmax that the gradient comes from.

        Returns:
            `[..., width]`, with 0 for each forbidden choice.
        """
        parameters = self._backend.checked(parameters)
        temperature = controls.checked(parameters, "temperature", temperature)
        parameters, column = controls.paired(parameters, "temperature", temperature)
        key = seeds.stateless_key(seed)
        return self._backend.relaxed_sample(parameters, column, key, straight_through)

    def sample_autoregressive(
        self,
        parameters_fn: ParametersFn,
        seed: Any = None,
        *,
        order: Order = None,
        greedy: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws one head after another, each with parameters that may depend on those before.

        Args:
            parameters_fn: `parameters_fn(path, earlier)` gives that head's parameters, masked if
                need be. `earlier` maps each path chosen so far to its actions. The first head sets
                the batch shape.
            seed: As for `sample`.
            order: Every path of `heads`, in the order of choosing. By default, as they are there.
            greedy: Whether to take each head's mode.

        Returns:
            Actions `[..., *action_spec.shape]`, and the parameters `[..., param_size]` that they
            were drawn with. On those `log_prob` and `log_ratio` are exact, and entropy and KL are
            unbiased estimates.
        """
        dtype = self.action_spec.dtype if self._backend.parts else None
        return autoregressive.sample(self._heads, parameters_fn, seed, order, greedy, dtype)

    def autoregressive_parameters(
        self, parameters_fn: ParametersFn, actions: Any, *, order: Order = None
    ) -> tf.Tensor:
        """The parameters `[..., param_size]` with which to score stored actions.

        Args:
            parameters_fn, order: As for `sample_autoregressive`.
            actions: `[..., *action_spec.shape]`.
        """
        return autoregressive.parameters_of(self._heads, parameters_fn, actions, order)

    # Scoring.

    @no_autograph
    def log_prob(
        self, parameters: Any, actions: Any, *, per_head: bool = False, active: Active = None
    ) -> Scores:
        """The log-probability or log-density of actions, in the environment's units.

        Args:
            parameters: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.

        Returns:
            `[...]`; −inf for a discrete action that is masked or no choice.
        """
        return self._score(LOG_PROB, Inputs(parameters, None, actions), per_head, active)[0]

    @no_autograph
    def log_ratio(
        self,
        parameters_new: Any,
        parameters_old: Any,
        actions: Any,
        *,
        per_head: bool = False,
        active: Active = None,
    ) -> Scores:
        """log π_new − log π_old. Built-in heads keep it accurate in a million dimensions.

        Args:
            parameters_new, parameters_old: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.

        Returns:
            `[...]`; 0 for an action that both policies forbid.
        """
        given = Inputs(parameters_new, parameters_old, actions)
        return self._score(LOG_RATIO, given, per_head, active)[0]

    @no_autograph
    def entropy(self, parameters: Any, *, per_head: bool = False, active: Active = None) -> Scores:
        """The entropy `[...]` of parameters `[..., param_size]`, in the environment's units."""
        return self._score(ENTROPY, Inputs(parameters), per_head, active)[0]

    @no_autograph
    def kl_divergence(
        self, parameters_a: Any, parameters_b: Any, *, per_head: bool = False, active: Active = None
    ) -> Scores:
        """KL(a ‖ b), `[...]`, from two sets of parameters `[..., param_size]`."""
        return self._score(KL, Inputs(parameters_b, parameters_a), per_head, active)[0]

    @no_autograph
    def evaluate_actions(
        self, parameters: Any, actions: Any, old_parameters: Any = None, *, active: Active = None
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
        wanted = LOG_PROB + ENTROPY if old_parameters is None else QUANTITIES
        given = Inputs(parameters, old_parameters, actions)
        if tensors := self._backend.for_one_pass(given):
            return Evaluation(*self._score(wanted, tensors, False, active))
        if active is None:
            return Evaluation(*by_public_methods(self, wanted, given))
        return Evaluation(*(self._score((name,), given, False, active)[0] for name in wanted))

    def head_parameters(self, parameters: Any) -> dict[specs.Path, dict[str, tf.Tensor]]:
        """For each path of `heads`, the differentiable tensors that define that head.

        Args:
            parameters: `[..., param_size]`.

        Returns:
            By family: `logits`, which are normalised, and `probs`, in the head's flat layout; `loc`
            and `std`, or `alpha` and `beta`, `[..., elements]`; `scale_tril`; `weights`. Those of
            a mixture have an axis of components after the batch.
        """
        pieces = heads.split(self._heads, self._backend.checked(parameters))
        each = zip(self._heads.items(), pieces, strict=True)
        return {path: head.distribution._backend.named_parameters(x) for (path, head), x in each}

    def expectation(self, parameters: Any, values: Any) -> tf.Tensor:
        """Σ probability × value over the choices of every element, for categorical heads only.

        A forbidden choice adds 0 to it and to its gradients, whatever its value.

        Args:
            parameters, values: `[..., param_size]`.

        Returns:
            `[...]`.
        """
        probs = self._backend.choice_probs(self._backend.checked(parameters))
        return inspecting.expectation(probs, values, self.param_size)

    # From parameters to parameters, `[..., param_size]`. A control's second argument is a number or
    # a tensor, with one value or one for each row.

    @no_autograph
    def temper(self, parameters: Any, temperature: Any) -> tf.Tensor:
        """Parameters of a sharper policy, below a temperature of 1, or of a broader one above.

        Logits are divided by it, and so are a Beta's concentrations less 1. A std is multiplied by
        its square root, as far as the std function's floor allows. At 0 a row is greedy.
        """
        return self._backend.control("temper", parameters, "temperature", temperature)

    @no_autograph
    def top_k(self, parameters: Any, k: Any) -> tf.Tensor:
        """Parameters that allow each categorical element only its `k` likeliest choices.

        Ties go to the lower index, and one choice always stays.
        """
        return self._backend.control("top_k", parameters, "k", k)

    @no_autograph
    def top_p(self, parameters: Any, p: Any) -> tf.Tensor:
        """As `top_k`, with the fewest choices whose probabilities add up to `p`."""
        return self._backend.control("top_p", parameters, "p", p)

    @no_autograph
    def epsilon_greedy(self, parameters: Any, epsilon: Any) -> tf.Tensor:
        """Parameters that put 1 − ε on each discrete element's mode, and ε on all it allows."""
        return self._backend.control("epsilon_greedy", parameters, "epsilon", epsilon)

    @no_autograph
    def apply_mask(self, parameters: Any, mask: Any) -> tf.Tensor:
        """Parameters with forbidden logits at −inf, so that every other method honours the mask.

        Args:
            parameters: `[..., param_size]`.
            mask: True or 1 where allowed, batched or not. Either one array `[..., param_size]`,
                or tuples and dicts that follow the space, with None where nothing is masked.
                There a MultiBinary takes integers: 0 forces a bit off, 1 on, and 2 leaves it free.
        """
        return masking.apply_mask(self._backend.layout, self._backend.checked(parameters), mask)

    @no_autograph
    def mask_from_gymnasium(self, mask: Any) -> Any:
        """A mask for `apply_mask`, from one that the space's own `sample(mask=…)` takes."""
        return masks.from_gymnasium(self._backend.layout.spec, mask)

    # Actions in other forms.

    @no_autograph
    def pack_actions(self, structure: Any) -> tf.Tensor:
        """The inverse of `unpack_actions`: `[..., *action_spec.shape]`, as TensorFlow ops."""
        spec = self._backend.layout.spec
        flat = packing.pack(spec, structure, self.action_spec.dtype)
        return unflatten(flat, flat, spec.shape)

    @no_autograph
    def unpack_actions(self, actions: Any) -> Any:
        """Actions as tensors of the leaves' shapes and dtypes, nested as the space is.

        A OneOf is `(index, a tuple with each branch's value)`, with 0 in the branches not chosen.

        Args:
            actions: `[..., *action_spec.shape]`.
        """
        spec = self._backend.layout.spec
        return packing.unpack(spec, inputs.flat_actions(tf.convert_to_tensor(actions), spec.shape))

    def to_env(self, actions: Any) -> Any:
        """Actions as NumPy values that the space contains, batched as Gymnasium batches them.

        It clips a float into its Box, and refuses a choice that the space does not have.

        Args:
            actions: `[..., *action_spec.shape]`, as `sample` gives them.
        """
        spec = self._backend.layout.spec
        if type(spec) is specs.Leaf:
            return np.asarray(actions)
        actions = np.asarray(actions)
        env_actions = values.to_env(spec, actions)
        values.check_near(spec, actions.reshape(-1, spec.size), np.inf)
        return env_actions

    def from_env(self, env_actions: Any) -> np.ndarray:
        """The inverse of `to_env`. It never clips, and refuses a value far outside the space.

        Args:
            env_actions: One value of the space, a batch as Gymnasium makes it, or a list of dicts.

        Returns:
            `[..., *action_spec.shape]`.
        """
        spec = self._backend.layout.spec
        if type(spec) is specs.Leaf:
            return np.asarray(env_actions)
        flat = values.flatten(spec, env_actions, self.action_spec.dtype.as_numpy_dtype)
        values.check_near(spec, flat.reshape(-1, spec.size), _BOUNDS_SLACK)
        return flat.reshape(flat.shape[:-1] + spec.shape)

    @property
    def action_spec(self) -> tf.TensorSpec:
        """The shape and dtype of one action, for float32 parameters."""
        return self._backend.action_spec

    def normalize(self, actions: Any) -> tf.Tensor:
        """Actions as a flat vector for a critic: finite bounds to ±1, discrete values one-hot.

        Args:
            actions: `[..., *action_spec.shape]`.

        Returns:
            Floats `[..., width]`, differentiable in continuous actions.
        """
        spec, actions = self._backend.layout.spec, tf.convert_to_tensor(actions)
        flat = inputs.flat_actions(actions, spec.shape)
        return features.features(spec, flat, as_float(actions).dtype, rescale=True)

    @property
    def entropy_offset(self) -> float:
        """What rescaling from ±1 to the bounds adds to the entropy: Σ log((high − low) / 2)."""
        return features.log_half_widths(self._backend.layout.spec)

    # Looking inside.

    @property
    def heads(self) -> Mapping[specs.Path, Head["ParametricDistribution"]]:
        """Each head by its path in the space, in the order of the parameters."""
        return types.MappingProxyType(self._heads)

    def describe(self) -> str:
        """A table of the heads, for people."""
        return heads.describe(self._heads)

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
        given = self._backend.checked(parameters).numpy()
        return diagnostics.diagnose(self._backend.layout.spec, self._heads, given, actions)

    @functools.cached_property
    def _backend(self) -> Backend:
        """The library's constructors set another, by `with_backend`."""
        backend = CustomBackend(self.param_size, self.create_dist)
        backend.distribution = self
        return backend

    @functools.cached_property
    def _heads(self) -> Heads:
        parts, layout = self._backend.parts, self._backend.layout
        if parts:
            return heads.heads_of_joint(parts, layout)
        return {(): Head(self, slice(0, self.param_size), slice(0, layout.spec.size), layout)}

    def _score(
        self, wanted: Wanted, given: Inputs, per_head: bool, active: Active
    ) -> Sequence[Scores]:
        """Each wanted quantity, from a caller's arguments."""
        if not per_head and active is None:
            return self._backend.score(wanted, given)
        given, paths = given._replace(new=self._backend.checked(given.new)), self._heads
        scores = self._backend.score_heads(paths, wanted, given, active, per_head)
        if per_head:
            return [dict(zip(paths, tf.unstack(x, len(paths), -1), strict=True)) for x in scores]
        return scores


def with_backend(backend: Backend) -> ParametricDistribution:
    distribution = ParametricDistribution(backend.param_size, backend.tfp_object)
    distribution._backend, backend.distribution = backend, distribution
    return distribution
