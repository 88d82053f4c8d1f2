"""Everything that describes a training run. The command line makes a flag of each field."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from seed_dist._src import credentials, user_code
from seed_dist._src.actors.sources import EnvSource
from seed_dist._src.agents.registry import AGENTS
from seed_dist._src.agents.settings import AgentSettings
from seed_dist._src.errors import RunError
from seed_dist._src.networks.settings import NetworkSettings, parse_sizes
from seed_dist._src.options.fields import check_value, comma_separated, flag
from seed_dist._src.options.flags import ACTION_FLAGS, LATER_ACTION_FLAGS

_Section = TypeVar("_Section")


@dataclasses.dataclass(frozen=True)
class EnvironmentSettings:
    env_name: str | None = flag(None, "The id of a registered environment, such as CartPole-v1.")
    env_factory: str | None = flag(None, "A module:function that returns one environment.")
    env_kwargs: str | None = flag(
        None, "A JSON object of keyword arguments, for the id or the factory."
    )
    env_wrappers: str | None = flag(
        None,
        "Each module:callable to wrap the environment in, innermost first, with commas between.",
    )
    env_api: str = flag(
        "gymnasium",
        "The library that the environment is written for.",
        choices=("gymnasium", "gym"),
    )
    observation_keys: str | None = flag(
        None, "The keys of a Dict observation that the policy sees, with commas between."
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
                f"but got {self.env_name!r} and {self.env_factory!r}."
            )

    @functools.cached_property
    def source(self) -> EnvSource:
        """Made once, since it notes the working directory, which an environment may change."""
        check_not_hidden({"env_name": self.env_name, "env_kwargs": self.env_kwargs})
        return EnvSource(
            self.env_name,
            self.env_factory,
            self.env_api,
            comma_separated(self.observation_keys),
            json.loads(self.env_kwargs or "{}"),
            user_code.names_in(self.env_wrappers or ""),
            self.max_episode_steps,
            self.num_action_repeats,
            self.frame_stack,
        )


def check_not_hidden(flags: Mapping[str, Any]) -> None:
    """Asks for a credential again, if a flag's value comes from what a run recorded."""
    for name, value in flags.items():
        if isinstance(value, str) and credentials.HIDDEN in value:
            raise RunError(
                f"A run stores no credential. Give --{name} again, with its real value in place "
                f"of {credentials.HIDDEN}: {value}"
            )


def _plain_json(text: str | None) -> str | None:
    """The value of `env_kwargs`, with spacing that is the same however it was typed."""
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        arguments = error
    if not isinstance(arguments, dict):
        # Not the text itself, which may hold a credential.
        found = (
            arguments if isinstance(arguments, Exception) else f"got a {type(arguments).__name__}"
        )
        raise RunError(f'--env_kwargs must be a JSON object, as {{"g": 9.8}} is: {found}.')
    return json.dumps(arguments, ensure_ascii=False) if arguments else None


@dataclasses.dataclass(frozen=True)
class RunSettings:
    agent: str = flag(next(iter(AGENTS)), "The algorithm that learns.", choices=tuple(AGENTS))
    logdir: str | None = flag(
        None, "The directory for checkpoints and metrics. The same command again resumes from it."
    )
    seed: int = flag(
        0, "The seed of the weights, the noise and the environments.", low=0, high=2**31 - 1
    )
    total_environment_frames: int = flag(
        200_000, "Stop after this many environment steps, over the whole job.", low=1
    )
    save_checkpoint_secs: float = flag(60.0, "The seconds between checkpoints.", low=0)
    init_checkpoint: str | None = flag(
        None, "A checkpoint or logdir whose weights and normalisers start a new run."
    )
    log_frames: int = flag(2000, "The frames between lines of metrics.", low=1)
    eval_frames: int = flag(
        0,
        "The frames between greedy evaluations, which keep the best checkpoint. With 0 none.",
        low=0,
    )
    eval_episodes: int = flag(10, "How many episodes each of those evaluations runs.", low=1)
    max_bad_updates: int = flag(
        5, "Stop after this many updates in a row that are not finite.", low=1
    )


@dataclasses.dataclass(frozen=True)
class JobSettings:
    num_actors: int = flag(
        0,
        "How many Ray actors step the environments. With 0 the learner's process does.",
        low=0,
        limit=2**14,
    )
    ray_address: str | None = flag(
        None, "The HOST:PORT of a Ray cluster to join. Unset, a local Ray is started."
    )
    inference_batch_size: int | None = flag(
        None,
        "The rows of one inference call. Unset or -1, all of a worker's environments.",
        low=1,
        limit=2**20,
        unset=-1,
    )
    actor_timeout_secs: float = flag(
        60.0, "Replace a Ray actor that has not answered for this many seconds.", above=0
    )
    max_actor_failures: int = flag(
        5, "Stop when an actor fails this often with no whole unroll between.", low=1
    )
    strategy: str = flag(
        "auto",
        "How the learner is replicated over devices and hosts.",
        choices=("auto", "one_device", "mirrored", "multi_worker", "tpu"),
    )
    cpu_devices: int = flag(
        1,
        "Split the CPU into this many devices, for --strategy=mirrored without GPUs.",
        low=1,
        limit=2**10,
    )
    tpu_name: str = flag("local", "The name or address of the TPU, for --strategy=tpu.")

    def __post_init__(self) -> None:
        if self.ray_address and not self.num_actors:
            raise RunError(f"--ray_address={self.ray_address!r} needs --num_actors above 0.")


ENVIRONMENT = "Environment"
_SHARED = dataclasses.fields(AgentSettings)
# Every flag but those of `ACTION_FLAGS`, under its heading in the help.
GROUPS = {
    ENVIRONMENT: dataclasses.fields(EnvironmentSettings),
    "Run": dataclasses.fields(RunSettings),
    "Network": dataclasses.fields(NetworkSettings),
    "Learning": _SHARED,
    **{cls.TITLE: dataclasses.fields(cls)[len(_SHARED) :] for cls in AGENTS.values()},
    "Actors and replicas": dataclasses.fields(JobSettings),
}
_FIELDS = {field.name: field for fields in GROUPS.values() for field in fields}

# Weights mean the same only while these are the same.
MODEL_FLAGS = (
    "agent",
    *(
        x.name
        for x in GROUPS["Network"]
        if x.name not in ("mixed_precision", "noise_resample_steps")
    ),
    *ACTION_FLAGS,
)
RUN_FLAGS = (*(field.name for field in GROUPS[ENVIRONMENT]), *MODEL_FLAGS)
# Unless it is given, each is as the stored run has it, or else as suits the torso.
SCALE_FLAGS = "normalize_observations", "normalize_rewards"


def default_for(agent: str, name: str) -> Any:
    """The value of a flag that is not given."""
    return AGENTS[agent].DEFAULTS.get(name, _FIELDS[name].default)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each part of the program takes the section that is its own.

    Attributes:
        agent: Of the class that `--agent` names.
        action: Arguments of `continuous_action_config`.
        flags: All of it by name. Other agents' flags are there too.
    """

    environment: EnvironmentSettings
    run: RunSettings
    network: NetworkSettings
    agent: AgentSettings
    job: JobSettings
    action: dict[str, Any]
    flags: dict[str, Any]

    @classmethod
    def from_flags(cls, given: Mapping[str, Any]) -> Self:
        """Checks the values. One that is missing or None takes the agent's default."""
        action = LATER_ACTION_FLAGS | {name: given[name] for name in ACTION_FLAGS if name in given}
        chosen = {}
        for name in (name for name in given if name not in action):
            if name not in _FIELDS:
                raise RunError(f"This release has no flag {f'--{name}'!r}.")
            if given[name] not in (None, _FIELDS[name].metadata.get("unset")):
                check_value(_FIELDS[name], given[name])
                chosen[name] = given[name]
        agent = chosen.get("agent", RunSettings.agent)
        values = {name: default_for(agent, name) for name in _FIELDS} | chosen
        values["hidden_sizes"] = sizes = parse_sizes(values["hidden_sizes"])
        values["env_kwargs"] = _plain_json(values["env_kwargs"])
        values["env_wrappers"] = values["env_wrappers"] or None
        if values["share_torso"] is None:
            values["share_torso"] = values["network"] != "mlp" or bool(values["network_factory"])

        def section(kind: type[_Section]) -> _Section:
            return kind(**{name: values[name] for name in _names(kind)})

        return cls(
            section(EnvironmentSettings),
            section(RunSettings),
            section(NetworkSettings),
            section(AGENTS[agent]),
            section(JobSettings),
            action,
            {**values, **action, "hidden_sizes": ",".join(map(str, sizes))},
        )

    @property
    def recorded(self) -> dict[str, Any]:
        """`flags` with their credentials hidden: what may be stored, printed and compared."""
        flags = {
            name: credentials.without_passwords(x) if isinstance(x, str) else x
            for name, x in self.flags.items()
        }
        if text := self.flags["env_kwargs"]:
            hidden = credentials.hidden_in_data(json.loads(text))
            flags["env_kwargs"] = json.dumps(hidden, ensure_ascii=False)
        return flags

    def with_scales(self, flags: Mapping[str, Any]) -> Self:
        """Where the two flags that normalise are unset here, they take their values in `flags`."""
        observations, rewards = (
            flags.get(name) if self.flags[name] is None else self.flags[name]
            for name in SCALE_FLAGS
        )
        return dataclasses.replace(
            self,
            network=dataclasses.replace(self.network, normalize_observations=observations),
            agent=dataclasses.replace(self.agent, normalize_rewards=rewards),
            flags=self.flags | dict(zip(SCALE_FLAGS, (observations, rewards), strict=True)),
        )

    def replaced(self, **flags: Any) -> Self:
        return self.from_flags(self.flags | flags)


def _names(section: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(section)]
