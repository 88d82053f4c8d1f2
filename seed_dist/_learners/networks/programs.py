"""Compiled functions that outlive a run, so that a sweep neither compiles again nor grows.

TensorFlow keeps every program that XLA has compiled: about 20 MB and 300 memory mappings for a
run, of the 65,530 that Linux allows a process.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from seed_dist._src.for_learners.tensors import choice, xla_cache

MOST_KEPT = 8  # Different networks and agents.
_Function = TypeVar("_Function")
_LOCK = threading.RLock()
_KEPT: dict[Hashable, dict[Hashable, Any]] = {}


class Programs:
    """The compiled functions of one network and agent.

    Args:
        structure: Gives everything that they depend on, but for their arguments. All `Programs`
            of an equal structure share their functions.
    """

    def __init__(self, structure: Callable[[], Hashable]) -> None:
        self._structure = structure
        self._functions: dict[Hashable, Any] | None = None

    def get(self, name: Hashable, make: Callable[[], _Function]) -> _Function:
        """The function of this name, which `make` gives the first time."""
        with _LOCK:
            if self._functions is None:
                self._functions = _kept_for(self._structure())
            key = name, choice.chosen(), choice.purpose()
            if key not in self._functions:
                self._functions[key] = make()
            return self._functions[key]


def _kept_for(structure: Hashable) -> dict[Hashable, Any]:
    if structure not in _KEPT and len(_KEPT) >= MOST_KEPT and xla_cache.release():
        forget()
    return _KEPT.setdefault(structure, {})


def forget() -> None:
    """Later runs trace and compile anew."""
    _KEPT.clear()
