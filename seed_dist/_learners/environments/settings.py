"""The flags that say how to make environments, in any process."""

import dataclasses
import functools
import os
from typing import Any

from seed_dist._learners.errors import RunError
from seed_dist._learners.flag_values import as_stored
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class EnvironmentSettings:
    env_name: str | None = flag(None, "The id of a registered environment, such as CartPole-v1.")
    env_factory: UserFunction | None = flag(
        None, "A module:function that returns an environment, or a vector of them."
    )
    vector_env: bool = flag(
        False, "Make the id through its vector entry point, which steps many environments at once."
    )
    env_kwargs: dict[str, Any] | None = flag(
        None, "A JSON object of keyword arguments, for the id or the factory."
    )
    env_wrappers: tuple[UserFunction, ...] = flag(
        (),
        "Each module:callable to wrap the environment in, innermost first, with commas between.",
    )
    env_api: str = flag(
        "gymnasium",
        "The library that the environment is written for.",
        choices=("gymnasium", "gym"),
    )
    observation_keys: tuple[str, ...] = flag(
        (), "The keys of a Dict observation that the policy sees, with commas between."
    )
    max_episode_steps: int | None = flag(
        None, "A time limit, in place of any that the id is registered with.", low=1
    )
    num_action_repeats: int = flag(
        1, "How many steps each action lasts. Each of them counts as a frame.", low=1
    )
    max_abs_reward: float | None = flag(
        None,
        "Learn from rewards clipped to ± this. Returns are still reported whole.",
        low=0,
        unset=0,
    )
    frame_stack: int = flag(
        1, "How many of the latest observations the policy sees at once.", low=1, limit=2**10
    )

    def __post_init__(self) -> None:
        if bool(self.env_name) == bool(self.env_factory):
            raise RunError(
                "Give one of --env_name and --env_factory, "
                f"but got {self.env_name!r} and {as_stored(self.env_factory)!r}."
            )
        if self.vector_env and (self.env_factory or self.env_api == "gym"):
            raise RunError(
                "--vector_env is for a Gymnasium id. A function may return a vector without it."
            )

    @functools.cached_property
    def directory(self) -> str:
        """Where the user's modules may be. It is noted once, since an environment may change it."""
        return os.getcwd()
