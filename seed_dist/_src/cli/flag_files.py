"""Reading flags from the command line, and from flag files as people really save them."""

import codecs
import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from seed_dist._src.errors import RunError

_FLAG = re.compile(r"--?(?P<name>[A-Za-z_][\w-]*)(?:(?:\s*=\s*|\s+)(?P<value>.*))?")
_QUOTED = r""""[^"]*"|'[^']*'|“[^”]*”"""
# A comment starts a word; so does the next flag on the same line. Quotes hide both.
_LINE_PIECES = re.compile(
    rf"(?<=[=\s])(?:{_QUOTED})|(?P<comment>(?<!\S)(?:#|//\s).*)|(?P<gap>\s+(?=--[A-Za-z]))"
)


def parse(arguments: Sequence[str], flag_values: flags.FlagValues) -> None:
    """Sets flags from the command line, in order, so that the last value wins."""
    rest = list(arguments)
    while rest:
        word = rest.pop(0)
        match = _FLAG.fullmatch(word)
        if not match:
            raise RunError(f"Expected a flag such as --name=value, but got {word!r}.")
        name, value = match["name"], match["value"]
        if value is None and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        _set(name, value, flag_values, ())
    flag_values.mark_as_parsed()


def _set(
    name: str, value: str | None, flag_values: flags.FlagValues, open_files: tuple[Path, ...]
) -> None:
    if name == "flagfile":
        _read_file(value or "", flag_values, open_files)
        return
    if name not in flag_values:
        opposite = name.removeprefix("no")
        if opposite not in flag_values or not flag_values[opposite].boolean or value is not None:
            similar = difflib.get_close_matches(name, list(flag_values), 1)
            hint = f"Did you mean --{similar[0]}?" if similar else "See --help."
            raise RunError(f"Unknown flag '--{name}'. {hint}")
        name, value = opposite, "false"
    flag = flag_values[name]
    if value is None and not flag.boolean:
        raise RunError(f"'--{name}' needs a value.")
    if isinstance(flag.parser, flags.IntegerParser) and value:
        value = _whole_number(value)
    try:
        flag.parse("true" if value is None else value)
    except flags.IllegalFlagValueError:
        options = getattr(flag.parser, "enum_values", None)
        wanted = f"one of {', '.join(options)}" if options else f"of type {flag.flag_type()}"
        raise RunError(f"--{name} must be {wanted}, but got {value!r}.") from None


def _whole_number(value: str) -> str:
    """Frame counts are often written as 1e6."""
    if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", value) and float(value).is_integer():
        return str(int(float(value)))
    return value


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _flags_on_line(line: str) -> Iterator[str]:
    def separate(match: re.Match[str]) -> str:
        return "\n" if match["comment"] or match["gap"] else match[0]

    line = line.replace("\ufeff", "").strip().removesuffix("\\")
    if not line.startswith("//"):
        yield from filter(None, map(str.strip, _LINE_PIECES.sub(separate, line).split("\n")))


def _read_file(name: str, flag_values: flags.FlagValues, open_files: tuple[Path, ...]) -> None:
    path = Path(name).expanduser()
    if open_files and not path.exists():
        path = open_files[-1].parent / name
    if path.resolve() in open_files:
        raise RunError(f"The flag file {name!r} includes itself.")
    try:
        text = _decode(path.read_bytes())
    except OSError as error:
        raise RunError(f"Cannot read the flag file {name!r}: {error.strerror}.") from None
    for number, line in enumerate(text.rstrip("\x1a").splitlines(), 1):
        try:
            for piece in _flags_on_line(line):
                match = _FLAG.fullmatch(piece)
                if not match:
                    raise RunError(f"Expected a flag such as --name=value, but got {piece!r}.")
                value = match["value"]
                if value and re.fullmatch(_QUOTED, value):
                    value = value[1:-1]
                _set(match["name"], value, flag_values, (*open_files, path.resolve()))
        except RunError as error:
            raise RunError(f"{name}, line {number}: {error}") from None
