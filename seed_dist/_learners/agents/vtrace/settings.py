"""V-trace's own flags and defaults."""

import dataclasses
from typing import Any, ClassVar

from seed_dist._learners.agents.settings import ActorCriticSettings
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class VTraceSettings(ActorCriticSettings):
    TITLE = "V-trace"
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "num_envs": 16,
        "unroll_length": 20,
        "learning_rate": 2e-3,
        "entropy_cost": 0.01,
        "max_gradient_norm": 1.0,
    }

    queue_size: int = flag(
        2, "How many batches Ray actors may collect ahead of learning.", low=1, limit=2**16
    )

    @property
    def batches_ahead(self) -> int:
        return self.queue_size
