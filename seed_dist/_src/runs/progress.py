"""All that a run has learned and counted, which is what a checkpoint holds."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.collector import Unroll
from seed_dist._src.agents.optimizer import State
from seed_dist._src.networks.normalizers import RunningMoments

_RECENT = 100
_GROUPS: dict[str, Any] = {
    "state": State,
    "observations": RunningMoments,
    "returns": RunningMoments,
}
_COUNTERS = {
    "frames": int,
    "updates": int,
    "skipped_updates": int,
    "episodes": int,
    "seconds": float,
}


@dataclasses.dataclass
class Progress:
    state: State
    observations: RunningMoments
    returns: RunningMoments
    frames: int = 0
    updates: int = 0
    skipped_updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    # The returns of the latest episodes, newest last. Only `episodes` of them are real.
    recent_returns: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(_RECENT))

    def count(self, unroll: Unroll) -> np.ndarray:
        """Counts an unroll's frames and episodes, and gives those episodes' returns."""
        ended = unroll.episode_return[unroll.terminated | unroll.truncated]
        ended = ended[np.isfinite(ended)]
        self.frames += unroll.reward.size
        self.episodes += len(ended)
        self.recent_returns = np.concatenate([self.recent_returns, ended])[-_RECENT:]
        return ended

    def mean_return(self) -> float | None:
        """Over the latest episodes."""
        count = min(_RECENT, self.episodes)
        return float(self.recent_returns[-count:].mean()) if count else None

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in (*_COUNTERS, "recent_returns")}
        for group in _GROUPS:
            arrays.update({f"{group}.{k}": x for k, x in getattr(self, group)._asdict().items()})
        return {name: np.asarray(x) for name, x in arrays.items()}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in self.to_arrays().items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Progress":
        fields: dict[str, Any] = {name: kind(arrays[name]) for name, kind in _COUNTERS.items()}
        for group, kind in _GROUPS.items():
            fields[group] = kind(*(arrays[f"{group}.{name}"] for name in kind._fields))
        fields["state"] = State(*map(tf.constant, fields["state"]))
        return cls(**fields, recent_returns=arrays["recent_returns"])
