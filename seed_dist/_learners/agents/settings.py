"""The flags that every agent has, and what the training loop reads of them."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar

from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners import flag, type_of

_SCHEDULES = "constant", "linear", "cosine"


@dataclasses.dataclass(frozen=True)
class AgentSettings:
    """Each agent subclasses this, and adds its own flags."""

    # The heading of those flags in the help.
    TITLE: ClassVar[str]
    # Where the agent's defaults differ from those here and in `NetworkSettings`.
    DEFAULTS: ClassVar[dict[str, Any]] = {}
    # Whether only the critics train a torso that they share with the policy.
    DETACHES_POLICY: ClassVar[bool] = False
    ALWAYS_TUNES_ENTROPY: ClassVar[bool] = False

    num_envs: int = flag(8, "How many environments the whole job steps.", low=1, limit=2**16)
    unroll_length: int = flag(
        128, "How many steps of one environment make an unroll.", low=1, limit=2**20
    )
    batch_size: int | None = flag(
        None,
        "How many unrolls one update takes, over all replicas; unset or 0, --num_envs. "
        "For SAC, how many transitions one gradient step takes.",
        low=1,
        limit=2**24,
        unset=0,
    )
    learning_rate: float = flag(3e-4, "The step size of the Adam optimiser.", above=0)
    learning_rate_schedule: str = flag(
        "linear",
        "Whether the learning rate stays, or how it falls to 0 at the last frame.",
        choices=_SCHEDULES,
    )
    adam_epsilon: float = flag(
        1e-5, "What Adam adds to the root mean square gradient, before it divides.", low=1e-16
    )
    adam_beta_1: float = flag(
        0.9, "The share of Adam's momentum that stays at each step.", low=0, high=0.9999
    )
    weight_decay: float = flag(
        0.0, "Each step shrinks the kernels by this times the learning rate, as AdamW does.", low=0
    )
    discounting: float = flag(0.99, "The factor that discounts each later reward.", low=0, high=1)
    entropy_cost: float = flag(
        0.0, "The weight of the entropy bonus in the loss; its first value, if it is tuned.", low=0
    )
    entropy_cost_schedule: str = flag(
        "constant",
        "Whether an entropy cost that is not tuned stays, or how it falls to 0 at the last frame.",
        choices=_SCHEDULES,
    )
    target_entropy: float | None = flag(
        None,
        "Tune the entropy cost until the entropy of actions rescaled to ±1 is this. "
        "Unset, the cost is fixed, but SAC aims for -1 a float, and 0.3 of the most for choices.",
    )
    entropy_cost_adjustment_speed: float = flag(
        1.0,
        "The learning rate of a tuned entropy cost's log, as a multiple of --learning_rate.",
        low=0,
    )
    baseline_cost: float = flag(0.5, "The weight of the critics' squared error in the loss.", low=0)
    max_gradient_norm: float = flag(
        0.5, "Scale a longer gradient down to this norm.", above=0, alias="clip_norm"
    )
    normalize_rewards: bool | None = flag(
        None,
        "Divide rewards by the running std of the discounted return, and clip outliers. Unset, "
        "they are; a stored run does as it did.",
    )
    extra_loss: UserFunction | None = flag(
        None, "A module:function from a batch's steps to a dict of tensors, to add to the loss."
    )

    @property
    def unrolls_per_update(self) -> int:
        """How many unrolls the job collects between updates."""
        return self.batch_size or self.num_envs

    @property
    def batches_ahead(self) -> int:
        """How many batches actors may collect while the agent learns. With 0 they wait."""
        return 0

    @functools.cached_property
    def numbers(self) -> dict[str, float]:
        """The float flags that are neither unset nor 0. A compiled update takes them as inputs."""
        floats = (x.name for x in dataclasses.fields(self) if type_of(x) is float)
        return {name: getattr(self, name) for name in floats if getattr(self, name)}

    @property
    def structure(self) -> Hashable:
        """All that a compiled update depends on. Runs that differ only in `numbers` share it.

        What a user's function does cannot be compared, so a run with one shares nothing.
        """
        free: dict[str, Any] = dict.fromkeys(self.numbers, True)
        return dataclasses.replace(self, **free), self.extra_loss and object()

    def scheduled(self, done: float) -> dict[str, float]:
        """The `numbers` that follow a schedule, when this fraction of the run's frames is done."""
        factors = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        names = (x for x in ("learning_rate", "entropy_cost") if x in self.numbers)
        return {x: self.numbers[x] * factors[getattr(self, f"{x}_schedule")] for x in names}

    def memory_needs(self, step_bytes: int, frames: int) -> dict[str, float]:
        """The least bytes that the agent's own flags ask for, under the names of those flags.

        Args:
            step_bytes: What one transition takes.
            frames: How many steps the run has.
        """
        return {}

    def mistakes(self) -> Iterator[tuple[str, str]]:
        """The name of each flag whose value cannot be what was meant, and what to say of it."""
        is_tuned = self.target_entropy is not None or self.ALWAYS_TUNES_ENTROPY
        if self.entropy_cost_schedule != "constant" and (is_tuned or not self.entropy_cost):
            yield (
                "entropy_cost_schedule",
                f"--entropy_cost_schedule={self.entropy_cost_schedule} needs a fixed "
                "--entropy_cost above 0. SAC tunes its cost, and so does --target_entropy.",
            )


@dataclasses.dataclass(frozen=True)
class ActorCriticSettings(AgentSettings):
    TITLE = "PPO and V-trace"

    lambda_: float = flag(
        0.95,
        "How far GAE and V-trace look ahead: 0 bootstraps after one step, 1 after the unroll.",
        low=0,
        high=1,
    )
    kl_cost: float = flag(0.0, "The weight of KL(behaviour ‖ policy) in the loss.", low=0)
