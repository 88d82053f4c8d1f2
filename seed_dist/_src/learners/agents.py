"""The agents by name, and a trained one from its checkpoint."""

from collections.abc import Callable

import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.learners.agent import Agent
from seed_dist._src.learners.checkpoints import Checkpoint
from seed_dist._src.learners.policy import Policy, Scaling
from seed_dist._src.learners.ppo import Ppo
from seed_dist._src.learners.progress import Progress
from seed_dist._src.learners.sac import Sac
from seed_dist._src.learners.settings import Settings
from seed_dist._src.learners.vtrace import VTrace

_AGENTS: dict[str, Callable[[Policy, Settings], Agent]] = {"ppo": Ppo, "vtrace": VTrace, "sac": Sac}


def make_agent(spec: EnvSpec, settings: Settings) -> Agent:
    return _AGENTS[settings.agent](Policy(spec, settings), settings)


class GreedyPolicy:
    """A checkpoint's policy, with its normaliser frozen."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.policy = make_agent(checkpoint.spec, checkpoint.settings).policy
        progress = Progress.from_arrays(checkpoint.arrays)
        self._weights, self._scaling = progress.state.weights, Scaling.of(progress.observations)

    def __call__(self, observation: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return self.policy.greedy(self._weights, self._scaling, observation, mask)
