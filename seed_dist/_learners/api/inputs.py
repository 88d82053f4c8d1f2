"""Checks what a user gives a trained policy, and makes arrays of it."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from seed_dist._learners.environments import observations, validation
from seed_dist._learners.environments.env_spec import MASK_KEY
from seed_dist._learners.environments.observations import Observation, Observed
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import masks

if TYPE_CHECKING:
    from seed_dist._learners.runs.frozen_policy import FrozenPolicy


class Inputs:
    """Reads the arguments of `act`, or with `is_batch` those of `act_batch` and `predict`.

    Either way its arrays have a batch axis.
    """

    def __init__(self, frozen: "FrozenPolicy", is_batch: bool) -> None:
        self._spec, self._layout = frozen.policy.spec, frozen.policy.action_layout
        self._stack, self._is_batch = frozen.settings.environment.frame_stack, is_batch
        self._memory_size, self._plural = frozen.policy.trunk.memory_size, "s" * is_batch

    def observed(self, observation: Any, mask: Any) -> Observed:
        arrays = self._arrays(observation)
        return Observed(arrays, self._mask(observation, mask, len(arrays[0])))

    def _arrays(self, observation: Any) -> Observation:
        tree, seen = self._spec.tree, self._spec.seen(observation)
        try:
            batch = (
                (len(next(observations.field_values(tree.spec, seen))),) if self._is_batch else ()
            )
            each = zip(tree.arrays(seen, batch), tree.fields, strict=True)
        except (ValueError, TypeError) as error:
            wanted = "act takes one observation of the environment"
            if self._is_batch:
                wanted = "This takes a batch of observations, nested as a VectorEnv gives them"
            hint = f", in a FrameStackObservation of {self._stack}" if self._stack > 1 else ""
            raise RunError(f"{wanted}{hint}. {error}") from None
        arrays: Observation = tuple(
            [np.asarray(x, f.storage).reshape(-1, f.spec.size) for x, f in each]
        )
        if not tree.is_finite(arrays):
            raise RunError(f"The observation is not finite: {observation!r:.1000}.")
        validation.check_choices(tree, arrays)
        return arrays

    def _mask(self, observation: Any, mask: Any, rows: int) -> np.ndarray:
        if mask is None and isinstance(observation, Mapping) and MASK_KEY in observation:
            mask = self._spec.mask_in(observation, batch_axes=int(self._is_batch))
        if mask is None:
            if self._spec.mask_source:
                raise RunError(
                    "This policy was trained with masks, and has not learned to avoid what they "
                    f"forbid. Pass `mask{self._plural}`; one that is all true allows every action."
                )
            return np.empty((rows, 0), bool)
        flat, size = masks.flat_mask(self._layout, mask), self._layout.param_size
        if flat.size != size and flat.shape != (rows, size):
            wanted = f"one mask, or one for each of {rows} rows" if self._is_batch else "one mask"
            raise RunError(f"This takes {wanted}, but got a batch of {list(flat.shape[:-1])}.")
        return np.broadcast_to(flat.reshape(-1, size), (rows, size))

    def state(self, given: Any, rows: int, size: int, others: Collection[int]) -> np.ndarray:
        """`[rows, size]`. Of a state with one of the `others` sizes, only the memory counts."""
        state, name = np.zeros((rows, size), np.float32), f"`state{self._plural}`"
        if given is None:
            return state
        if not any((size, *others)):
            raise RunError(f"This policy has no LSTM, so {name} must be None.")
        batch, given = (rows,) if self._is_batch else (), np.asarray(given)
        if given.shape not in [(*batch, x) for x in (size, *others)]:
            raise RunError(
                f"{name} must be None, or what the same method gave, of shape {(*batch, size)}; "
                f"not {given.shape}."
            )
        kept = size if given.shape[-1] == size else self._memory_size
        state[:, :kept] = given[..., :kept]
        if not np.isfinite(state).all():
            raise RunError(f"{name} is not finite. Pass what act gave, or None to start afresh.")
        return state
