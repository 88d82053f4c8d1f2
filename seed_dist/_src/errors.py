"""The errors that the command line reports without a traceback."""

from seed_dist._src import credentials


class RunError(ValueError):
    """A user's mistake, or a run that cannot go on. The message names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(credentials.hidden_in_text(message))


class Unavailable(RunError, RuntimeError):
    """Why the native kernels cannot be had."""


class BadChoice(RunError):
    """The kernels that were asked for do not exist."""


class BadEnvironment(RunError):
    """An environment breaks its interface, in a way that starting it again will not mend."""
