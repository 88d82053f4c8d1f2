"""A command's flags, in groups, and its help text."""

import contextlib
import dataclasses
import os
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from seed_dist._src.agents.registry import AGENTS
from seed_dist._src.errors import RunError
from seed_dist._src.options.fields import kind_of
from seed_dist._src.options.flags import define_choice, define_flags
from seed_dist._src.runs import files, store
from seed_dist._src.runs.settings import GROUPS, Settings, default_for


class CommandFlags:
    def __init__(self) -> None:
        self.flag_values = flags.FlagValues()
        self._groups: dict[str, list[str]] = {}
        self._shown_defaults: dict[str, str] = {}
        self._aliases: set[str] = set()

    @contextlib.contextmanager
    def group(self, title: str) -> Iterator[flags.FlagValues]:
        """Flags defined within this are listed under the title."""
        before = set(self.flag_values)
        yield self.flag_values
        self._groups.setdefault(title, []).extend(n for n in self.flag_values if n not in before)

    def add_settings(self, only: str | None = None) -> None:
        """A flag for each setting, or for one of their `GROUPS`, and the action flags."""
        for title, fields in GROUPS.items():
            if only in (None, title):
                with self.group(title):
                    for field in fields:
                        self._define(field)
        with self.group("Continuous actions") as flag_values:
            define_flags(flag_values)

    def _define(self, field: dataclasses.Field[Any]) -> None:
        rules, default = field.metadata, field.default
        by_agent = {agent: default_for(agent, field.name) for agent in AGENTS}
        if len(set(by_agent.values())) > 1:  # Left unset here, for `Settings` to fill in.
            shown = [f"{agent} {value}" for agent, value in by_agent.items() if value is not None]
            default, self._shown_defaults[field.name] = None, ", ".join(shown)
        parser: Any
        if "choices" in rules:
            parser = flags.EnumParser(rules["choices"], case_sensitive=False)
        elif isinstance(default, tuple):
            parser, default = flags.ArgumentParser(), ",".join(map(str, default))
        else:
            parsers = {
                int: flags.IntegerParser,
                float: flags.FloatParser,
                bool: flags.BooleanParser,
            }
            parser = parsers.get(kind_of(field), flags.ArgumentParser)()
        options = f"<{'|'.join(rules['choices'])}>: " if "choices" in rules else ""
        boolean = isinstance(parser, flags.BooleanParser)
        flag = flags.Flag(
            parser,
            flags.ArgumentSerializer(),
            field.name,
            default,
            options + rules["help"] + (f" At most {rules['limit']:,}." if "limit" in rules else ""),
            boolean=boolean,
        )
        flags.DEFINE_flag(flag, self.flag_values)
        if "alias" in rules:
            flags.DEFINE_alias(rules["alias"], field.name, self.flag_values)
            self._aliases.add(rules["alias"])

    def add_logdir(self) -> None:
        with self.group("Run") as flag_values:
            flags.DEFINE_string("logdir", None, "The directory of a training run.", flag_values)

    def add_policy(self) -> None:
        """The flags that say which trained policy to load."""
        self.add_logdir()
        with self.group("Run") as flag_values:
            define_choice(
                "checkpoint",
                store.CHOICES,
                "The newest, or the best of --eval_frames.",
                flag_values,
            )
            flags.DEFINE_string(
                "network_factory",
                None,
                "The module:function of your own network, if Keras cannot rebuild it alone.",
                flag_values,
            )

    def add_output(self, description: str) -> None:
        with self.group("Output") as flag_values:
            flags.DEFINE_string("output", None, description, flag_values)

    def __getitem__(self, name: str) -> Any:
        return self.flag_values[name].value

    def required(self, name: str) -> Any:
        if not self[name]:
            raise RunError(f"Give --{name}: {self.flag_values[name].help}")
        return self[name]

    def path(self, name: str) -> Path:
        """A required flag that names a file or a folder."""
        return files.local_path(self.required(name), name)

    def values(self) -> dict[str, Any]:
        return {name: self[name] for name in self.flag_values if name not in self._aliases}

    def settings(self) -> Settings:
        logdir = self.values().get("logdir")
        if logdir and not (self["env_name"] or self["env_factory"]):
            record = os.path.join(logdir, "run.flags")
            if os.path.isfile(os.path.expanduser(record)):
                again = shlex.join([f"--flagfile={record}", f"--logdir={logdir}"])
                raise RunError(
                    f"No environment is named. To resume that run: seed-dist train {again}"
                )
        return Settings.from_flags(self.values())

    def help(self) -> str:
        lines = []
        for title, names in self._groups.items():
            lines += ["", f"{title}:"]
            for name in names:
                flag = self.flag_values[name]
                default = self._shown_defaults.get(name, flag.default)
                text = (
                    flag.help
                    if default is None or name in self._aliases
                    else f"{flag.help} [{default}]"
                )
                start = f"  --{name}".ljust(30)
                lines += textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=" " * 30)
        return "\n".join(
            [
                *lines,
                "",
                "--flagfile=PATH reads flags from a file. It may repeat; the last value wins.",
            ]
        )
