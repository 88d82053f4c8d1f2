"""A trained policy, as users hold it. TensorFlow loads with the first of them."""

import contextlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

import gymnasium
import numpy as np

from seed_dist._learners import files, flag_values
from seed_dist._learners.api import evaluating
from seed_dist._learners.api.inputs import Inputs
from seed_dist._learners.environments import observations
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.settings import STORED_TORSO
from seed_dist._learners.runs import checkpoints, store
from seed_dist._learners.runs.episodes import MAX_STEPS, EvaluationSettings, on_environment
from seed_dist._learners.runs.export_settings import ExportSettings
from seed_dist._learners.settings import flag_files
from seed_dist._learners.settings.combined import GROUPS, Settings
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners import values

if TYPE_CHECKING:
    from seed_dist._learners.runs.frozen_policy import FrozenPolicy
    from seed_dist.parametric_distribution import ParametricDistribution

_Path = str | os.PathLike[str]
_Network = str | Callable[[Any], Any] | UserFunction | None


class Prediction(NamedTuple):
    """What `TrainedPolicy.predict` gives for a batch.

    Attributes:
        parameters: Masked, `[rows, param_size]`, for the policy's `distribution`.
        value: `[rows]`, in the environment's rewards. For SAC, the smaller Q of the greedy action.
        state: For the next call; None without an LSTM.
    """

    parameters: np.ndarray
    value: np.ndarray
    state: np.ndarray | None


class TrainedPolicy:
    """What `train` and `load_policy` give. Its weights and normalisers never change."""

    def __init__(self, frozen: "FrozenPolicy", is_own_run: bool, network: _Network = None) -> None:
        self._frozen, self._is_own_run, self._rng = frozen, is_own_run, np.random.default_rng()
        self._one, self._batch = Inputs(frozen, is_batch=False), Inputs(frozen, is_batch=True)
        # What made a user's torso, if the user has given that, and no file has only named it.
        self._network = frozen.settings.network.network_factory if is_own_run else network
        if str(self._network) == STORED_TORSO:
            self._network = None
        memory = frozen.policy.trunk.memory_size
        self._greedy_size, self._sample_size = memory, memory + frozen.policy.head.noise_size
        self._predict_size = memory * (1 if frozen.settings.network.share_torso else 2)

    @property
    def distribution(self) -> "ParametricDistribution":
        """That of its actions."""
        return self._frozen.policy.distribution

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        """That of what it sees: with any frame stack, and without the keys that it leaves out."""
        tree = self._frozen.policy.spec.tree
        return observations.gymnasium_space(tree.spec, tree.space_dtypes())

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        space = self._frozen.policy.spec.action
        return observations.gymnasium_space(space, observations.Tree(space).space_dtypes())

    @property
    def settings(self) -> dict[str, Any]:
        """Its run's flags, as `train` takes them: functions by name, and credentials hidden."""
        flags = Settings.from_flags(self._frozen.settings.recorded).flags
        named = {name: str(x) for name, x in flags.items() if isinstance(x, UserFunction)}
        return flags | named | {"env_wrappers": tuple(map(str, flags["env_wrappers"]))}

    @property
    def frames(self) -> int:
        """How many its run had taken."""
        return self._frozen.frames

    def act(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        *,
        mask: Any = None,
        greedy: bool = True,
        seed: int | np.random.Generator | None = None,
    ) -> tuple[Any, np.ndarray | None]:
        """An action that is ready for `env.step`, and the state for the next call.

        Args:
            observation: One, as the environment gives it.
            state: From the call before; None at the start of an episode. It holds the memory of
                an LSTM, and for samples gSDE's noise. With neither it is None.
            mask: Which choices are allowed, in any form that `apply_mask` takes. One that the
                observation holds is found there.
            greedy: Whether to take the most likely action, and not a sample.
            seed: Makes a sample repeatable. One NumPy generator can serve a whole episode.
        """
        actions, states = self._act(self._one, observation, state, mask, greedy, seed)
        action = values.unbatch(self._frozen.policy.action_layout.spec, actions)[0]
        return action, None if states is None else states[0]

    def act_batch(
        self,
        observations: Any,
        states: np.ndarray | None = None,
        *,
        masks: Any = None,
        greedy: bool = True,
        seed: int | np.random.Generator | None = None,
    ) -> tuple[Any, np.ndarray | None]:
        """`act` for a batch of any size, nested as a `VectorEnv` gives and takes it.

        `states` is `[rows, size]`. A row of zeros starts an episode.
        """
        return self._act(self._batch, observations, states, masks, greedy, seed)

    def _act(
        self, inputs: Inputs, observation: Any, state: Any, mask: Any, greedy: bool, seed: Any
    ) -> tuple[Any, np.ndarray | None]:
        observed, rng = inputs.observed(observation, mask), None
        sizes = self._greedy_size, self._sample_size, self._predict_size
        state = inputs.state(state, len(observed.mask), sizes[not greedy], sizes)
        if not greedy:
            rng = self._rng if seed is None else np.random.default_rng(seed)
        act = self._frozen.act if inputs is self._one else self._frozen.act_on_any_batch
        actions, state = act(observed, state, rng)
        space = self._frozen.policy.action_layout.spec
        return values.to_env(space, actions), state if state.shape[1] else None

    def predict(
        self, observations: Any, states: np.ndarray | None = None, *, masks: Any = None
    ) -> Prediction:
        """The parameters, the values and the next states, for a batch as `act_batch` takes it.

        If the critics have an LSTM of their own, its state holds their memory too. `act_batch`
        takes such a state, but its own will not do here.
        """
        observed, size = self._batch.observed(observations, masks), self._predict_size
        others = [self._sample_size] if size == self._greedy_size else []
        states = self._batch.state(states, len(observed.mask), size, others)
        parameters, value, states = self._frozen.predict(observed, states)
        return Prediction(parameters, value, states if size else None)

    def evaluate(
        self,
        env: Any,
        episodes: int = 20,
        *,
        seed: int = 0,
        max_steps: int = MAX_STEPS,
        stochastic: bool = False,
        video: _Path | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        env_wrappers: Any = None,
    ) -> dict[str, Any]:
        """Runs episodes, and gives what the command prints.

        `env` is an id, a function that returns an environment or a vector, or one itself, which
        stays open. It gets the run's time limit, action repeats and frame stack; and its
        `env_kwargs` and `env_wrappers`, unless they are given. Those must be given for another
        environment, and so must a loaded run's wrappers and credentials. The other arguments are
        the command's flags.

        Returns:
            `mean_return`, `std_return`, `episodes` and `cut_episodes`; each episode's `returns` and
            `lengths`; and a `success_rate`, if any ended with `info["is_success"]`.
        """
        options = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "video": video}
        settings = flag_values.section(EvaluationSettings, options | {"stochastic": stochastic})
        with contextlib.ExitStack() as stack:
            if evaluating.is_instance(instance := env):
                if env_kwargs:
                    raise RunError(
                        "`env_kwargs` cannot apply to an environment that is made already."
                    )
                stack.enter_context(mock.patch.object(instance, "close", lambda: None, create=True))
                env, env_kwargs = lambda: instance, {}
            keywords = {"env_kwargs": env_kwargs, "env_wrappers": env_wrappers}
            given = flag_files.parse(GROUPS, [], keywords) | evaluating.environment_flags(env)
            cure = (
                None if self._is_own_run else "Give its `env_wrappers` again, or [] to go without."
            )
            frozen = self._frozen
            environment = on_environment(frozen.settings, given, cure)
            return evaluating.evaluate(lambda: frozen, frozen.policy.spec, environment, settings)

    def export(
        self,
        output: _Path,
        format: str = "saved_model",
        *,
        stochastic: bool = False,
        outputs: Sequence[str] = (),
    ) -> dict[str, str]:
        """Writes the policy, to run without this package.

        Args:
            output: The directory of a SavedModel, or a TFLite file. It replaces only an export.
            format: 'saved_model' or 'tflite'.
            stochastic: Whether it samples, from an input of uniform noise, and is not greedy.
            outputs: Any of 'leaves', 'log_prob', 'parameters' and 'value', beside the action.

        Returns:
            The type and meaning of each input of `serving_default`, by its name.
        """
        from seed_dist._learners.runs import exporting

        given = {"output": output, "format": format, "stochastic": stochastic, "outputs": outputs}
        serving = exporting.export(self._frozen, flag_values.section(ExportSettings, given))
        return {name: str(entry) for name, entry in serving.inputs.items()}

    def save(self, path: _Path) -> None:
        """Writes one checkpoint file, for `load_policy` and `init_checkpoint`.

        It has no optimiser, so no run resumes from it. It replaces only another saved policy.
        """
        file = files.local_path(os.fspath(path), "path")
        with files.writing(file, "path"):
            if files.holds_something(file) and not _is_a_saved_policy(file):
                raise RunError(f"{str(file)!r} exists, and is no saved policy, so it stays.")
            checkpoints.write(file, self._frozen.checkpoint())

    def __reduce__(self) -> tuple[Any, ...]:
        """As its checkpoint. The function of a user's torso comes too, if Keras needs it."""
        from seed_dist._learners.networks import stored_models

        checkpoint, data, network = self._frozen.checkpoint(), io.BytesIO(), None
        checkpoints.write_to(data, checkpoint)
        try:
            if self._network:
                stored_models.from_config(checkpoint.network)
        except RunError:
            network = (
                self._network.load() if isinstance(self._network, UserFunction) else self._network
            )
        return _unpickled, (data.getvalue(), network)


def starting_point(policy: TrainedPolicy) -> tuple[checkpoints.Checkpoint, _Network]:
    """What `init_checkpoint` takes of it: its checkpoint, and any function of its torso."""
    return policy._frozen.checkpoint(), policy._network


def _is_a_saved_policy(path: Path) -> bool:
    with contextlib.suppress(RunError):
        return path.is_file() and "state.steps" not in checkpoints.read(path).arrays
    return False


def _restored(checkpoint: checkpoints.Checkpoint, network: _Network) -> TrainedPolicy:
    from seed_dist._learners.runs import restoring

    return TrainedPolicy(restoring.load(checkpoint, network), False, network)


def _unpickled(data: bytes, network: _Network) -> TrainedPolicy:
    """Pickles name this function, so it keeps its name and its module."""
    return _restored(checkpoints.from_bytes(data, Path("pickle")), network)


def load_policy(
    logdir: _Path,
    *,
    checkpoint: str | int = "latest",
    network: str | Callable[[Any], Any] | None = None,
) -> TrainedPolicy:
    """The policy that any release saved. It needs no environment, and runs no code of the file's.

    Args:
        logdir: A run's directory, or a checkpoint file.
        checkpoint: Of a directory, the 'latest'; the 'best', which `eval_frames` keeps; or the one
            of so many frames.
        network: The function that made your own network, if it has layers that are neither
            Keras's nor registered with it.
    """
    path = files.local_path(os.fspath(logdir), "logdir")
    return _restored(store.require(path, "logdir", checkpoint), network)
