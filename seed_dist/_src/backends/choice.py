"""The user's choice of kernels, and the two purposes for which the library overrides it."""

import contextlib
import contextvars
import enum
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from seed_dist._src.errors import PlainError

NAMES = ("auto", "native", "portable")
_VARIABLE = "SEED_DIST_KERNELS"
_chosen = os.environ.get(_VARIABLE, "").strip().lower() or "auto"


class Purpose(enum.StrEnum):
    """What the code being run or traced is for. Only `dispatch.target_for` reads it."""

    CALLER = enum.auto()  # A user's code, which may be exported.
    OWN_GRAPH = enum.auto()  # A built-in learner's function, which never is.
    UNCOMPILED = enum.auto()  # Plain stock ops alone, whatever the choice and the host.


_PURPOSE = contextvars.ContextVar("purpose", default=Purpose.CALLER)
purpose = _PURPOSE.get


def set_kernels(name: str) -> str:
    """Chooses the kernels for this process, and returns the choice before.

    The choice is read when a call is made or traced. Its first value is that of the environment
    variable SEED_DIST_KERNELS.

    Args:
        name: 'auto' runs the native CPU kernels, if they can be had, in eager code and in your
            `tf.function`, whose graph still holds only stock ops. 'native' also runs them inside
            your XLA functions, and a call raises RuntimeError if they cannot be had. 'portable'
            always takes stock ops, as a GPU or TPU gets them.
    """
    global _chosen
    if name not in NAMES:
        raise PlainError(f"The kernels must be one of {NAMES}, but got {name!r}.")
    before, _chosen = _chosen, name
    return before


def chosen() -> str:
    if _chosen not in NAMES:
        raise PlainError(f"{_VARIABLE} must be one of {NAMES}, but got {_chosen!r}.")
    return _chosen


@contextlib.contextmanager
def _for_purpose(new: Purpose) -> Iterator[None]:
    token = _PURPOSE.set(new)
    try:
        yield
    finally:
        _PURPOSE.reset(token)


def uncompiled() -> contextlib.AbstractContextManager[None]:
    """Within this, formulas run in place as plain stock ops, with no function around them."""
    return _for_purpose(Purpose.UNCOMPILED)


def own_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to be traced for the library's own use, so that it may hold native ops."""

    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        if purpose() is Purpose.UNCOMPILED:
            return function(*arguments)
        with _for_purpose(Purpose.OWN_GRAPH):
            return function(*arguments)

    return traced
