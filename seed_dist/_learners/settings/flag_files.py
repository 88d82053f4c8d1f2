"""Reading flags from the command line, and from flag files as people really save them."""

import collections
import contextlib
import difflib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from seed_dist._learners import files
from seed_dist._learners.errors import RunError
from seed_dist._learners.flag_values import Field, converted
from seed_dist._learners.settings import flag_text, other_names
from seed_dist._learners.settings.flag_text import Word
from seed_dist._src.for_learners import type_of

_MOST_ERRORS = 20

# Flags under their headings in the help.
Groups = Mapping[str, Sequence[Field]]


def parse(
    groups: Groups, arguments: Sequence[str], keywords: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The flags that are given, each as its field's type. The last value wins.

    Args:
        groups: The flags that there are.
        arguments: The words of a command line.
        keywords: Values from Python, which come after those and after their own `flagfile`, a path
            or a list of them. One that is None is not given.

    Returns:
        By the name of each field, in the order in which they were last given.
    """
    reader = _Reader(groups)
    reader.read([("", flag_text.word(argument)) for argument in arguments], ())
    keywords = dict(keywords or {})
    paths = keywords.pop("flagfile", None) or []
    for path in paths if isinstance(paths, list | tuple) else [paths]:
        reader.set("", "flagfile", path, ())
    for name, value in keywords.items():
        if value is not None or name not in reader.fields:
            reader.set("", name, value, ())
    if unknown := [x for x in reader.unknown if not {x, x.removeprefix("no")} & reader.undefok]:
        raise RunError("\n".join(map(reader.error_for, unknown[:_MOST_ERRORS])))
    if reader.wrong_logdir:
        raise RunError(reader.wrong_logdir)
    return reader.given


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise RunError(f"{place}{error}") from None


class _Reader:
    """Collects values, and holds back the errors that a later flag can mend.

    Attributes:
        fields: By name, and by any alias.
        unknown: The place and the value of each unknown flag, which --undefok may let pass.
        wrong_logdir: The error if the last --logdir is from a `run.flags` that has been moved.
    """

    def __init__(self, groups: Groups) -> None:
        self.fields = {field.name: field for group in groups.values() for field in group}
        self.fields |= {
            x.metadata["alias"]: x for x in self.fields.values() if "alias" in x.metadata
        }
        self.given: dict[str, Any] = {}
        self.unknown: dict[str, tuple[str, Any]] = {}
        self.undefok: set[str] = set()
        self.wrong_logdir: str | None = None

    def read(self, words: Sequence[tuple[str, Word]], open_files: tuple[Path, ...]) -> None:
        """Each word comes with its place, as errors give it. Inside a file, that file is last."""
        rest = collections.deque(words)
        while rest:
            place, (text, name, value) = rest.popleft()
            if name and value is None and rest and self._takes(name, rest[0][1], open_files):
                following = rest.popleft()[1]
                value = following.text if following.name else following.value
            with _at(place):
                if name is None:
                    raise RunError(f"Expected a flag such as --name=value, but got {text!r}.")
                if value is None and self._is_boolean(name):
                    value = "true"
                elif value is None and self._is_negation(name):
                    name, value = name[2:], "false"
                elif value is None and name in (*self.fields, "flagfile"):
                    raise RunError(f"'--{name}' needs a value.")
                self.set(place, name, value, open_files)

    def set(self, place: str, name: str, value: Any, open_files: tuple[Path, ...]) -> None:
        if name == "flagfile":
            self._read_file(os.fspath(value), open_files)
        elif name == "undefok":
            names = value if isinstance(value, list | tuple) else (value or "").split(",")
            self.undefok.update(map(str.strip, names))
        elif field := self.fields.get(name):
            earlier = self.given.pop(field.name, ())
            repeats = field.metadata.get("repeats")
            self.given[field.name] = (*earlier, value) if repeats else converted(field, value)
            if name == "logdir":
                self.wrong_logdir = _wrong_logdir(value, open_files[-1]) if open_files else None
        else:
            self.unknown[name] = place, value

    def error_for(self, name: str) -> str:
        """What to say of an unknown flag, once all the flags have been read."""
        values = self.given | {other: value for other, (_, value) in self.unknown.items()}
        hint = other_names.advice(name, values, self.fields.__contains__)
        if not hint and (similar := difflib.get_close_matches(name, list(self.fields), 1)):
            hint = f"Did you mean --{similar[0]}?"
        hint = hint or "seed-dist COMMAND --help lists them."
        return f"{self.unknown[name][0]}Unknown flag '--{name}'. {hint}"

    def _is_boolean(self, name: str) -> bool:
        return name in self.fields and type_of(self.fields[name]) is bool

    def _is_negation(self, name: str) -> bool:
        return name.startswith("no") and self._is_boolean(name[2:])

    def _takes(self, name: str, following: Word, open_files: tuple[Path, ...]) -> bool:
        """Whether the word after a flag with no value is its value."""
        if not open_files:
            return not following.text.startswith("--")
        return not (following.name or self._is_boolean(name) or self._is_negation(name))

    def _read_file(self, name: str, open_files: tuple[Path, ...]) -> None:
        if not name:  # As absl passes over it, for a script's variable that may be empty.
            return
        path = files.local_path(name, "flagfile")
        beside = open_files[-1].parent / os.path.expanduser(name) if open_files else path
        if not os.path.exists(path):
            path = beside
        elif os.path.exists(beside) and not path.samefile(beside):
            raise RunError(
                f"--flagfile={name!r} may be {str(beside)!r} or {str(path)!r}. Say which."
            )
        with files.reporting(f"Cannot read the flag file {name!r}"):
            data = path.read_bytes()
        if path.resolve() in open_files:
            raise RunError(f"The flag file {name!r} includes itself.")
        if len(data) <= len("--"):  # No room for a flag, as in an empty file with a UTF-16 mark.
            return
        words, is_typed = [], not _is_a_runs_record(path)
        for number, line in enumerate(_decode(data).rstrip("\x1a").splitlines(), 1):
            place, whole = f"{name}, line {number}: ", _unquoted_logdir(line, path)
            if is_typed and not whole and (doubt := flag_text.doubt_about(line)):
                raise RunError(f"{place}{doubt}")
            words += [(place, word) for word in whole or flag_text.words_on(line)]
        self.read(words, (*open_files, path.resolve()))


def _decode(data: bytes) -> str:
    import bs4  # Only a flag file needs it.

    return str(bs4.UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup)


def _unquoted_logdir(line: str, path: Path) -> list[Word]:
    """The first release wrote no quotes in `run.flags`. A line that names its folder is whole."""
    value = line.removeprefix("--logdir=")
    named = value != line and os.path.abspath(os.path.expanduser(value))
    return [Word(line, "logdir", value)] if named == os.path.abspath(path.parent) else []


def _is_a_runs_record(path: Path) -> bool:
    is_in_a_logdir = path.name == "run.flags" and (path.parent / "checkpoints").is_dir()
    return is_in_a_logdir and flag_text.is_a_record(path.read_bytes())


def _wrong_logdir(value: str, path: Path) -> str | None:
    """What to say if a logdir has been copied or moved, and its `run.flags` names the old one."""
    if not _is_a_runs_record(path):
        return None
    if files.local_path(value, "logdir").resolve() == path.parent:
        return None
    return (
        f"{str(path)!r} names --logdir={value!r}, which is not its own folder. After it, add "
        f"--logdir={shlex.quote(str(path.parent))} to go on with that run, or name another."
    )
