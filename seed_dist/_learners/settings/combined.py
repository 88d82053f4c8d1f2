"""All the settings of a training run. Each field of a section is a flag and a keyword."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Self

from seed_dist._learners import credentials
from seed_dist._learners.agents.registry import AGENTS
from seed_dist._learners.agents.settings import ActorCriticSettings, AgentSettings
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.flag_values import Field, as_stored, checked
from seed_dist._learners.networks.settings import STORED_TORSO, NetworkSettings
from seed_dist._learners.settings.run import JobSettings, RunSettings
from seed_dist._src.for_learners import ActionSettings, flag


@dataclasses.dataclass
class _Shorthands:
    """Flags that only set another, as they are read."""

    anneal_learning_rate: bool | None = flag(
        None, "Sets --learning_rate_schedule to linear, or if false to constant, unless cosine."
    )


def _own_fields(cls: Any) -> tuple[Field, ...]:
    """Those that it does not inherit."""
    return tuple(field for field in fields(cls) if field.name in vars(cls)["__annotations__"])


# Every flag of `train`, under its heading in the help.
GROUPS = {
    "Environment": fields(EnvironmentSettings),
    "Run": fields(RunSettings),
    "Network": fields(NetworkSettings),
    "Learning": (*fields(AgentSettings), *fields(_Shorthands)),
    ActorCriticSettings.TITLE: _own_fields(ActorCriticSettings),
    **{cls.TITLE: _own_fields(cls) for cls in AGENTS.values()},
    "Actors and replicas": fields(JobSettings),
    "Continuous actions": fields(ActionSettings),
}
_FIELDS = {field.name: field for group in GROUPS.values() for field in group}

# Weights mean the same only while these are the same.
_FREE_TO_CHANGE = "mixed_precision", "noise_resample_steps"
_MODEL_FIELDS = *fields(NetworkSettings), *fields(ActionSettings)
MODEL_FLAGS = "agent", *(x.name for x in _MODEL_FIELDS if x.name not in _FREE_TO_CHANGE)
RUN_FLAGS = *(field.name for field in fields(EnvironmentSettings)), *MODEL_FLAGS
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
        other_agents: The flags that this agent lacks. They are recorded, and never read.
        given: The names of the flags that were given, and did not take their defaults.
    """

    environment: EnvironmentSettings
    run: RunSettings
    network: NetworkSettings
    agent: AgentSettings
    job: JobSettings
    action: ActionSettings
    other_agents: dict[str, Any]
    given: frozenset[str] = dataclasses.field(compare=False)

    @classmethod
    def from_flags(cls, given: Mapping[str, Any]) -> Self:
        """Checks each value, as text or typed. One that is missing or None takes its default."""
        chosen: dict[str, Any] = {}
        for name, value in given.items():
            if name not in _FIELDS:
                raise RunError(f"This release has no flag {f'--{name}'!r}.")
            if (value := checked(_FIELDS[name], value)) is None:
                continue
            if name != "anneal_learning_rate":
                chosen[name] = value
            elif chosen.get("learning_rate_schedule") != "cosine":
                chosen["learning_rate_schedule"] = "linear" if value else "constant"
        agent = chosen.get("agent", RunSettings.agent)
        values = {name: default_for(agent, name) for name in _FIELDS} | chosen
        del values["anneal_learning_rate"]
        if values["share_torso"] is None:
            values["share_torso"] = values["network"] != "mlp" or bool(values["network_factory"])
        if values["policy_layers"] is None:
            values["policy_layers"] = values["share_torso"] and AGENTS[agent].DETACHES_POLICY
        kinds: dict[str, Any] = {field.name: field.type for field in fields(cls)[:-2]}
        kinds["agent"] = AGENTS[agent]
        sections = {
            name: kind(**{field.name: values.pop(field.name) for field in fields(kind)})
            for name, kind in kinds.items()
        }
        return cls(**sections, other_agents=values, given=frozenset(chosen))

    @property
    def sections(self) -> dict[str, Any]:
        """Each dataclass of flags, by the name of its attribute."""
        return {field.name: getattr(self, field.name) for field in fields(self)[:-2]}

    @functools.cached_property
    def flags(self) -> dict[str, Any]:
        """Every value by the name of its flag."""
        sections = self.sections.values()
        return {x.name: getattr(s, x.name) for s in sections for x in fields(s)} | self.other_agents

    @property
    def recorded(self) -> dict[str, Any]:
        """`flags` as they may be stored, printed and compared: as JSON, without credentials."""
        keywords = "env_kwargs", "eval_env_kwargs"
        hidden = {name: credentials.hidden_in_data(self.flags[name]) for name in keywords}
        stored = {
            name: None if value == _FIELDS[name].default == () else as_stored(value)
            for name, value in (self.flags | hidden).items()
        }
        return {
            name: credentials.without_passwords(value) if isinstance(value, str) else value
            for name, value in stored.items()
        }

    def replaced(self, **flags: Any) -> Self:
        """With other values of some flags, but not of `agent`. Other sections stay the same."""
        changed = {}
        for attribute, section in self.sections.items():
            given = [x for x in fields(section) if x.name in flags]
            values = {x.name: checked(x, flags[x.name]) for x in given}
            values |= {x.name: () for x in given if x.default == () and values[x.name] is None}
            if values:
                changed[attribute] = dataclasses.replace(section, **values)
        return dataclasses.replace(self, **changed)

    def with_scales(self, flags: Mapping[str, Any]) -> Self:
        """Where the `SCALE_FLAGS` are unset here, they take their values in `flags`."""
        return self.replaced(**{x: flags.get(x) for x in SCALE_FLAGS if self.flags[x] is None})

    def inheriting(self, stored: Mapping[str, Any]) -> Self:
        """With the network and the normalisers of another run's flags, but for those given here."""
        names = {*MODEL_FLAGS, *SCALE_FLAGS, "noise_resample_steps"} - {"agent"} - self.given
        if self.given & {"network", "network_factory"}:
            names -= {"network", "network_factory"}
        if any(field.name in self.given for field in fields(ActionSettings)):
            names.discard("continuous_config")  # It would override them.
        flags = {name: stored[name] for name in names}
        if flags.get("network_factory"):
            flags["network_factory"] = STORED_TORSO
        return self.replaced(**flags)
