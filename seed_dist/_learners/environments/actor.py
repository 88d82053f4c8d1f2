"""An actor: a batch of environments, stepped with flat actions."""

import contextlib

import numpy as np

from seed_dist._learners.environments import validation, wrappers
from seed_dist._learners.environments.boundary import Environments, OpenEnv
from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.env_list import EnvList
from seed_dist._learners.environments.env_spec import observation_spec
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.stacking import Stacker
from seed_dist._learners.environments.vectors import Vector
from seed_dist._src.for_learners import values


class Actor:
    """Reads actions from its buffer, and writes what follows there.

    Args:
        config: What to step.
        buffer: Of that config.
        probe: A probe, whose environment serves as the first, or as the vector.

    Attributes:
        first_env: The first environment, or the vector.
        resets_late: Whether the step after an episode's end is no transition.
    """

    def __init__(
        self, config: ActorConfig, buffer: UnrollBuffer, probe: Probe | None = None
    ) -> None:
        self.config, self.buffer, self._stacker = config, buffer, None
        with contextlib.ExitStack() as closing:

            def open_one() -> OpenEnv:
                return closing.enter_context(contextlib.closing(OpenEnv(config, probe)))

            first, tree, count = open_one(), config.spec.tree, config.num_envs
            if config.spec.stacked:
                settings, (space, _) = config.settings, wrappers.single_spaces(first.env)
                frame = observation_spec(space, settings.observation_keys)
                self._stacker = Stacker(frame, tree, settings.frame_stack, count)
                tree = self._stacker.frame_tree
                self._frames, self._final_frames = tree.zeros(count), tree.zeros(count)
            self._envs: Environments
            if wrappers.is_vector(first.env):
                self._envs = Vector(config, tree, first)
            else:
                self._envs = EnvList(config, tree, [first, *(open_one() for _ in range(count - 1))])
            self._closing = closing.pop_all()
        self.first_env, self.resets_late = first.env, self._envs.resets_late
        self._return, self._length = np.zeros((2, count))

    def reset(self, seed: int | None) -> None:
        """Starts new episodes, whose first observations become the buffer's first."""
        self._return[:] = self._length[:] = 0
        first = self.buffer.observed.at(0)
        if self._stacker:
            self._envs.reset(seed, Observed(self._frames, first.mask))
            self._stacker.advance(self._frames, np.ones(len(first.mask), bool), first.observation)
        else:
            self._envs.reset(seed, first)
        validation.check_choices(self.config.spec.tree, first.observation)

    def step(self, index: int) -> None:
        """Takes the buffer's actions of this step."""
        config, buffer, stacker = self.config, self.buffer, self._stacker
        step, following, final = buffer.step_at(index), buffer.observed_at(index + 1), buffer.final
        # This refuses NaN and clips into the space. A simulator may hang on what lies outside it.
        actions = values.to_env(config.action_layout.spec, step.action)
        frames = Observed(self._frames, following.mask) if stacker else following
        final_frames = Observed(self._final_frames, final.mask) if stacker else final
        self._return += self._envs.step(actions, step, frames, final_frames)
        self._length += step.is_transition
        step.episode_return[:], step.episode_length[:] = self._return, self._length
        if most := config.settings.max_abs_reward:
            np.clip(step.reward, -most, most, out=step.reward)

        ended = step.ends_episode
        rows = ended.nonzero()[0]
        if len(rows) and len(cut := rows[~step.terminated[rows]]):
            if stacker:
                stacker.write_last(self._final_frames, cut, final.observation)
            validation.check_choices(config.spec.tree, final.at(cut).observation)
        if stacker:
            is_first = ~step.is_transition if self.resets_late else ended
            stacker.advance(self._frames, is_first, following.observation)
        if len(rows):
            self._return[rows] = self._length[rows] = 0
            if self.resets_late:  # An episode's last observation may be anything, even NaN.
                following.put(rows, buffer.observed.at((index, rows)))
        validation.check_choices(config.spec.tree, following.observation)

    def close(self) -> None:
        """Closes every environment, even if one raises."""
        self._closing.close()
