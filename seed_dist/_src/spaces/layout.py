"""Where each part of a space sits in the flat parameters."""

import dataclasses
import functools

import numpy as np

from seed_dist._src.spaces import specs


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """A spec with its parameter count. The parts of a OneOf start with its selector."""

    spec: specs.Spec
    param_size: int
    parts: tuple["Layout", ...] = ()

    def _of_kind(self, kind: type[specs.Leaf]) -> np.ndarray:
        if self.parts:
            return np.concatenate([part._of_kind(kind) for part in self.parts])
        return np.full(self.param_size, type(self.spec) is kind)

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """For each parameter, whether it is a categorical logit."""
        return self._of_kind(specs.Integers)

    def _counts(self) -> list[int]:
        if type(self.spec) is specs.Integers:
            return self.spec.counts.tolist()
        return [count for part in self.parts for count in part._counts()]

    @functools.cached_property
    def choices(self) -> list[np.ndarray]:
        """The columns of the categorical logits: `[elements, count]` for each different count."""
        counts = np.array(self._counts(), int)
        firsts = np.flatnonzero(self.logits)[np.cumsum(counts) - counts]
        return [firsts[counts == n, None] + np.arange(n) for n in np.unique(counts)]

    @functools.cached_property
    def bits(self) -> np.ndarray:
        """For each parameter, whether it is the logit of a MultiBinary's bit."""
        return self._of_kind(specs.Bits)
