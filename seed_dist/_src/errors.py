"""The error that the command line reports without a traceback."""


class RunError(Exception):
    """A user's mistake, or a run that cannot go on. The message names the cause."""
