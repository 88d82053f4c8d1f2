"""Keeps passwords and keys out of what is stored, printed and compared."""

import re
from typing import Any

HIDDEN = "<hidden>"
# A credential's name is one of these, or ends in one, in any letter case. See docs/checkpoints.md.
_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "authorization"),
    *("api_key", "access_key", "secret_key", "private_key"),
    *("api_token", "access_token", "auth_token"),
)
# Alone, `token` is one too. As an ending it would take in `eos_token`.
_NAME = rf"(?:{'|'.join(x.replace('_', '[_-]?') for x in _ENDINGS)}|(?<![\w-])token)"
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"']*:)[^\s/"]+(?=@)""")
_PARAMETER = re.compile(rf"""({_NAME}=)[^\s&;"']+""", re.IGNORECASE)
_KEYWORD = re.compile(rf"""({_NAME}["']?\s*[:=]\s*){_QUOTED}""", re.IGNORECASE)


def is_credential(name: str) -> bool:
    return bool(re.search(rf"{_NAME}$", name, re.IGNORECASE))


def without_passwords(text: str) -> str:
    """Hides the password of each URL in the text."""
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)


def hidden_in_text(text: str) -> str:
    """Also hides what follows a credential's name, as in `?api_key=abc` or `'api_key': 'abc'`."""
    text = _KEYWORD.sub(rf'\1"{HIDDEN}"', without_passwords(text))
    return _PARAMETER.sub(rf"\1{HIDDEN}", text)


def hidden_in_data(data: Any, is_secret: bool = False) -> Any:
    """JSON data with the credentials in its text hidden, and all text under such a name."""
    if isinstance(data, dict):
        return {k: hidden_in_data(x, is_secret or is_credential(k)) for k, x in data.items()}
    if isinstance(data, list):
        return [hidden_in_data(x, is_secret) for x in data]
    if isinstance(data, str):
        return HIDDEN if is_secret else hidden_in_text(data)
    return data
