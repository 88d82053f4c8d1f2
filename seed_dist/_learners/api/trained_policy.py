"""A trained policy: acting, evaluating and exporting. TensorFlow loads with the first of them."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seed_dist._learners import files, flag_values
from seed_dist._learners.environments import making, validation
from seed_dist._learners.environments.env_spec import MASK_KEY, EnvSpec
from seed_dist._learners.environments.observations import Observation, Observed
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import store
from seed_dist._learners.runs.episodes import MAX_STEPS, EvaluationSettings, on_environment
from seed_dist._learners.runs.video import Video
from seed_dist._learners.settings import flag_files
from seed_dist._learners.settings.combined import GROUPS
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners import masks, values

if TYPE_CHECKING:
    from seed_dist._learners.runs.frozen_policy import FrozenPolicy
    from seed_dist.parametric_distribution import ParametricDistribution

FORMATS = "saved_model", "tflite"
_Path = str | os.PathLike[str]


class TrainedPolicy:
    """What `train` and `load_policy` give. Its weights and normaliser never change."""

    def __init__(self, frozen: "FrozenPolicy", is_own_run: bool) -> None:
        self._frozen, self._is_own_run, self._rng = frozen, is_own_run, np.random.default_rng()

    @property
    def distribution(self) -> "ParametricDistribution":
        """That of its actions."""
        return self._frozen.policy.distribution

    def act(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        *,
        mask: Any = None,
        greedy: bool = True,
    ) -> tuple[Any, np.ndarray | None]:
        """An action that is ready for `env.step`, and the state for the next call.

        Args:
            observation: One, as the environment gives it.
            state: From the call before; None at the start of an episode. It holds the memory of
                an LSTM, and for samples gSDE's noise. With neither it is None.
            mask: Which choices are allowed, in any form that `apply_mask` takes. One that the
                observation holds is found there.
            greedy: Whether to take the most likely action, and not a sample.
        """
        space, before = self._frozen.policy.action_layout.spec, self._state(state, greedy)
        row, flat = self._row(observation), self._flat_mask(observation, mask)
        actions, after = self._frozen.act(
            Observed(row, flat), before, None if greedy else self._rng
        )
        action = values.unbatch(space, values.to_env(space, actions))[0]
        return action, after[0] if after.size else None

    def _state(self, given: np.ndarray | None, greedy: bool) -> np.ndarray:
        """As one row. It may come from a call with the other value of `greedy`."""
        state = self._frozen.first_state(1, greedy)
        if given is None:
            return state
        shapes = [self._frozen.first_state(1, x)[0].shape for x in (greedy, not greedy)]
        if shapes == [(0,), (0,)]:
            raise RunError("This policy has no LSTM, so `state` must be None.")
        if np.shape(given) not in shapes:
            raise RunError(f"`state` must be None or of shape {shapes[0]}, not {np.shape(given)}.")
        state[0, : len(given)] = given[: state.size]
        if not np.isfinite(state).all():
            raise RunError("`state` is not finite. Pass what act gave, or None to start afresh.")
        return state

    def _row(self, observation: Any) -> Observation:
        spec, stack = self._frozen.policy.spec, self._frozen.settings.environment.frame_stack
        try:
            arrays = spec.tree.arrays(spec.seen(observation))
        except ValueError as error:
            hint = f", in a FrameStackObservation of {stack}" if stack > 1 else ""
            raise RunError(f"act takes one observation of the environment{hint}. {error}") from None
        row = tuple(
            x.astype(f.storage)[None] for x, f in zip(arrays, spec.tree.fields, strict=True)
        )
        if not spec.tree.is_finite(row):
            raise RunError(f"The observation is not finite: {observation!r}.")
        validation.check_choices(spec.tree, row)
        return row

    def _flat_mask(self, observation: Any, mask: Any) -> np.ndarray:
        spec, layout = self._frozen.policy.spec, self._frozen.policy.action_layout
        if mask is None and isinstance(observation, Mapping) and MASK_KEY in observation:
            mask = spec.mask_in(observation)
        if mask is None:
            if spec.mask_source:
                raise RunError(
                    "This policy was trained with masks, and has not learned to avoid what they "
                    "forbid. Pass `mask`; one that is all true allows every action."
                )
            return np.zeros((1, 0), bool)
        flat = masks.flat_mask(layout, mask)
        if flat.size != layout.param_size:
            raise RunError(f"act takes one mask, but got a batch of {list(flat.shape[:-1])}.")
        return flat.reshape(1, -1)

    def evaluate(
        self,
        env: str | Callable[..., Any],
        episodes: int = 20,
        *,
        seed: int = 0,
        max_steps: int = MAX_STEPS,
        stochastic: bool = False,
        video: _Path | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        env_wrappers: Any = None,
    ) -> dict[str, Any]:
        """`mean_return`, `std_return`, `episodes` and `cut_episodes`, as the command prints.

        `env` is an id, or a function that returns an environment. It gets the run's time limit,
        action repeats and frame stack; and its `env_kwargs` and `env_wrappers`, unless they are
        given. Those must be given for another environment, and so must a loaded run's wrappers
        and credentials. The other arguments are the command's flags.
        """
        keywords = {"env_kwargs": env_kwargs, "env_wrappers": env_wrappers}
        given = flag_files.parse(GROUPS, [], keywords) | environment_flags(env)
        cure = None if self._is_own_run else "Give its `env_wrappers` again, or [] to go without."
        environment = on_environment(self._frozen.settings, given, cure)
        options = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "video": video}
        settings = flag_values.section(EvaluationSettings, options | {"stochastic": stochastic})
        return evaluate(lambda: self._frozen, self._frozen.policy.spec, environment, settings)

    def export(self, output: _Path, format: str = "saved_model") -> dict[str, str]:
        """Writes the greedy policy, to run without this package.

        Args:
            output: The directory of a SavedModel, or a TFLite file. It replaces only an export.
            format: 'saved_model' or 'tflite'.

        Returns:
            The type and meaning of each input of `serving_default`, by its name.
        """
        path = export_path(output, format)

        from seed_dist._learners.runs import exporting

        write = exporting.to_tflite if format == "tflite" else exporting.to_saved_model
        with files.writing(path):
            inputs = write(self._frozen, path)
        return {x.name: f"{x.dtype.name}{x.shape.as_list()}, {meaning}" for x, meaning in inputs}


def environment_flags(env: Any) -> dict[str, Any]:
    """`env_name` and `env_factory`, for an id or a function."""
    if isinstance(env, str):
        return {"env_name": env, "env_factory": None}
    if callable(env):
        return {"env_name": None, "env_factory": UserFunction.of(env, "env_factory")}
    raise RunError(
        f"`env` must be an id, or a function that makes a new environment, but got {env!r}. "
        "Each of --num_envs needs its own, as `lambda: gymnasium.make(...)` gives."
    )


def export_path(output: _Path, format: str) -> Path:
    """Where to export, if that suits the format."""
    if format not in FORMATS:
        raise RunError(f"--format must be one of {', '.join(FORMATS)}, but got {format!r}.")
    path, is_file = files.local_path(os.fspath(output), "output"), format == "tflite"
    if os.path.exists(path) and path.is_dir() == is_file:
        kind = "file" if is_file else "directory"
        raise RunError(f"--output={os.fspath(output)!r} must be a {kind}.")
    return path


def evaluate(
    get_policy: Callable[[], "FrozenPolicy"],
    trained_on: EnvSpec,
    environment: EnvironmentSettings,
    settings: EvaluationSettings,
) -> dict[str, Any]:
    """Checks the environment, and only then gets the policy, which may be slow to load."""
    video = Video(settings.video) if settings.video else None
    environment = making.for_rendering(environment) if video else environment
    with contextlib.ExitStack() as stack:
        probe = stack.enter_context(
            contextlib.closing(Probe(environment, settings.seed, settings.width))
        )
        if difference := probe.spec.difference_from(trained_on):
            raise RunError(f"The policy belongs to another environment: {difference}.")

        from seed_dist._learners.runs import evaluation

        frozen = get_policy()
        actor = evaluation.actor_for(frozen, environment, probe)
        stack.callback(actor.close)
        repeats = environment.num_action_repeats
        watch = stack.enter_context(video.recording(repeats)) if video else None
        return evaluation.run_episodes(frozen, actor, settings, watch)


def load_policy(
    logdir: _Path, *, checkpoint: str = "latest", network: str | Callable[[Any], Any] | None = None
) -> TrainedPolicy:
    """The policy that any release saved. It needs no environment, and runs no code of the file's.

    Args:
        logdir: A run's directory, or a checkpoint file.
        checkpoint: Of a directory, the 'latest'; or the 'best', which `eval_frames` keeps.
        network: The function that made your own network, if it has layers that are neither
            Keras's nor registered with it.
    """
    found = store.require(files.local_path(os.fspath(logdir), "logdir"), "logdir", checkpoint)

    from seed_dist._learners.runs import restoring

    return TrainedPolicy(restoring.load(found, network), False)
