"""Progress on stderr: a bar on a terminal, and a line now and then anywhere else."""

import sys
from typing import Any

import tqdm

_LINE_SECONDS = 30


class _Lines:
    """Gives each of tqdm's redraws a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr)

    def flush(self) -> None:
        sys.stderr.flush()


def progress_bar(**options: Any) -> tqdm.tqdm:
    """The options are tqdm's. A notebook draws a bar too, though it is no terminal."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm.tqdm(mininterval=1, **options)
    pace = {"mininterval": _LINE_SECONDS, "maxinterval": _LINE_SECONDS}
    return tqdm.tqdm(file=_Lines(), bar_format="{percentage:3.0f}% {r_bar}", **pace, **options)
