"""The agent that a run's settings describe, and the trained policy of a checkpoint."""

import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.agents.base import Agent
from seed_dist._src.agents.registry import make_agent
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.networks.policy import Policy, Scaling
from seed_dist._src.runs.checkpoints import Checkpoint
from seed_dist._src.runs.settings import Settings


def agent_for(spec: EnvSpec, settings: Settings) -> Agent:
    return make_agent(Policy(spec, settings.network, settings.action), settings.agent)


class GreedyPolicy:
    """A checkpoint's policy, with its normaliser frozen."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.policy = agent_for(checkpoint.spec, checkpoint.settings).policy
        width = (checkpoint.spec.observation.size,)
        shapes = {"state.weights": (self.policy.layout.size,), "observations.weight": ()}
        shapes |= {"observations.mean": width, "observations.variance": width}
        weights, *moments = checkpoint.arrays_like(shapes).values()
        self._weights, self._scaling = tf.constant(weights), Scaling.of(RunningMoments(*moments))

    def __call__(self, observation: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """Actions for flat observations `[rows, size]` and a flat mask `[rows, param_size]`."""
        return self.policy.greedy(self._weights, self._scaling, observation, mask)
