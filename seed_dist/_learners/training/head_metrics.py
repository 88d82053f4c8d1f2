"""Each head's entropy, std and share of saturated actions."""

import collections
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from seed_dist._src.for_learners import specs, tensors
from seed_dist.parametric_distribution import ParametricDistribution

_MAX_VALUES = 2**20  # Parameters read from a batch.


def head_names(paths: Iterable[specs.Path]) -> dict[specs.Path, str]:
    """A different name for each path: its keys with slashes between, or else the path in full."""
    names = {path: "/".join(map(str, path)) if path else "action" for path in paths}
    while True:
        counts = collections.Counter(names.values())
        shared = {p: repr(p) for p, name in names.items() if counts[name] > 1 and name != repr(p)}
        if not shared:
            return names
        names |= shared


class HeadMetrics:
    """Keys are `entropy/HEAD` and so on. Heads that are alike are measured together."""

    def __init__(self, distribution: ParametricDistribution) -> None:
        heads = distribution.heads
        self._compiled = tensors.called_directly(tensors.own_function(self._measure))
        self._names = head_names(heads)
        self._groups = tensors.alike(heads)

    def _measure(self, parameters: tf.Tensor) -> list[dict[str, tf.Tensor]]:
        """For each group of heads, the mean of each statistic, `[heads]`."""
        results, columns = [], np.arange(parameters.shape[-1])
        for group in self._groups:
            heads = list(group.values())
            at = np.stack([columns[head.param_slice] for head in heads])
            stacked = tf.reshape(tensors.take(parameters, at.ravel()), [-1, *at.shape])
            statistics = tensors.head_statistics(heads[0].distribution, stacked)
            results.append({kind: tf.reduce_mean(x, [0, 2]) for kind, x in statistics.items()})
        return results

    def __call__(self, parameters: np.ndarray) -> dict[str, float]:
        rows = parameters.reshape(-1, parameters.shape[-1])
        rows = tensors.tensor_view(rows[:: 1 + rows.size // _MAX_VALUES])
        return {
            f"{kind}/{self._names[path]}": value
            for paths, statistics in zip(self._groups, self._compiled(rows), strict=True)
            for kind, values in statistics.items()
            for path, value in zip(paths, values.numpy().tolist(), strict=True)
        }
