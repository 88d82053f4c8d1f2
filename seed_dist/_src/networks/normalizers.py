"""Running statistics of observations and returns."""

from typing import NamedTuple

import numpy as np

_REWARD_LIMIT = 10.0  # In standard deviations of the return.


class RunningMoments(NamedTuple):
    """A mean and variance, merged batch by batch (Chan et al. 1979). Immutable."""

    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "RunningMoments":
        return cls(np.zeros(()), np.zeros(shape), np.ones(shape))

    @classmethod
    def of(cls, rows: np.ndarray) -> "RunningMoments":
        """Over the first axis."""
        if not len(rows):
            return cls.empty(rows.shape[1:])
        rows = rows.astype(np.float64)
        return cls(*map(np.asarray, (float(len(rows)), rows.mean(0), rows.var(0))))

    def merged(self, other: "RunningMoments") -> "RunningMoments":
        if not other.weight:
            return self
        total = self.weight + other.weight
        new, gap = other.weight / total, other.mean - self.mean
        variance = (1 - new) * (self.variance + new * gap**2) + new * other.variance
        return RunningMoments(*map(np.asarray, (total, self.mean + new * gap, variance)))

    @property
    def inverse_std(self) -> np.ndarray:
        return 1 / np.sqrt(self.variance + 1e-8)


def scale_rewards(returns: RunningMoments | None, rewards: np.ndarray) -> np.ndarray:
    """float32 rewards over the std of the discounted returns, clipped; as they are without it."""
    if returns is not None:
        rewards = np.clip(rewards * returns.inverse_std, -_REWARD_LIMIT, _REWARD_LIMIT)
    return rewards.astype(np.float32)
