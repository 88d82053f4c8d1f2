"""The results of `evaluate_actions`, and a log-ratio from a stored log-prob."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.per_head import Active, Scores, Split, switches
from seed_dist._src.spaces import specs


class Evaluation(NamedTuple):
    """What `evaluate_actions` gives. A field is None without the argument that it needs."""

    log_prob: Scores
    entropy: Scores
    log_ratio: Scores = None
    kl: Scores = None

    @property
    def reference_kl(self) -> Scores:
        """None. It is no field, so that a call with no `reference` unpacks into four."""


class EvaluationWithReference(NamedTuple):
    """The same names. It passes for an `Evaluation`, so that callers need handle no union."""

    log_prob: Scores
    entropy: Scores
    log_ratio: Scores
    kl: Scores
    reference_kl: Scores


def log_ratio(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    """The difference of two log-probs; 0 for an action that both policies forbid."""
    return arrays.zero_unless(~(tf.math.is_inf(new) & (new == old)), new - old)


def ratio_to_stored(
    log_prob: Scores, stored: Any, paths: list[specs.Path], active: Active, split: Split
) -> Scores:
    """`log_prob` less `old_log_prob`, which has the same form. It is 0 where no head is active."""
    if split is Split.NONE:
        if isinstance(stored, Mapping):
            raise ValueError("old_log_prob is a dict, which needs per_head or per_element.")
        on = switches(paths, active, log_prob[..., None])
        on = None if on is None else tf.reduce_any(on, -1, keepdims=True)
        return _ratio(log_prob, stored, on, split, "old_log_prob")
    if not isinstance(stored, Mapping) or set(stored) != set(paths):
        given = list(stored) if isinstance(stored, Mapping) else type(stored).__name__
        raise ValueError(
            f"With per_head or per_element, old_log_prob must be a dict with the keys {paths}, as "
            f"log_prob gives it, but got {given}."
        )
    first = log_prob[paths[0]]
    on = switches(paths, active, first if split is Split.ELEMENTS else first[..., None])
    each_on = [None] * len(paths) if on is None else tf.split(on, len(paths), -1)
    return {
        path: _ratio(log_prob[path], stored[path], is_on, split, f"old_log_prob[{path!r}]")
        for path, is_on in zip(paths, each_on, strict=True)
    }


def _ratio(new: tf.Tensor, old: Any, on: tf.Tensor | None, split: Split, what: str) -> tf.Tensor:
    """`on` is `[..., 1]`."""
    old = arrays.as_dtype(old, new.dtype)
    if split is Split.ELEMENTS:
        old = inputs.check_last_axes(old, (new.shape[-1],) if new.shape.rank else (), what)
    else:
        new, old = new[..., None], inputs.refuse_column(new[..., None], old, what)[..., None]
    ratio = log_ratio(*arrays.broadcast_rows([new, old]))
    ratio = ratio if on is None else arrays.zero_unless(on, ratio)
    return ratio if split is Split.ELEMENTS else ratio[..., 0]
