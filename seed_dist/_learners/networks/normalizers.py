"""Running statistics that take the unit and the offset out of observations and rewards.

No constant here has a unit, so a change of unit changes no result.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# No value counts as more than this many times the spread of those before it. So what is far out,
# and rarer than once in 50² steps, stays an outlier. Anything more frequent widens the spread
# until it fits.
OUTLIER = 50.0
# The most that a typical reward is scaled to, where rewards are sparse or hardly vary.
_LARGEST_TYPICAL_REWARD = 10.0


class RunningMoments(NamedTuple):
    """A mean and variance, merged batch by batch (Chan et al. 1979). Immutable."""

    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "RunningMoments":
        return cls(np.zeros(()), np.zeros(shape), np.ones(shape))

    @classmethod
    @np.errstate(all="ignore")  # The guard reports what is not finite.
    def of(cls, rows: np.ndarray) -> "RunningMoments":
        """Over the first axis."""
        if not len(rows):
            return cls.empty(rows.shape[1:])
        rows = np.asarray(rows, np.float64)
        return cls(*map(np.asarray, (float(len(rows)), rows.mean(0), rows.var(0))))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], name: str) -> "RunningMoments":
        return cls(*(arrays[f"{name}.{field}"].astype(float) for field in cls._fields))

    def to_arrays(self, name: str) -> dict[str, np.ndarray]:
        """As a checkpoint holds the moments of this name."""
        return {f"{name}.{field}": x for field, x in self._asdict().items()}

    @np.errstate(all="ignore")
    def merged(self, other: "RunningMoments") -> "RunningMoments":
        if not other.weight:
            return self
        total = self.weight + other.weight
        new, gap = other.weight / total, other.mean - self.mean
        variance = (1 - new) * (self.variance + new * gap**2) + new * other.variance
        return RunningMoments(*map(np.asarray, (total, self.mean + new * gap, variance)))

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance)

    def without_outliers(self, rows: np.ndarray) -> np.ndarray:
        """New `[rows, size]`, clipped to within reach of the values so far."""
        if self.weight:
            centre, spread = self.mean, self.std
        else:
            centre, spread = np.median(rows.astype(np.float64), 0), np.zeros(self.mean.shape)
        if (constant := spread == 0).any():
            spread[constant] = _typical(rows[:, constant] - centre[constant])
        return np.clip(rows, centre - OUTLIER * spread, centre + OUTLIER * spread)


def _typical(deviations: np.ndarray) -> np.ndarray:
    """For each column of `[rows, size]`, the median size of the entries that are not 0; or 0."""
    if not deviations.any():
        return np.zeros(deviations.shape[1])
    counts = np.count_nonzero(deviations, 0)
    lower_middle = len(deviations) - 1 - counts // 2
    return np.sort(np.abs(deviations), 0)[lower_middle, np.arange(len(counts))]


def reciprocal(spread: np.ndarray) -> np.ndarray:
    """1 / spread; and 0 where that is 0, so that what has never varied is ignored."""
    return np.divide(1, spread, out=np.zeros(np.shape(spread)), where=spread > 0)


class Normalizers(NamedTuple):
    """The statistics of a run, or of one batch. Those that are not in use stay empty.

    Attributes:
        observations: Of the columns of `Encoder.measured`.
        returns: Of each episode's running discounted sum of rewards.
        reward_sizes: Of the absolute values of the rewards that are not 0.
    """

    observations: RunningMoments
    returns: RunningMoments
    reward_sizes: RunningMoments

    @classmethod
    def empty(cls, columns: int) -> "Normalizers":
        return cls(RunningMoments.empty((columns,)), RunningMoments.empty(), RunningMoments.empty())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Normalizers":
        return cls(*(RunningMoments.from_arrays(arrays, name) for name in cls._fields))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """As a checkpoint holds them."""
        each = (moments.to_arrays(name) for name, moments in self._asdict().items())
        return {name: x for arrays in each for name, x in arrays.items()}

    def merged(self, other: "Normalizers") -> "Normalizers":
        return Normalizers(*map(RunningMoments.merged, self, other))

    @property
    def _typical_reward(self) -> float:
        """The root mean square of those that are not 0."""
        sizes = self.reward_sizes
        return float(np.hypot(sizes.mean, sizes.std)) if sizes.weight else 0.0

    def clipped_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Without outliers, and in the environment's unit."""
        limit = OUTLIER * (self._typical_reward or _typical(rewards.reshape(-1, 1))[0])
        return np.clip(rewards, -limit, limit)

    @property
    def reward_unit(self) -> np.ndarray:
        """What rewards are divided by: as a rule, the std of the discounted return."""
        return np.maximum(self.returns.std, self._typical_reward / _LARGEST_TYPICAL_REWARD)

    def scaled_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Without outliers, and in the `reward_unit`."""
        return self.clipped_rewards(rewards) * reciprocal(self.reward_unit)
