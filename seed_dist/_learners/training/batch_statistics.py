"""What one worker's batch adds to the normalisers."""

import numpy as np

from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.networks.encoders import Encoder
from seed_dist._learners.networks.normalizers import Normalizers, RunningMoments


class BatchStatistics:
    """Carries each column's discounted sum of rewards from one batch to the next.

    Where actors answer out of turn, a column goes on from another environment's sum. That has the
    same distribution, which is all that a scale needs.

    Args:
        encoder: The policy's.
        discounting: The run's; None if its rewards are not normalised.
    """

    def __init__(self, encoder: Encoder, discounting: float | None) -> None:
        self._encoder, self._discounting = encoder, discounting
        self._last_returns = np.zeros(1)

    def __call__(self, unroll: Unroll, so_far: Normalizers) -> Normalizers:
        """Of its transitions, which are finite, without the outliers by the statistics `so_far`."""
        steps, found = unroll.steps, Normalizers.empty(self._encoder.measured_size)
        if self._encoder.normalizes and steps.is_transition.any():
            rows = self._encoder.measured(unroll.acted_on.observation)[steps.is_transition]
            rows = np.asfortranarray(rows)  # NumPy is slow along the rows of a narrow array.
            moments = RunningMoments.of(so_far.observations.without_outliers(rows))
            found = found._replace(observations=moments)
        if self._discounting is None:
            return found
        rewards = so_far.clipped_rewards(steps.reward)
        returns, carried = rewards.copy(), np.where(steps.episode_length > 1, self._discounting, 0)
        for step_returns, factor in zip(returns, carried, strict=True):
            step_returns += factor * self._last_returns
            self._last_returns = step_returns
        return found._replace(
            returns=RunningMoments.of(returns[steps.is_transition]),
            reward_sizes=RunningMoments.of(np.abs(rewards[rewards != 0])),
        )
