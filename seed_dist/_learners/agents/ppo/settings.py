"""PPO's own flags. Its defaults for the others are those of `AgentSettings`."""

import dataclasses

from seed_dist._learners.agents.settings import ActorCriticSettings
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class PpoSettings(ActorCriticSettings):
    TITLE = "PPO"

    epochs: int = flag(
        10,
        "How many passes an update makes over its batch.",
        low=1,
        limit=10_000,
        alias="epochs_per_step",
    )
    num_minibatches: int = flag(
        8,
        "How many gradient steps each pass is split into. 0 stands for the default.",
        low=1,
        alias="batches_per_step",
        unset=0,
    )
    clip_range: float = flag(
        0.2, "How far a probability ratio may leave 1 before the loss clips it.", above=0
    )
    target_kl: float | None = flag(
        None, "End an update once a minibatch's KL(behaviour ‖ policy) is above this.", above=0
    )

    def memory_needs(self, step_bytes: int, frames: int) -> dict[str, float]:
        """An index of every step for each pass."""
        return {"--epochs": 8 * self.epochs * self.unroll_length * self.unrolls_per_update}
