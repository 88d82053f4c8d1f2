"""Each head's entropy, std and share of saturated actions."""

import collections
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.compiling import own_function
from seed_dist._src.families.base import ENTROPY
from seed_dist._src.kernels.entry import Kernels
from seed_dist._src.numerics.arrays import take
from seed_dist._src.parametric.base import ParametricDistribution
from seed_dist._src.spaces import specs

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
        heads, self._compiled = distribution.heads, own_function(self._measure)
        self._names = head_names(heads)
        self._alike: dict[Kernels, dict[specs.Path, np.ndarray]] = {}
        for path, head in heads.items():
            assert head.distribution._kernels is not None
            columns = np.arange(head.param_slice.start, head.param_slice.stop)
            self._alike.setdefault(head.distribution._kernels, {})[path] = columns

    def _measure(self, parameters: tf.Tensor) -> list[dict[str, tf.Tensor]]:
        """For each kind of head, each figure `[heads]`."""
        results = []
        for kernels, columns in self._alike.items():
            own = take(parameters, np.concatenate(list(columns.values())))
            own = tf.reshape(own, [-1, len(columns), kernels.family.param_size])
            figures = {"entropy": kernels.evaluate(ENTROPY, own)[0][..., None]}
            figures.update(kernels.apply("statistics", own))
            figures.pop("idle", None)
            results.append({kind: tf.reduce_mean(x, [0, 2]) for kind, x in figures.items()})
        return results

    def __call__(self, parameters: np.ndarray) -> dict[str, float]:
        rows = parameters.reshape(-1, parameters.shape[-1])
        rows = rows[:: 1 + rows.size // _MAX_VALUES]
        return {
            f"{kind}/{self._names[path]}": value
            for paths, figures in zip(self._alike.values(), self._compiled(rows), strict=True)
            for kind, values in figures.items()
            for path, value in zip(paths, values.numpy().tolist(), strict=True)
        }
