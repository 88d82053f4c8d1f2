"""SAC's own flags and defaults."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar

from seed_dist._learners.agents.settings import AgentSettings
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class SacSettings(AgentSettings):
    TITLE = "SAC"
    DETACHES_POLICY = ALWAYS_TUNES_ENTROPY = True
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "activation": "relu",
        "num_envs": 1,
        "unroll_length": 16,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "learning_rate_schedule": "constant",
        "entropy_cost": 0.2,
        "max_gradient_norm": 100.0,
    }

    replay_size: int = flag(
        1_000_000,
        "How many transitions the replay buffer keeps.",
        low=1,
        limit=10**9,
        alias="replay_buffer_size",
    )
    replay_start: int = flag(1000, "How many transitions to gather before learning.", low=1)
    updates_per_frame: float = flag(
        1.0, "How many gradient steps to take for each transition.", above=0, limit=10_000
    )
    polyak: float = flag(
        0.005, "How far the target critics move to the critics at each step.", above=0, high=1
    )

    @property
    def unrolls_per_update(self) -> int:
        """One from each environment, since `batch_size` counts transitions from the replay."""
        return self.num_envs

    def memory_needs(self, step_bytes: int, frames: int) -> dict[str, float]:
        steps = max(1, int(self.updates_per_frame * self.unroll_length * self.num_envs))
        return {
            "--replay_size": step_bytes * min(self.replay_size, frames),
            "--batch_size, with --updates_per_frame,": step_bytes * steps * (self.batch_size or 1),
        }

    def mistakes(self) -> Iterator[tuple[str, str]]:
        yield from super().mistakes()
        if 0.5 < self.polyak < 1:
            yield (
                "polyak",
                f"--polyak={self.polyak:g} would move the target critics most of the way at every "
                f"step. SEED RL's flag is the share that stays: give --polyak={1 - self.polyak:g}.",
            )
