"""A user's functions, which flags name as 'module:function'."""

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, Self

from seed_dist._learners.errors import RunError


@dataclasses.dataclass(frozen=True)
class UserFunction:
    """The value of a flag such as `--env_factory`. Two are equal if their names are.

    Attributes:
        name: 'module:function', which is all that a run records.
        flag: Whose value it is, for errors.
        function: The function itself, if it was given from Python and not by name.
    """

    name: str
    flag: str = dataclasses.field(compare=False)
    function: Callable[..., Any] | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, function: Callable[..., Any], flag: str) -> Self:
        """A `functools.partial` or another callable object goes by the name of its class."""
        owner = function if hasattr(function, "__qualname__") else type(function)
        return cls(f"{owner.__module__}:{owner.__qualname__}", flag, function)

    def __str__(self) -> str:
        return self.name

    def load(self) -> Callable[..., Any]:
        """The function, imported if it was given by name."""
        if self.function is not None:
            return self.function
        module, _, attribute = self.name.partition(":")
        if not (module and attribute):
            raise RunError(f"--{self.flag} must be module:function, but got {self.name!r}.")
        try:
            return getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError) as error:
            raise RunError(f"Cannot load --{self.flag}={self.name!r}: {error}") from None

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Arguments that it does not take are a RunError. An error inside it stays as it is."""
        function = self.load()
        try:
            inspect.signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            raise RunError(f"Cannot call --{self.flag}={self.name!r}: {error}.") from None
        except ValueError:  # A compiled function may have no signature.
            pass
        return function(*arguments, **keywords)


def search_in(directory: str) -> None:
    """Lets modules be found there too."""
    if directory not in sys.path:
        sys.path.append(directory)
