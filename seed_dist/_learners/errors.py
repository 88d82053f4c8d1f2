"""The learners' errors, which the command line reports without a traceback."""

from seed_dist._learners import credentials
from seed_dist._src.for_learners import PlainError


class RunError(PlainError):
    """A user's mistake, or a run that cannot go on. Credentials in the message are hidden."""

    def __init__(self, message: str) -> None:
        super().__init__(credentials.hidden_in_text(message))


class BadEnvironment(RunError):
    """An environment breaks its interface, in a way that restarting it will not mend."""
