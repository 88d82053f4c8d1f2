"""The syntax of one line of a flag file, read and written. Loads no TensorFlow."""

import contextlib
import json
import re
from typing import NamedTuple

_FLAG = re.compile(r"--?(?P<name>[A-Za-z_][\w-]*)(?:(?:\s*=\s*|\s+)(?P<value>.*))?", re.DOTALL)
_ESCAPED = re.compile(r'--(?P<name>\w+):json=(?P<value>".*")')
_QUOTED = r""""[^"]*"|'[^']*'|“[^”]*”"""
# A comment starts a word; so does the next flag on the same line. Quotes hide both.
_LINE_PIECES = re.compile(
    rf"(?<=[=\s])(?:{_QUOTED})|(?P<comment>(?<!\S)(?:#|//\s).*)|(?P<gap>\s+(?=--[A-Za-z]))"
)


class Word(NamedTuple):
    """A flag with or without its value; or, with no name, a value alone."""

    text: str
    name: str | None
    value: str | None


def word(text: str) -> Word:
    """One argument of a command line."""
    match = _FLAG.fullmatch(text)
    return Word(text, match["name"], match["value"]) if match else Word(text, None, text)


def words_on(line: str) -> list[Word]:
    """What a line holds, less its comment and the quotes around values."""

    def separate(match: re.Match[str]) -> str:
        return "\n" if match["comment"] or match["gap"] else match[0]

    line = line.replace("\ufeff", "").strip().removesuffix("\\")
    if line.startswith("//"):
        return []
    if escaped := _ESCAPED.fullmatch(line):
        with contextlib.suppress(ValueError):
            return [Word(line, escaped["name"], json.loads(escaped["value"]))]
    pieces = map(str.strip, _LINE_PIECES.sub(separate, f" {line}").split("\n"))
    return [
        w._replace(value=w.value[1:-1]) if w.value and re.fullmatch(_QUOTED, w.value) else w
        for w in map(word, filter(None, pieces))
    ]


def line_for(name: str, value: object) -> str:
    """The plainest line that reads back as this flag with this value."""
    text = str(value)
    for line in (f"--{name}={text}", f'--{name}="{text}"') if text.isprintable() else ():
        if [w[1:] for w in words_on(line)] == [(name, text)]:
            return line
    return f"--{name}:json={json.dumps(text, ensure_ascii=not text.isprintable())}"
