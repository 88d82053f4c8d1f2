"""Finding out why a policy misbehaves. Runs eagerly, in NumPy."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import choice
from seed_dist._src.families.base import LOG_PROB
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.options import std_fns
from seed_dist._src.parametric.backend import backend_of
from seed_dist._src.parametric.heads import Heads, alike
from seed_dist._src.spaces import specs, values
from seed_dist._src.spaces.layout import Layout

_STD_CEILING = 100.0
_STD_FLOOR = 1e-6  # For a std function that states none.
_CONDITION_LIMIT = 1e4

_ADVICE = {
    "nan_parameters": "a parameter is NaN. Look upstream: at the observations, the rewards and "
    "the last gradient step. A lower learning rate or gradient clipping often ends it.",
    "infinite_parameters": "a parameter is infinite, and is no masked logit. The network has "
    "overflowed: normalise its inputs, and run its last layer in float32.",
    "idle": "every logit of an element is -inf, so its first choice is taken and adds nothing to "
    "the loss. Unless this step is padding, make the mask allow at least one choice.",
    "action_outside_space": "the action is not in the space. Store actions as sampled, in the "
    "environment's units, or convert them with from_env.",
    "one_hot_actions": "the actions look one-hot, and each 0 and 1 would be scored as a choice of "
    "its own. Pass the index of the choice, such as argmax(actions, -1).",
    "masked_action": "the action is one that the mask forbids, so its log_prob is -inf. Store "
    "each step's own mask, and apply it both when sampling and when learning.",
    "std_collapsed": "a std is at its floor, so exploration has stopped and log-probs are steep. "
    "Raise the entropy cost or action_min_gaussian_std.",
    "std_exploded": f"a std is above {_STD_CEILING:g}. Lower the entropy cost or learning rate, "
    "or set action_max_gaussian_std.",
    "saturated": "most actions land on a bound, where little gradient is left. Start the last "
    "layer near zero, raise the entropy cost, or try the Censored or beta family.",
    "ill_conditioned": f"the Cholesky factor's condition number is above {_CONDITION_LIMIT:g}, "
    "so log_prob is unreliable. Raise action_min_gaussian_std, or use a diagonal family.",
}


@dataclasses.dataclass(frozen=True)
class Finding:
    """One cause in one head.

    Attributes:
        head: The head's path in the space.
        cause: One of the strings listed in docs/debugging.md.
        index: The first batch position affected.
        count: How many batch positions are affected.
    """

    head: specs.Path
    cause: str
    index: tuple[int, ...]
    count: int

    def __str__(self) -> str:
        return (
            f"Head {self.head}, {self.cause} in {self.count} row(s), first at {self.index}: "
            f"{_ADVICE[self.cause]}"
        )


def diagnose(spec: specs.Spec, heads: Heads, parameters: np.ndarray, actions: Any) -> list[Finding]:
    """The findings for parameters `[..., param_size]`, and actions of the space or None."""
    batch, width, flat = parameters.shape[:-1], parameters.shape[-1], None
    if actions is not None and _are_one_hot(spec, batch, np.asarray(actions)):
        first = (0,) * (np.ndim(actions) - 1)
        one_hot = Finding((), "one_hot_actions", first, np.size(actions) // width)
        return [one_hot, *diagnose(spec, heads, parameters, None)]
    if actions is not None and type(spec) is not specs.Leaf:
        actions = np.asarray(actions)
        batch = np.broadcast_shapes(batch, values.batch_shape(actions.shape, spec.shape, "Actions"))
        flat = np.broadcast_to(actions, batch + spec.shape).reshape(-1, spec.size)
    rows = np.broadcast_to(parameters, (*batch, width)).reshape(-1, width)
    nan_rows = np.isnan(rows).any(-1)
    found: dict[specs.Path, list[Finding]] = {}
    for group in alike(heads):  # Equal heads are stacked along the rows.
        backend = backend_of(next(iter(group.values())).distribution)
        stacked = np.concatenate([rows[:, x.param_slice] for x in group.values()])
        taken = (
            None if flat is None else np.vstack([flat[:, x.action_slice] for x in group.values()])
        )
        causes = _causes(backend.layout, backend.dispatcher, stacked, taken)
        with choice.uncompiled():  # Compiling for each kind of head would take longer.
            by_head = {cause: x.reshape(len(group), len(rows)) for cause, x in causes}
        for i, path in enumerate(group):
            head_causes = ((cause, x[i]) for cause, x in by_head.items())
            found[path] = list(_findings(path, head_causes, nan_rows, batch))
    return [finding for path in heads for finding in found[path]]


def _are_one_hot(spec: specs.Spec, batch: tuple[int, ...], actions: np.ndarray) -> bool:
    """For a lone Discrete, whose actions would broadcast against the batch."""
    if type(spec) is not specs.Integers or spec.shape:
        return False
    has_axis = actions.shape[-1:] == tuple(spec.counts) and actions.ndim > len(batch)
    return bool(has_axis and np.isin(actions, (0, 1)).all() and (actions.sum(-1) == 1).all())


def _findings(
    path: specs.Path, causes: Iterator[tuple[str, np.ndarray]], skip: np.ndarray, batch: tuple
) -> Iterator[Finding]:
    """A finding for each cause that holds in some row. Rows in `skip` have NaN parameters."""
    for cause, rows in causes:
        at = np.flatnonzero(rows if cause == "nan_parameters" else rows & ~skip)
        if len(at):
            yield Finding(path, cause, tuple(map(int, np.unravel_index(at[0], batch))), len(at))


def _causes(
    layout: Layout,
    dispatcher: Dispatcher | None,
    parameters: np.ndarray,
    actions: np.ndarray | None,
) -> Iterator[tuple[str, np.ndarray]]:
    """For one head, each cause with the rows that have it. A user's head has no `dispatcher`."""
    yield "nan_parameters", np.isnan(parameters).any(-1)
    masked = layout.bits | (layout.logits & (parameters < 0))
    infinite = (np.isinf(parameters) & ~masked).any(-1)
    yield "infinite_parameters", infinite
    if dispatcher is None:
        return

    statistics = {name: x.numpy() for name, x in dispatcher.apply("statistics", parameters).items()}
    if "idle" in statistics:
        yield "idle", statistics["idle"].any(-1)
    if actions is not None:
        outside = values.outside(layout.spec, actions)
        yield "action_outside_space", outside
        if dispatcher.family.any_discrete:
            shaped = actions.reshape(-1, *dispatcher.event_shape)
            (log_prob,) = dispatcher.evaluate(LOG_PROB, parameters, actions=shaped)
            yield "masked_action", np.isneginf(log_prob) & ~outside & ~infinite

    prepared = dispatcher.prepare(parameters)
    collapsed = np.zeros(len(parameters), bool)
    for columns, std_fn in dispatcher.family.std_columns():
        std, floor = prepared.numpy()[:, columns], _STD_FLOOR
        if isinstance(std_fn, std_fns.BuiltInStd):
            # Within a tenth of the floor, unless the std starts that close to it.
            room = float(std_fn(0.0)) - std_fn.min_std
            std = std_fn(std).numpy()
            floor = max(floor, std_fn.min_std + 0.1 * min(std_fn.min_std, 0.1 * room))
        collapsed |= (std <= floor).any(-1)
    yield "std_collapsed", collapsed & ~infinite
    if "std" in statistics:
        yield "std_exploded", (statistics["std"] > _STD_CEILING).any(-1) & ~infinite
    if "saturation" in statistics:
        yield "saturated", (statistics["saturation"].mean(-1) > 0.5) & ~infinite
    factors = dispatcher.family.factors(prepared)
    if factors:
        yield "ill_conditioned", np.any([_ill_conditioned(f) for f in factors], 0) & ~infinite


def _ill_conditioned(factor: tf.Tensor) -> np.ndarray:
    return np.linalg.cond(np.nan_to_num(factor.numpy()).astype(np.float64)) > _CONDITION_LIMIT
