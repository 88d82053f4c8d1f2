"""The errors that the command line reports without a traceback."""


class RunError(ValueError):
    """A user's mistake, or a run that cannot go on. The message names the cause."""


class Unavailable(RunError, RuntimeError):
    """Why the native kernels cannot be had."""


class BadChoice(RunError):
    """The kernels that were asked for do not exist."""


class BadEnvironment(RunError):
    """An environment breaks its interface, in a way that starting it again will not mend."""
