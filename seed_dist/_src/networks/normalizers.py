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

    def including(self, batch: np.ndarray) -> "RunningMoments":
        rows = batch.reshape(-1, *self.mean.shape).astype(np.float64)
        if not len(rows):
            return self
        total = self.weight + len(rows)
        new, gap = len(rows) / total, rows.mean(0) - self.mean
        variance = (1 - new) * (self.variance + new * gap**2) + new * rows.var(0)
        return RunningMoments(*map(np.asarray, (total, self.mean + new * gap, variance)))

    @property
    def inverse_std(self) -> np.ndarray:
        return 1 / np.sqrt(self.variance + 1e-8)


def scale_rewards(returns: RunningMoments | None, rewards: np.ndarray) -> np.ndarray:
    """float32 rewards over the std of the discounted returns, clipped; as they are without it."""
    if returns is not None:
        rewards = np.clip(rewards * returns.inverse_std, -_REWARD_LIMIT, _REWARD_LIMIT)
    return rewards.astype(np.float32)
