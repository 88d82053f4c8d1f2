"""Training from Python. TensorFlow loads only once the flags and the environment have passed."""

import contextlib
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from seed_dist._src.actors.environments import Probe
from seed_dist._src.api.trained_policy import TrainedPolicy
from seed_dist._src.arguments import keywords
from seed_dist._src.errors import RunError
from seed_dist._src.networks import pictures
from seed_dist._src.runs import sizes
from seed_dist._src.runs.logdir import Launch
from seed_dist._src.runs.settings import Settings, check_not_hidden

if TYPE_CHECKING:
    from seed_dist._src.training.trainer import Trainer

Callback = Callable[[dict[str, Any], TrainedPolicy], Any]


class _Unset(str):
    """A default that gives way to a flag file."""


_MLP = _Unset("mlp")


def run(settings: Settings, callback: Callback | None = None) -> "Trainer":
    """Checks, trains to the end or to a signal, and gives the trainer with its progress."""
    launch = Launch.of(settings)
    check_not_hidden(settings.flags)
    sizes.check_limits(settings)
    with contextlib.closing(Probe(settings.environment.source)) as made:
        made.say_if_repeats_multiply(settings.environment.num_action_repeats)
        sizes.check_memory(settings, made.spec)
        if settings.network.is_mlp:
            pictures.hint_at_convolution(made.spec)

        from seed_dist._src.training.trainer import Trainer

        trainer = Trainer(settings, made.spec, launch)
        trainer.run(made, callback and (lambda line, x: callback(line, TrainedPolicy(x, True))))
    return trainer


def train(
    env: str | Callable[..., Any] | None,
    *,
    network: str | Callable[[Any], Any] = _MLP,
    callback: Callback | None = None,
    **flags: Any,
) -> TrainedPolicy:
    """Does what `seed-dist train` does. A signal saves, and then acts as it usually would.

    Args:
        env: An id, or a function that returns a new environment; None for that of a `flagfile`.
        network: 'mlp', 'small_conv', 'nature' or 'impala'; or a function from the observation
            space to a Keras 3 model, which maps a batch of observations to `[batch, width]`.
        callback: Called with each line of metrics and the policy so far. True ends the run.
        **flags: The command's, by name. Lists, dicts and functions may stand for their text.
            With no `logdir`, nothing is written.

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
    if callable(network):
        flags |= {"network": "mlp", "network_factory": network}
    elif network is not _MLP:
        flags["network"] = network
    overrides = {} if env is None else keywords.environment_flags(env)
    trainer = run(keywords.settings_of(flags, overrides), callback)
    if trainer.interruption.signal:
        signal.raise_signal(trainer.interruption.signal)
    return TrainedPolicy(trainer.frozen(), True)
