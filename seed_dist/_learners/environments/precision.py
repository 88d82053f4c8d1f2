"""Refuses an observation whose changes are lost in float32, as those of a clock at 1.7e9 are."""

from typing import Any

import numpy as np

from seed_dist._learners.environments import observations
from seed_dist._learners.errors import BadEnvironment
from seed_dist._src.for_learners import specs

_WATCHED = 64  # Observations, from the first.
_LEAST_LEVELS = 16  # Of float32, between an element's least value and its greatest.
# Nearer to 0, what hardly moves is more likely a body at rest than a signal on an offset.
_LEAST_OFFSET = 1e4
_ROUNDING = 1e-12  # Of a value. A change below this is float64's own noise.


class PrecisionCheck:
    """Watches the first observations of one environment.

    Attributes:
        is_done: Whether it needs no more of them.
    """

    def __init__(self, tree: observations.Tree) -> None:
        self._tree, self.is_done = tree, False
        self._seen: list[dict[specs.Path, np.ndarray]] = []

    def add(self, observation: Any) -> None:
        """One that fits the space, or a batch, whose first row counts.

        Raises:
            BadEnvironment: Once it has seen enough to know.
        """
        values = observations.field_values(self._tree.spec, observation)
        boxes = {
            field.path: np.array(value, np.float64).ravel()[: field.spec.size]
            for field, value in zip(self._tree.fields, values, strict=True)
            if isinstance(field.spec, specs.Floats) and not field.is_bytes
        }
        first = self._seen[0] if self._seen else boxes
        self._seen.append(
            {k: boxes[k] for k, x in first.items() if (abs(x) >= _LEAST_OFFSET).any()}
        )
        self.is_done = not self._seen[0] or len(self._seen) == _WATCHED
        for path in self._seen[0] if self.is_done else ():
            _check(path, np.array([each[path] for each in self._seen]))


def _check(path: specs.Path, rows: np.ndarray) -> None:
    with np.errstate(all="ignore"):  # What is not finite has its own guard.
        size, spread, rounded = np.abs(rows).min(0), np.ptp(rows, 0), rows.astype(np.float32)
        is_coarse = spread < _LEAST_LEVELS * np.spacing(np.abs(rounded).min(0))
    has_signal = (size >= _LEAST_OFFSET) & (spread > _ROUNDING * size)
    for i in np.flatnonzero(is_coarse & has_signal & (rounded != rows).any(0)):
        name = "observation" + "".join(f"[{key!r}]" for key in path)
        raise BadEnvironment(
            f"Element {i} of the {name} moves by {spread[i]:.3g} around {rows[0, i]:.6g}, which "
            "the network's float32 cannot tell apart. Subtract that offset in the environment, or "
            "give it as float32 if the change does not matter. Then start in a new logdir."
        )
