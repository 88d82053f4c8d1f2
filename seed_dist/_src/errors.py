"""The library's errors whose message says all there is to know."""


class PlainError(ValueError):
    """The message names the cause, so the command line prints it without a traceback."""


class Unavailable(PlainError, RuntimeError):
    """Why the native kernels cannot be built or loaded."""
