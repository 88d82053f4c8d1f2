"""Picks the command, and turns a `PlainError` into a plain message.

Commands import TensorFlow only once their flags have been checked, so that help and mistakes
answer at once.
"""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from seed_dist._learners.cli import doctor, evaluate, export, inspect, plot, train
from seed_dist._learners.cli.common_flags import help_text
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings import flag_files
from seed_dist._src.for_learners import PlainError

COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "export": export,
    "inspect": inspect,
    "plot": plot,
    "doctor": doctor,
}
_HELP = {"-h", "--help"}


def _usage() -> str:
    rows = [f"  {name:10}{command.__doc__}" for name, command in COMMANDS.items()]
    lines = "Usage: seed-dist COMMAND [FLAGS]", "", *rows, ""
    return "\n".join([*lines, "seed-dist COMMAND --help lists its flags."])


def run(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in (*_HELP, "help"):
        print(_usage())
        return
    name, *rest = arguments
    if name not in COMMANDS:
        raise RunError(f"Unknown command {name!r}. Use one of {', '.join(COMMANDS)}.")
    command = COMMANDS[name]
    if _HELP.intersection(rest):
        print(f"Usage: seed-dist {name} [FLAGS]\n\n{command.__doc__}\n{help_text(command.FLAGS)}")
        return
    given = flag_files.parse(command.FLAGS, rest)
    if "tensorflow" not in sys.modules:
        # oneDNN speeds up a convolution's gradient, but prints a notice at any log level.
        may_convolve = command is train and train.may_convolve(given)
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(may_convolve)))
    try:
        command.run(given)
    except MemoryError as error:
        raise RunError(f"Out of memory. {error}") from None


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    gc.set_threshold(50_000)  # Importing and tracing make many objects that are no garbage.
    logging.basicConfig(format="%(levelname)s: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path need not be in its encoding.
    try:
        run(sys.argv[1:])
    except PlainError as error:
        sys.exit(f"seed-dist: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Or Python would spend most of a second on TensorFlow's objects as it exits.
