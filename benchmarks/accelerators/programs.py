"""What the first stage hands to the second: one archive for each program. NumPy only."""

import dataclasses
import json
import pathlib

import numpy as np

_VALUES_STORED = 2**15
_VALUES_COMPARED = 4096


def patterns(arrays):
    """The first rows of each array, flat, to be repeated over its shape with `np.resize`."""
    rows = max(1, _VALUES_STORED // max(x[0].size for x in arrays if x.ndim > 1))
    return [x[:rows].ravel()[:_VALUES_STORED] if x.ndim > 1 else x for x in arrays]


def spread(result):
    """Some values from all over a result."""
    flat = np.asarray(result).ravel()
    return flat[:: 1 + flat.size // _VALUES_COMPARED]


@dataclasses.dataclass
class Program:
    """One contender's step.

    Attributes:
        case: The workload or the family.
        step: 'learner' or 'actor'.
        contender: Whose step it is.
        text: The StableHLO module.
        shapes: The shape of each input.
        patterns: The values that fill each input.
        results: The `spread` of each output on a CPU; none if they are not to be compared.
    """

    case: str
    step: str
    contender: str
    text: str
    shapes: list
    patterns: list
    results: list

    @property
    def name(self):
        return f"{self.case} - {self.step} - {self.contender}"

    def inputs(self):
        return list(map(np.resize, self.patterns, self.shapes))

    def arguments(self):
        """What the module takes. TensorFlow bakes an empty input, such as no mask, into it."""
        return [x for x in self.inputs() if x.size]

    def save(self, folder):
        header = [self.case, self.step, self.contender, self.text, self.shapes]
        path = pathlib.Path(folder, f"{self.name}.npz")
        np.savez_compressed(path, *self.patterns, *self.results, header=json.dumps(header))

    @classmethod
    def load(cls, path):
        with np.load(path) as archive:
            *header, shapes = json.loads(archive["header"].item())
            arrays = [archive[f"arr_{i}"] for i in range(len(archive) - 1)]
        return cls(*header, shapes, arrays[: len(shapes)], arrays[len(shapes) :])
