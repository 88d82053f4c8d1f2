"""The rows of the benchmark, and their inputs. NumPy only, so that every contender can load it."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np


class Part(NamedTuple):
    """`size` categorical elements of `choices` each; a tanh Box if `choices` is 0.

    With `components`, the Box is a mixture of so many.
    """

    size: int
    choices: int = 0
    components: int = 0

    @property
    def param_size(self):
        own = self.size * (self.choices or 2)
        return self.components * (1 + own) if self.components else own


WORKLOADS = {
    "Discrete(18)": [Part(1, 18)],
    "MultiDiscrete 8×11": [Part(8, 11)],
    "Box(17)": [Part(17)],
    "Tuple of those": [Part(1, 18), Part(8, 11), Part(17)],
    "masked Discrete(4672)": [Part(1, 4672)],
    "Box(921600)": [Part(921_600)],
    # Ten times the dimensions, for the scaling target.
    "Discrete(180)": [Part(1, 180)],
    "MultiDiscrete 80×11": [Part(80, 11)],
    "Box(170)": [Part(170)],
    "mixture of 5, Box(17)": [Part(17, components=5)],
    "mixture of 5, Box(6)": [Part(6, components=5)],
    # No kernel is tuned on these, or on their batch sizes.
    "Discrete(25)": [Part(1, 25)],
    "MultiDiscrete 5×9": [Part(5, 9)],
    "Box(12)": [Part(12)],
    "Tuple of these": [Part(1, 25), Part(5, 9), Part(12)],
}
MAIN = list(WORKLOADS)[:6]
SMALL = MAIN[:4]
WIDER = dict(zip(SMALL[:3], list(WORKLOADS)[6:9], strict=True))
MIXTURES = list(WORKLOADS)[9:11]
UNTUNED = list(WORKLOADS)[11:]


@dataclasses.dataclass(frozen=True)
class Row:
    workload: str
    step: str  # 'learner', 'imitation' or 'actor'.
    batch: tuple[int, ...]
    loop: bool  # Inside a compiled loop, or called from Python.

    def __post_init__(self):
        object.__setattr__(self, "batch", tuple(self.batch))  # JSON makes it a list.

    @property
    def size(self):
        return math.prod(self.batch)

    @property
    def parts(self):
        return WORKLOADS[self.workload]

    @property
    def masked(self):
        return self.workload.startswith("masked")

    @property
    def iterations(self):
        """Steps in one call."""
        values = self.size * sum(part.param_size for part in self.parts)
        return int(np.clip(4e6 // values, 2, 200)) if self.loop else 1

    def inputs(self, seed=0):
        """(new, old, actions, mask) for learning, and (new, mask) for the actor."""
        rng = np.random.default_rng(seed)
        shape = self.size, sum(part.param_size for part in self.parts)
        new = rng.standard_normal(shape, np.float32)
        mask = rng.random(shape, np.float32) < 0.1 if self.masked else np.zeros(0, bool)
        if self.step == "actor":
            return self._batched(new, mask)
        pieces = []
        for size, choices, _ in self.parts:
            if choices:
                pieces.append(rng.integers(choices, size=(self.size, size), dtype=np.int32))
            else:  # Inside the threshold, since the peers have no tail term.
                noise = rng.standard_normal((self.size, size), np.float32)
                pieces.append(0.998 * np.tanh(noise))
        actions = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, -1, dtype=np.float32)
        if self.masked:
            mask[np.arange(self.size), actions[:, 0]] = True
        old = new + 0.1 * rng.standard_normal(shape, np.float32)
        return self._batched(new, old, actions, mask)

    def _batched(self, *arrays):
        return [x.reshape(*self.batch, -1) if x.size else x for x in arrays]

    def split(self, parameters, actions=None):
        """Each part with its parameters and actions, for any array library."""
        p = a = 0
        for part in self.parts:
            whole = len(self.parts) == 1
            own = parameters if whole else parameters[..., p : p + part.param_size]
            yield (
                part,
                own,
                actions if whole or actions is None else actions[..., a : a + part.size],
            )
            p, a = p + part.param_size, a + part.size


def rows():
    wide = [("masked Discrete(4672)", (3200,)), ("Box(921600)", (40,))]
    learner = [(name, (batch,)) for name in SMALL for batch in (3200, 32000)] + wide
    # The unrolls of SEED RL's learners, [time, batch].
    unrolls = [(name, batch) for name in SMALL for batch in ((20, 32), (100, 64))]
    untuned = [(name, batch) for name in UNTUNED for batch in ((16, 48), (80, 96))]
    actor = [(name, (64,)) for name in (*SMALL, "masked Discrete(4672)")] + wide[1:]
    return [
        *(Row(name, "learner", batch, False) for name, batch in unrolls + learner + untuned),
        *(Row(name, "learner", batch, True) for name, batch in learner),
        *(Row(name, "actor", batch, loop) for loop in (False, True) for name, batch in actor),
    ]
