"""Training from Python. TensorFlow loads only once the flags and the environment have passed."""

import contextlib
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from seed_dist._learners.api.evaluating import environment_flags
from seed_dist._learners.api.trained_policy import TrainedPolicy, starting_point
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.errors import RunError
from seed_dist._learners.flag_values import check_not_hidden
from seed_dist._learners.networks import pictures
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.logdir import Launch
from seed_dist._learners.settings import flag_files, size_limits, tf_config
from seed_dist._learners.settings.combined import GROUPS, Settings

if TYPE_CHECKING:
    from seed_dist._learners.training.trainer import Trainer

Callback = Callable[[dict[str, Any], TrainedPolicy], Any]


def _with_vectors(settings: Settings, width: int, actors: int) -> Settings:
    """Each actor steps one of the vectors that a function makes, so their width sets `num_envs`."""
    if "num_envs" in settings.given and settings.agent.num_envs != actors * width:
        each = f", and each of {actors} actors steps one" if actors > 1 else ""
        raise RunError(
            f"--num_envs={settings.agent.num_envs}, but the vector has {width} environments{each}. "
            f"Leave the flag out, or give {actors * width}."
        )
    size_limits.check_limits(settings := settings.replaced(num_envs=actors * width))
    return settings


def run(
    settings: Settings, callback: Callback | None = None, start: Checkpoint | None = None
) -> "Trainer":
    """Checks, trains to the end or to a signal, and gives the trainer with its progress.

    `start` stands for the file of `--init_checkpoint`.
    """
    launch = Launch.of(settings)
    launch = launch._replace(init_checkpoint=start or launch.init_checkpoint)
    check_not_hidden(settings.flags)
    size_limits.check_limits(settings)
    actors = settings.job.num_actors or tf_config.place_of(settings.job)[1]
    width = 1 if settings.job.num_actors else max(1, settings.agent.num_envs // actors)
    with contextlib.closing(Probe(settings.environment, width=width)) as probe:
        if probe.width and not settings.environment.vector_env:
            settings = _with_vectors(settings, probe.width, actors)
        probe.say_if_repeats_multiply(settings.environment.num_action_repeats)
        size_limits.check_memory(settings, probe.spec)
        if settings.network.is_mlp and not launch.init_checkpoint:
            pictures.hint_at_convolution(probe.spec)

        from seed_dist._learners.training.trainer import Trainer

        trainer = Trainer(settings, probe.spec, launch)
        trainer.run(probe, callback and (lambda line, x: callback(line, TrainedPolicy(x, True))))
    return trainer


def train(
    env: str | Callable[..., Any] | None,
    *,
    network: str | Callable[[Any], Any] | None = None,
    callback: Callback | None = None,
    **flags: Any,
) -> TrainedPolicy:
    """Does what `seed-dist train` does. A signal saves, and then acts as it usually would.

    Args:
        env: An id, or a function that returns a new environment or a vector of them; None for
            that of a `flagfile`.
        network: 'mlp', 'small_conv', 'nature' or 'impala'; or a function from the observation
            space to a Keras 3 model, which maps a batch of observations to `[batch, width]`.
            None is 'mlp', or that of a `flagfile`.
        callback: Called with each line of metrics and the policy so far. True ends the run. What
            it adds to the line is logged.
        **flags: The command's, by name. Lists, dicts and functions may stand for their text.
            `init_checkpoint` may be a `TrainedPolicy`, and `continuous_config` what the library's
            factory takes. With no `logdir`, nothing is written.

    Returns:
        The policy as the run left it.

    Raises:
        ValueError: For a mistake, or a run that cannot go on.
    """
    if not (callback is None or callable(callback)):
        raise RunError(f"`callback` must be a function, but got {callback!r}.")
    if hasattr(network, "stateless_call") and not isinstance(network, type):
        raise RunError("`network` must make the model from the space, as `lambda space: ...` does.")
    if env is not None and (named := {"env_name", "env_factory"} & flags.keys()):
        raise RunError(f"Give one of `env` and `{named.pop()}`.")
    start = None
    if isinstance(flags.get("init_checkpoint"), TrainedPolicy):
        start, factory = starting_point(flags["init_checkpoint"])
        flags["init_checkpoint"] = "<policy>"  # So that its record passes for no run from scratch.
        if factory and network is None and not flags.get("network_factory"):
            flags |= {"network": "mlp", "network_factory": factory}
    if flags.get("continuous_config") is not None:
        from seed_dist._learners.networks import action_configs

        flags["continuous_config"] = action_configs.as_flag(flags["continuous_config"])
    if callable(network):
        flags |= {"network": "mlp", "network_factory": network}
    elif network is not None:
        flags["network"] = network
    given = flag_files.parse(GROUPS, [], flags) | ({} if env is None else environment_flags(env))
    trainer = run(Settings.from_flags(given), callback, start)
    if trainer.interruption.signal:
        signal.raise_signal(trainer.interruption.signal)
    return TrainedPolicy(trainer.frozen(), True)
