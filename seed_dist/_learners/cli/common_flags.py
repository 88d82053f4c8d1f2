"""What several commands' flags have in common, and the text of `--help`."""

import dataclasses
import textwrap
from collections.abc import Iterator

from seed_dist._learners.agents.registry import AGENTS
from seed_dist._learners.flag_values import Field, as_stored
from seed_dist._learners.settings.flag_files import Groups
from seed_dist._src.for_learners import flag

_INDENT = 30


@dataclasses.dataclass(frozen=True)
class PolicyFlags:
    """Which trained policy to load."""

    logdir: str = flag(None, "The directory of a training run.", required=True)
    checkpoint: str = flag(
        "latest", "'latest', the 'best' of --eval_frames, or a checkpoint's frames."
    )
    network_factory: str | None = flag(
        None, "The module:function of your own network, if Keras cannot rebuild it alone."
    )


def _described(field: Field) -> Iterator[tuple[str, str]]:
    """Its name and its help, and those of any alias."""
    rules = field.metadata
    text = (
        f"<{'|'.join(rules['choices'])}>: {rules['help']}" if "choices" in rules else rules["help"]
    )
    text += f" At most {rules['limit']:,}." if "limit" in rules else ""
    by_agent = {agent: cls.DEFAULTS.get(field.name, field.default) for agent, cls in AGENTS.items()}
    default = as_stored(field.default)
    if len(set(by_agent.values())) > 1:
        default = ", ".join(f"{agent} {x}" for agent, x in by_agent.items() if x is not None)
    yield field.name, text if default in (None, "") else f"{text} [{default}]"
    if "alias" in rules:
        yield rules["alias"], f"SEED RL's name for --{field.name}."


def help_text(groups: Groups) -> str:
    lines = []
    for title, fields in groups.items():
        lines += ["", f"{title}:"]
        for name, text in (entry for field in fields for entry in _described(field)):
            start = f"  --{name}".ljust(_INDENT)
            lines += textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=" " * _INDENT)
    lines += ["", "--flagfile=PATH reads flags from a file. It may repeat; the last value wins."]
    return "\n".join(lines)
