"""All that a run has learned and counted, which is what a checkpoint holds."""

import dataclasses
from typing import Any

import numpy as np

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.networks.fingerprints import Fingerprint
from seed_dist._learners.networks.normalizers import Normalizers
from seed_dist._learners.networks.weights import WeightLayout

RECENT = 100
FINGERPRINT = "torso_features"
_VECTORS = "weights", "target", "momentum", "velocity"
COUNTERS = "frames", "seconds", "updates", "skipped_updates", "episodes"


@dataclasses.dataclass
class Progress:
    """`state` holds arrays, or while training tensors, which `to_arrays` brings to the host."""

    weight_layout: WeightLayout
    fingerprint: Fingerprint | None  # For a user's torso.
    state: State
    normalizers: Normalizers
    frames: int = 0
    updates: int = 0
    skipped_updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    # The returns of the latest episodes, newest last. Only `episodes` of them are real.
    recent_returns: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(RECENT))

    @classmethod
    def starting(cls, agent: Agent, weights: np.ndarray) -> "Progress":
        state = State.initial(weights, agent.has_target)
        normalizers = Normalizers.empty(agent.policy.encoder.measured_size)
        fingerprint = Fingerprint(agent.policy) if agent.policy.settings.network_factory else None
        return cls(agent.weight_layout, fingerprint, state, normalizers)

    def mean_return(self) -> float | None:
        """Over the latest episodes."""
        count = min(RECENT, self.episodes)
        return float(self.recent_returns[-count:].mean()) if count else None

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Those of a checkpoint."""
        features = self.fingerprint.of(np.asarray(self.state.weights)) if self.fingerprint else None
        return self.learned_arrays() | ({} if features is None else {FINGERPRINT: features})

    def learned_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in (*COUNTERS, "recent_returns")}
        arrays["state.steps"] = self.state.steps
        arrays |= self.normalizers.to_arrays()
        for vector in _VECTORS:
            if len(flat := np.asarray(getattr(self.state, vector))):
                arrays |= {f"{vector}/{k}": x for k, x in self.weight_layout.named(flat).items()}
        return {name: np.asarray(x) for name, x in arrays.items()}

    def with_arrays(self, arrays: dict[str, np.ndarray]) -> "Progress":
        """The inverse of `learned_arrays`, for arrays of the same shapes."""

        def vector(name: str) -> np.ndarray:
            if not len(getattr(self.state, name)):
                return np.zeros(0, np.float32)
            named = {k: arrays[f"{name}/{k}"] for k in self.weight_layout.shapes}
            if name == "momentum":  # From before a weight was frozen, it would move that on.
                named |= {k: np.zeros_like(named[k]) for k in self.weight_layout.frozen}
            return self.weight_layout.pack(named)

        fields: dict[str, Any] = {x: type(getattr(Progress, x))(arrays[x]) for x in COUNTERS}
        fields["normalizers"] = Normalizers.from_arrays(arrays)
        steps = arrays["state.steps"].astype(np.float32)
        fields["state"] = State(**{name: vector(name) for name in _VECTORS}, steps=steps)
        return dataclasses.replace(self, **fields, recent_returns=arrays["recent_returns"])
