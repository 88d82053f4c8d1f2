"""`ParametricDistribution`: from a network's flat output to a distribution over actions."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
from seed_dist._src.numerics.arrays import as_dtype, as_float, unflatten
from seed_dist._src.parametric import (
    autoregressive,
    controls,
    diagnostics,
    distinct,
    features,
    heads,
    inspecting,
    masking,
    packing,
    scoring,
)
from seed_dist._src.parametric.autoregressive import Order, ParametersFn
from seed_dist._src.parametric.backend import CROSS_ENTROPY, Backend, Relaxation, by_public_methods
from seed_dist._src.parametric.custom import CustomBackend
from seed_dist._src.parametric.heads import Head, Heads
from seed_dist._src.parametric.per_head import Active, Scores, Split, split_for
from seed_dist._src.spaces import masks, specs, values

_BOUNDS_SLACK = 0.01  # Of its width, by which a recorded action may lie outside a Box.


class ParametricDistribution:
    """Maps a network's flat output `[..., param_size]` to a TFP distribution over actions.

    Get one from `get_parametric_distribution_for_action_space` or another constructor, and its
    methods run the library's kernels. Or pass your own `create_dist`, which runs as plain TFP.

    `...` is the batch shape, which broadcasts between arguments. Log-probs, entropies and KLs have
    that shape: one number for each whole action. Their methods also take these:

    - `per_head`: If true, the result is a dict from each path of `heads` to that head's share.
    - `per_element`: The same, with each share as `[..., elements]`. A head whose elements are not
      independent has one.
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
            seed: Two integers, for the same noise each time; None, an int or a generator of
                Keras or TensorFlow, for fresh noise.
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
            seed, sample_shape: As for `sample`.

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

    @no_autograph
    def sample_distinct(self, parameters: Any, k: int, seed: Any = None) -> tf.Tensor:
        """Draws without replacement from one categorical choice.

        Args:
            parameters: `[..., param_size]`.
            k: How many to draw. Where fewer choices are allowed, the last repeats.
            seed: As for `sample`.

        Returns:
            `[k, ..., *action_spec.shape]`, in the order drawn.
        """
        return distinct.sample(self._backend, self._backend.checked(parameters), k, seed)

    @no_autograph
    def sample_uniform(self, shape: Any, seed: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws evenly from a bounded space. A OneOf's branches are equally likely.

        Args:
            shape: The batch shape.
            seed: As for `sample`.

        Returns:
            Actions `[*shape, *action_spec.shape]`, and their log-density `[*shape]`.
        """
        actions, log_density = self._backend.sample_uniform(shape, seed)
        return actions, log_density

    def relaxed_sample(
        self,
        parameters: Any,
        temperature: Any = 1.0,
        seed: Any = None,
        *,
        straight_through: bool = True,
        estimator: str = "gumbel",
    ) -> tf.Tensor:
        """A sample in the layout of `normalize`, through which discrete heads get gradients too.

        Args:
            parameters: `[..., param_size]`.
            temperature: Of the softmax, at least 0. A number, or one for each row.
            seed: As for `sample`. With two integers, this relaxes the action that `sample` draws.
            straight_through: Whether the value is `normalize` of that action, with its choices
                exactly one-hot. Otherwise it is the softmax that the gradient comes from.
            estimator: That softmax is of the logits with Gumbel noise for 'gumbel', and of the
                logits alone for 'probs', as in Dreamer.

        Returns:
            `[..., width]`, with 0 for each forbidden choice.
        """
        if estimator not in ("gumbel", "probs"):
            raise ValueError(f"estimator must be 'gumbel' or 'probs', but got {estimator!r}.")
        parameters = self._backend.checked(parameters)
        temperature = controls.checked(parameters, "temperature", temperature)
        parameters, column = controls.paired(parameters, "temperature", temperature)
        how = Relaxation(straight_through, has_noise=estimator == "gumbel")
        return self._backend.relaxed_sample(parameters, column, seeds.stateless_key(seed), how)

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
        self,
        parameters: Any,
        actions: Any,
        *,
        per_head: bool = False,
        active: Active = None,
        per_element: bool = False,
    ) -> Scores:
        """The log-probability or log-density of actions, in the environment's units.

        Args:
            parameters: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.

        Returns:
            `[...]`; −inf for a discrete action that is masked or no choice.
        """
        return self._score(
            LOG_PROB, Inputs(parameters, None, actions), active, split_for(per_head, per_element)
        )[0]

    @no_autograph
    def log_ratio(
        self,
        parameters_new: Any,
        parameters_old: Any,
        actions: Any,
        *,
        per_head: bool = False,
        active: Active = None,
        per_element: bool = False,
    ) -> Scores:
        """log π_new − log π_old. Built-in heads keep it accurate in a million dimensions.

        Args:
            parameters_new, parameters_old: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.

        Returns:
            `[...]`; 0 for an action that both policies forbid.
        """
        given = Inputs(parameters_new, parameters_old, actions)
        return self._score(LOG_RATIO, given, active, split_for(per_head, per_element))[0]

    @no_autograph
    def entropy(
        self,
        parameters: Any,
        *,
        per_head: bool = False,
        active: Active = None,
        per_element: bool = False,
    ) -> Scores:
        """The entropy `[...]` of parameters `[..., param_size]`, in the environment's units."""
        return self._score(ENTROPY, Inputs(parameters), active, split_for(per_head, per_element))[0]

    @no_autograph
    def kl_divergence(
        self,
        parameters_a: Any,
        parameters_b: Any,
        *,
        per_head: bool = False,
        active: Active = None,
        per_element: bool = False,
    ) -> Scores:
        """KL(a ‖ b), `[...]`, from two sets of parameters `[..., param_size]`."""
        return self._score(
            KL, Inputs(parameters_b, parameters_a), active, split_for(per_head, per_element)
        )[0]

    @no_autograph
    def cross_entropy(
        self,
        parameters: Any,
        probs: Any,
        *,
        per_head: bool = False,
        active: Active = None,
        per_element: bool = False,
    ) -> Scores:
        """−Σ target × log-probability over the choices of every element, for categorical heads.

        Args:
            parameters: `[..., param_size]`.
            probs: `[..., param_size]`, the target of each choice. They need not add up to 1.

        Returns:
            `[...]`. A forbidden choice adds 0 if its target is 0, and otherwise makes it +inf.
        """
        self._backend.check_categorical("cross_entropy")
        parameters = as_float(parameters)
        probs = as_dtype(probs, parameters.dtype)
        given = Inputs(parameters, inputs.check_last_axes(probs, (self.param_size,), "probs"))
        return self._score(CROSS_ENTROPY, given, active, split_for(per_head, per_element))[0]

    @no_autograph
    def evaluate_actions(
        self,
        parameters: Any,
        actions: Any,
        old_parameters: Any = None,
        *,
        active: Active = None,
        per_head: bool = False,
        per_element: bool = False,
        old_log_prob: Any = None,
        reference: Any = None,
    ) -> scoring.Evaluation:
        """All that a learner needs of a batch. Built-in heads compute the first four in one pass.

        Args:
            parameters: `[..., param_size]`.
            actions: `[..., *action_spec.shape]`.
            old_parameters: `[..., param_size]`, of the policy that acted.
            old_log_prob: In their place, its `log_prob`, with the same `active` and split.
            reference: `[..., param_size]`, of a policy to stay near.

        Returns:
            `log_prob`, `entropy`, `log_ratio` and `kl`, which is KL(old ‖ new), with the values and
            gradients of those methods. `log_ratio` is None without either old argument, and `kl`
            without `old_parameters`. `reference` adds a fifth: `reference_kl`, KL(new ‖ reference).
        """
        if old_parameters is not None and old_log_prob is not None:
            raise ValueError("Give old_parameters or old_log_prob, and not both.")
        wanted = LOG_PROB + ENTROPY if old_parameters is None else QUANTITIES
        given, split = Inputs(parameters, old_parameters, actions), split_for(per_head, per_element)
        scores = scoring.Evaluation(*self._score_several(wanted, given, active, split))
        if old_log_prob is not None:
            paths = list(self._heads)
            ratio = scoring.ratio_to_stored(scores.log_prob, old_log_prob, paths, active, split)
            scores = scores._replace(log_ratio=ratio)
        if reference is None:
            return scores
        reference = inputs.check_last_axes(as_float(reference), (self.param_size,), "reference")
        (kl,) = self._score_several(KL, Inputs(reference, parameters), active, split)
        return scoring.EvaluationWithReference(*scores, kl)  # type: ignore[return-value]

    def head_parameters(self, parameters: Any) -> dict[specs.Path, dict[str, tf.Tensor]]:
        """For each path of `heads`, the differentiable tensors that define that head.

        Args:
            parameters: `[..., param_size]`.

        Returns:
            By family: `logits`, which are normalised, and `probs`, in the head's flat layout; `loc`
            and `std`, `alpha` and `beta`, or `concentration`, `[..., elements]`; `scale_tril`;
            `weights`. Those of a mixture have an axis of components after the batch.
        """
        pieces = heads.split(self._heads, self._backend.checked(parameters))
        each = zip(self._heads.items(), pieces, strict=True)
        return {path: head.distribution._backend.named_parameters(x) for (path, head), x in each}

    @no_autograph
    def parameters_from(self, head_parameters: Mapping[specs.Path, Mapping[str, Any]]) -> tf.Tensor:
        """The inverse of `head_parameters`, with gradients. The tensors' batch shapes broadcast.

        A discrete head takes its `logits`, or with none its `probs`. A std outside its floor and
        its cap counts as the nearer of them.

        Returns:
            `[..., param_size]`.
        """
        given = list(head_parameters) if isinstance(head_parameters, Mapping) else head_parameters
        if not isinstance(head_parameters, Mapping) or set(given) != set(self._heads):
            raise ValueError(f"Expected a dict with the keys {list(self._heads)}, but got {given}.")
        return heads.joined(
            head.distribution._backend.from_named(path, head_parameters[path])
            for path, head in self._heads.items()
        )

    def expectation(self, parameters: Any, values: Any) -> tf.Tensor:
        """Σ probability × value over the choices of every element, for categorical heads only.

        A forbidden choice adds 0 to it and to its gradients, whatever its value.

        Args:
            parameters, values: `[..., param_size]`.

        Returns:
            `[...]`.
        """
        self._backend.check_categorical("expectation")
        probs = self._backend.choices(self._backend.checked(parameters))["probs"]
        return inspecting.expectation(probs, values, self.param_size)

    # From parameters to parameters, `[..., param_size]`. A control's second argument is a number or
    # a tensor, with one value or one for each row.

    @no_autograph
    def temper(self, parameters: Any, temperature: Any) -> tf.Tensor:
        """Parameters of a sharper policy, below a temperature of 1, or of a broader one above.

        Logits are divided by it, and so are concentrations less 1. A std is multiplied by
        its square root, as far as the std's floor and cap allow. At 0 a row is greedy.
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
    def mix_uniform(self, parameters: Any, share: Any) -> tf.Tensor:
        """Parameters that spread `share` of each discrete element's probability over all it allows.

        Unlike `epsilon_greedy`, it passes a gradient to the logits.
        """
        return self._backend.control("mix_uniform", parameters, "share", share)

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

    @no_autograph
    def denormalize(self, features: Any) -> tf.Tensor:
        """The inverse of `normalize`. It takes each largest choice, rounds bits, and clips at ±1.

        Args:
            features: `[..., width]`.

        Returns:
            Actions `[..., *action_spec.shape]`, differentiable in the continuous features.
        """
        width = specs.feature_size(self._backend.layout.spec)
        features = inputs.check_last_axes(as_float(features), (width,), "features")
        return self._backend.denormalize(features)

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
        self, wanted: Wanted, given: Inputs, active: Active, split: Split
    ) -> Sequence[Scores]:
        """Each wanted quantity, from a caller's arguments."""
        if active is None and not split:
            return self._backend.score(wanted, given)
        given = given._replace(new=self._backend.checked(given.new))
        return self._backend.score_heads(self._heads, wanted, given, active, split)

    def _score_several(
        self, wanted: Wanted, given: Inputs, active: Active, split: Split
    ) -> Sequence[Scores]:
        """`_score` in one pass if it can be, and else one quantity at a time."""
        if len(wanted) > 1 and (tensors := self._backend.for_one_pass(given)):
            return self._score(wanted, tensors, active, split)
        if active is None and not split:
            return by_public_methods(self, wanted, given)
        return [self._score((x,), given.needed_for((x,)), active, split)[0] for x in wanted]


def with_backend(backend: Backend) -> ParametricDistribution:
    distribution = ParametricDistribution(backend.param_size, backend.tfp_object)
    distribution._backend, backend.distribution = backend, distribution
    return distribution
