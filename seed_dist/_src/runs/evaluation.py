"""Greedy episodes of a trained policy."""

import contextlib

import numpy as np
import tensorflow as tf
import tqdm

from seed_dist._src.actors.actor import Actor, ActorConfig
from seed_dist._src.actors.environments import Probe
from seed_dist._src.backends.choice import own_graph
from seed_dist._src.backends.compiling import compile_for
from seed_dist._src.backends.hooks import tensor
from seed_dist._src.errors import RunError
from seed_dist._src.runs.checkpoints import Checkpoint
from seed_dist._src.runs.models import GreedyPolicy

_QUIET_SECONDS = 2  # An evaluation that is over by then shows no progress.


def run_episodes(
    checkpoint: Checkpoint, made: Probe, episodes: int, seed: int, max_steps: int
) -> tuple[list[float], int]:
    """The return of each episode, and how many of them were cut short.

    Args:
        checkpoint: The policy.
        made: The environment.
        episodes: How many to run.
        seed: The first episode starts from `reset(seed=seed)`, and the others follow on.
        max_steps: Where to cut an episode that has not ended.
    """
    greedy = GreedyPolicy(checkpoint)
    settings, layout = checkpoint.settings, greedy.policy.distribution._layout
    config = ActorConfig(
        settings.environment.source, checkpoint.spec, layout, 1, settings.agent.discounting
    )
    returns: list[float] = []
    steps = cut = 0
    # With no least count between redraws, a long episode shows its steps.
    bar = tqdm.tqdm(
        total=episodes, unit="episode", mininterval=1, miniters=0, smoothing=0, delay=_QUIET_SECONDS
    )
    with contextlib.closing(Actor(config, made)) as actor, bar:
        step = actor.reset(seed)
        signature = [tf.TensorSpec(x.shape, x.dtype) for x in (step.observation, step.mask)]
        act = compile_for(own_graph(greedy.__call__), signature)
        while len(returns) < episodes:
            if not np.isfinite(step.observation).all():
                raise RunError(f"An observation is not finite in episode {len(returns) + 1}.")
            step = actor.step(act(tensor(step.observation), tensor(step.mask)).numpy())
            assert step.outcome is not None
            steps, ended = steps + 1, step.outcome.terminated[0] or step.outcome.truncated[0]
            if ended or steps == max_steps:
                returns.append(float(step.outcome.episode_return[0]))
                steps, cut, step = 0, cut + (not ended), step if ended else actor.reset(None)
            bar.set_postfix_str(f"step {steps}", refresh=False)
            bar.update(len(returns) - bar.n)
    if not np.isfinite(returns).all():
        raise RunError(f"A reward is not finite: the returns are {returns}.")
    return returns, cut
