"""From the masks that environments give to flat ones, `[..., param_size]`."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optree

from seed_dist._learners.environments import wrappers
from seed_dist._learners.environments.env_spec import MASK_KEY
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import Layout, masks

_METHOD = "action_masks"


def method_of(env: Any) -> Callable[[], Any] | None:
    """`action_masks`, as sb3-contrib finds it: that of the outermost layer which has one.

    Of a vector that holds single environments, it may be theirs. It then gives a list.
    """
    layers = list(wrappers.layers(env))
    if method := next(filter(callable, (getattr(x, _METHOD, None) for x in layers)), None):
        return method
    holds_singles = wrappers.is_a(
        layers[-1],
        "gymnasium.vector.sync_vector_env.SyncVectorEnv",
        "gymnasium.vector.async_vector_env.AsyncVectorEnv",
    )
    if holds_singles and all(layers[-1].call("has_wrapper_attr", _METHOD)):
        return lambda: list(layers[-1].call(_METHOD))
    return None


class MaskReader:
    """Reads the masks of an environment or a vector.

    Args:
        layout: Of the actions.
        source: As `EnvSpec.mask_source`.
        env: Whose masks they are.
    """

    def __init__(self, layout: Layout, source: str | None, env: Any) -> None:
        self._layout, self.source = layout, source
        self._method = method_of(env) if source == "method" else None
        self._name = f"{_METHOD}()" if self._method else f"{source}[{MASK_KEY!r}]"

    def check_info(self, info: Mapping[str, Any]) -> None:
        if MASK_KEY in info and self.source in (None, "method"):
            raise RunError(f"step gives info[{MASK_KEY!r}], so reset must give it too.")

    def _holder(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        """A dict with the mask under its key, and any flags for which rows of a vector have it."""
        if self._method:
            return {MASK_KEY: self._method()}
        if self.source == "observation":
            return {MASK_KEY: observation[MASK_KEY]}
        return {key: info[key] for key in (MASK_KEY, f"_{MASK_KEY}") if key in info}

    def _flat(self, mask: Any) -> np.ndarray:
        try:
            return masks.flat_mask(self._layout, self._raveled(mask) if self._method else mask)
        except ValueError as error:
            raise RunError(
                f"The environment's {self._name} is not a mask for it. {error}"
            ) from None

    def _raveled(self, mask: Any) -> Any:
        """sb3-contrib takes a mask of any shape, and has two entries for each bit."""
        with contextlib.suppress(ValueError):  # A ragged one follows the space.
            flat = np.ravel(mask)
            if flat.dtype.kind in "biuf" and (flat == 1).all() and not self._layout.logits.any():
                return None
            if flat.size == self._layout.param_size and flat.dtype != object:
                return flat
        return mask

    def of_one(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray:
        """`[param_size]`, for what a single environment has just given."""
        return self._flat(self._holder(observation, info).get(MASK_KEY))

    def of_rows(
        self, observation: Any, info: Mapping[str, Any], rows: np.ndarray, width: int
    ) -> np.ndarray:
        """`[len(rows), param_size]`, for what a vector of `width` environments has just given."""
        holder: Any = self._holder(observation, info)
        leaves: list[Any] = optree.tree_leaves(holder, lambda x: isinstance(x, list))
        if wrong := [x for x in leaves if not hasattr(x, "__len__") or len(x) != width]:
            raise RunError(
                f"The environment's {self._name} must have a row for each of its {width} "
                f"environments, but has the shape {list(np.shape(wrong[0]))}."
            )
        shape = len(rows), self._layout.param_size
        is_dense = all(isinstance(x, np.ndarray) and x.dtype != object for x in leaves)
        if leaves and is_dense and _all_present(holder, rows):
            with contextlib.suppress(ValueError):  # A single row gives the cause.
                taken = optree.tree_map(lambda x: x[rows], holder[MASK_KEY])
                if (flat := masks.flat_mask(self._layout, taken)).shape == shape:
                    return flat
        return np.reshape([self._flat(_row(holder, i).get(MASK_KEY)) for i in rows], shape)

    def or_everything(self, read: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """An episode's last observation need not have a mask. Then it allows everything."""
        try:
            return read(*arguments)
        except Exception:
            return np.ones(self._layout.param_size, bool)


def _is_flag(key: Any, batch: Mapping[Any, Any]) -> bool:
    """Beside each key of a vector's info, Gymnasium adds one that says which rows have it."""
    return isinstance(key, str) and key.startswith("_") and key[1:] in batch


def _all_present(batch: Any, rows: np.ndarray) -> bool:
    return not isinstance(batch, Mapping) or all(
        x[rows].all() if _is_flag(key, batch) else _all_present(x, rows) for key, x in batch.items()
    )


def _row(batch: Any, index: int) -> Any:
    """What one environment of a vector gave."""
    if isinstance(batch, tuple):
        return tuple(_row(part, index) for part in batch)
    if not isinstance(batch, Mapping):
        return None if batch is None else batch[index]
    absent = {key[1:] for key in batch if _is_flag(key, batch) and not batch[key][index]}
    return {k: _row(x, index) for k, x in batch.items() if not (_is_flag(k, batch) or k in absent)}
