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
# A flag or None for any, how its value starts as it is typed, and what to say. JSON starts with {.
_DOUBTS = (
    (
        None,
        r"(?!['{]).*\$[A-Za-z_{]",
        "A flag file expands no $VARIABLE. Write its value, or ~, or put single quotes around a $.",
    ),
    (None, rf"(?=[\"'“])(?!{_QUOTED})", "A quote is not closed."),
    (None, r"(?![\"'“{]).*\s-[A-Za-z]\w*=", "A second flag on a line needs two dashes."),
    (
        "hidden_sizes",
        r"1,\d{3}$|.*,0",
        "Commas part the layers, so write 1024 and not 1,024. For two layers, add a space.",
    ),
    (
        "observation_keys",
        r'"[^"]*,[^"]*"$',
        """Write a,b for two keys, or '"a,b"' for one key with a comma.""",
    ),
)
# Flags that people seldom give, and every release records.
_ALWAYS_RECORDED = (b"--env_api=", b"--max_bad_updates=", b"--tpu_name")


class Word(NamedTuple):
    """A flag with or without its value; or, with no name, a value alone."""

    text: str
    name: str | None
    value: str | None


def word(text: str) -> Word:
    """One argument of a command line."""
    match = _FLAG.fullmatch(text)
    return Word(text, match["name"], match["value"]) if match else Word(text, None, text)


def _trimmed(line: str) -> str:
    return line.replace("\ufeff", "").strip().removesuffix("\\")


def _quoted_words_on(line: str) -> list[Word]:
    """What a line holds, less its comment and a shell's backslash."""

    def separate(match: re.Match[str]) -> str:
        return "\n" if match["comment"] or match["gap"] else match[0]

    line = _trimmed(line)
    if line.startswith("//"):
        return []
    pieces = _LINE_PIECES.sub(separate, f" {line}").split("\n")
    return list(map(word, filter(None, (x.rstrip().removesuffix(" \\").strip() for x in pieces))))


def words_on(line: str) -> list[Word]:
    """What a line holds, less its comment and the quotes around values."""
    if escaped := _ESCAPED.fullmatch(_trimmed(line)):
        with contextlib.suppress(ValueError):
            return [Word(escaped[0], escaped["name"], json.loads(escaped["value"]))]
    return [
        w._replace(value=w.value[1:-1]) if w.value and re.fullmatch(_QUOTED, w.value) else w
        for w in _quoted_words_on(line)
    ]


def doubt_about(line: str) -> str | None:
    """Why a person may have meant something else by the line than `words_on` gives."""
    for _, name, value in _quoted_words_on(line):
        for flag, pattern, doubt in _DOUBTS:
            if flag in (None, name) and re.match(pattern, value or ""):
                return doubt
    return None


def line_for(name: str, value: object) -> str:
    """The plainest line that reads back as this flag with this value."""
    text = str(value)
    for line in (f"--{name}={text}", f'--{name}="{text}"') if text.isprintable() else ():
        if [w[1:] for w in words_on(line)] == [(name, text)] and not doubt_about(line):
            return line
    return f"--{name}:json={json.dumps(text, ensure_ascii=not text.isprintable())}"


def is_a_record(text: bytes) -> bool:
    """Whether a `run.flags` is as training writes it, with every flag and no line of comment."""
    only_flags = all(line.startswith(b"--") for line in text.splitlines())
    return only_flags and all(flag in text for flag in _ALWAYS_RECORDED)
