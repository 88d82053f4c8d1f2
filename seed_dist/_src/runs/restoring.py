"""From a checkpoint to a run's progress, or to a policy. It comes back the same, or is refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seed_dist._src import user_code
from seed_dist._src.backends import devices
from seed_dist._src.errors import RunError
from seed_dist._src.networks import stored_models, torsos, weights
from seed_dist._src.networks.torsos import Torso
from seed_dist._src.runs import checkpoints, format_1, format_2
from seed_dist._src.runs.checkpoints import Checkpoint
from seed_dist._src.runs.models import FrozenPolicy, Player, agent_for
from seed_dist._src.runs.progress import FINGERPRINT, Progress

_SPARE_VARIABLES = 2**8  # For those that no checkpoint holds, such as dropout's seeds.


def load(checkpoint: Checkpoint, network: str | Callable[..., Any] | None = None) -> FrozenPolicy:
    """Runs no code that the file names, and makes no more weights than it holds.

    Args:
        checkpoint: Of any format.
        network: The user's factory of the torso, to use in place of the file's Keras config.
    """
    devices.grow_gpu_memory_on_demand()
    settings, spec, torso = checkpoint.settings, checkpoint.spec, None
    if network and not settings.network.network_factory:
        raise RunError(f"The checkpoint has --network={settings.network.network}, not your own.")
    if network:
        factory = user_code.named(network) if callable(network) else network
        given = settings.replaced(network_factory=factory)
        torso = torsos.make_torso(spec, given.network, given.run.seed)
    with checkpoints.using(checkpoint.path):
        with weights.at_most(checkpoint.most_values, len(checkpoint.arrays) + _SPARE_VARIABLES):
            if settings.network.network_factory and not torso:
                torso = torsos.rebuilt(
                    spec, settings.network, settings.run.seed, checkpoint.network
                )
            agent = agent_for(spec, settings, torso)
        if agent.policy.layout.size > checkpoint.most_values:
            raise RunError(weights.TOO_MANY)
        fresh = Progress.starting(agent, agent.policy.layout.initial(None))
    progress = restored(checkpoint, fresh, agent.policy.torso if network else None)
    return FrozenPolicy.of(Player(agent.policy, settings), progress)


def restored(checkpoint: Checkpoint, fresh: Progress, given: Torso | None) -> Progress:
    """The progress that a checkpoint holds.

    Args:
        checkpoint: Of any format.
        fresh: That of a new run with the network to restore into.
        given: That network's torso, if a user's factory has made it.
    """
    with checkpoints.using(checkpoint.path):
        differences = []
        if given and checkpoint.network:
            config = stored_models.to_config(given.model)
            differences = stored_models.differences(checkpoint.network, config)
        if certain := [x for x in differences if x.is_stock]:
            raise RunError(f"It does not fit the network: {certain[0].text}.")
        progress = fresh.with_arrays(_arrays_like(checkpoint, fresh))
        saved, fingerprint = checkpoint.arrays.get(FINGERPRINT), fresh.fingerprint
        if saved is None or not fingerprint or fingerprint.matches(progress.state.weights, saved):
            return progress
        cause = differences[0].text if differences else "its code or its constants differ"
        raise RunError(
            f"With the same weights, the network gives other features than it did: {cause}. Give "
            "the function that it was trained with, as load_policy's `network` or as "
            "--network_factory."
        )


def _arrays_like(checkpoint: Checkpoint, fresh: Progress) -> dict[str, np.ndarray]:
    """The checkpoint's arrays, which must have the shapes of `fresh`, and no other weight."""
    arrays, like = checkpoint.arrays, fresh.learned_arrays()
    shapes = {name: x.shape for name, x in like.items()}
    if checkpoint.version == 1:
        arrays = format_1.upgraded(arrays, checkpoint.settings.flags, shapes)
    elif checkpoint.version == 2 and fresh.fingerprint:
        arrays = format_2.upgraded(arrays, checkpoint.network, fresh.fingerprint.model, like)
    if checkpoint.version < 3:
        arrays = format_2.with_same_scales(arrays)
    for name in (*shapes, *(name for name in arrays if name.startswith("weights/"))):
        found, wanted = arrays[name].shape if name in arrays else None, shapes.get(name)
        if found != wanted:
            raise RunError(
                f"It does not fit the network: the shape of {name} is {found} in the file, and "
                f"{wanted} here."
            )
    return arrays
