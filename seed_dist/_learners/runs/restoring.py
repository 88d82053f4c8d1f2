"""From a checkpoint to a run's progress, or to a policy. It comes back the same, or is refused."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.registry import make_agent
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks import stored_models, torsos, weights
from seed_dist._learners.networks.fingerprints import Fingerprint
from seed_dist._learners.networks.normalizers import Normalizers
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.runs import checkpoints, format_1, format_2
from seed_dist._learners.runs.building import policy_for
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.progress import FINGERPRINT, Progress
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners.tensors import devices

_SPARE_VARIABLES = 2**8  # For those that no checkpoint holds, such as dropout's seeds.


def load(
    checkpoint: Checkpoint, network: str | Callable[..., Any] | UserFunction | None = None
) -> FrozenPolicy:
    """Runs no code that the file names, and makes no more weights than it has.

    Args:
        checkpoint: Of any format.
        network: The user's factory of the torso, to use in place of the file's Keras config.
    """
    devices.grow_gpu_memory_on_demand()
    settings, spec = checkpoint.settings.replaced(mixed_precision=False), checkpoint.spec
    is_users, seed, torso = bool(settings.network.network_factory), settings.run.seed, None
    if network and not is_users:
        raise RunError(f"The checkpoint has --network={settings.network.network}, not your own.")
    if network:
        torso = torsos.make_torso(spec, settings.replaced(network_factory=network).network, seed)
    with checkpoints.using(checkpoint.path):
        with _within_its_size(checkpoint):
            if is_users and not torso:
                torso = torsos.rebuilt(spec, settings.network, seed, checkpoint.network)
            policy = policy_for(spec, settings, torso)
        fingerprint = Fingerprint(policy) if is_users else None
        like = _arrays_like(checkpoint, policy, policy.weight_layout)
        arrays = _verified(checkpoint, like, policy, fingerprint, compares_config=bool(network))

    def add_critics() -> tuple[Agent, np.ndarray]:
        with checkpoints.using(checkpoint.path):
            with _within_its_size(checkpoint):
                agent = make_agent(policy, settings.agent)
            like = _arrays_like(checkpoint, policy, agent.weight_layout)
            arrays = _verified(checkpoint, like, policy, fingerprint, compares_config=False)
        return agent, agent.weight_layout.pack(arrays, "weights/")

    flat, normalizers = (
        policy.weight_layout.pack(arrays, "weights/"),
        Normalizers.from_arrays(arrays),
    )
    return FrozenPolicy(policy, settings, normalizers, checkpoint.frames, flat, add_critics)


def _within_its_size(checkpoint: Checkpoint) -> contextlib.AbstractContextManager[None]:
    return weights.at_most(checkpoint.most_values, len(checkpoint.arrays) + _SPARE_VARIABLES)


def _arrays_like(
    checkpoint: Checkpoint, policy: Policy, layout: weights.WeightLayout
) -> dict[str, np.ndarray]:
    """The weights of the layout and the normalisers, by their names in a checkpoint."""
    if layout.size > checkpoint.most_values:
        raise RunError(weights.TOO_MANY)
    like = {f"weights/{name}": x for name, x in layout.named(layout.initial(None)).items()}
    return like | Normalizers.empty(policy.encoder.measured_size).to_arrays()


def restored(checkpoint: Checkpoint, fresh: Progress, policy: Policy) -> Progress:
    """The progress in a checkpoint of any format. `fresh` is that of a new run of this policy."""
    with checkpoints.using(checkpoint.path):
        like, fingerprint = fresh.learned_arrays(), fresh.fingerprint
        return fresh.with_arrays(
            _verified(checkpoint, like, policy, fingerprint, bool(fingerprint))
        )


def _verified(
    checkpoint: Checkpoint,
    like: dict[str, np.ndarray],
    policy: Policy,
    fingerprint: Fingerprint | None,
    compares_config: bool,
) -> dict[str, np.ndarray]:
    """The checkpoint's arrays in the newest format, if they belong to this network.

    Args:
        checkpoint: Of any format.
        like: Arrays with the names and the shapes that are wanted.
        policy: The network to restore into.
        fingerprint: Of its torso, if that is a user's.
        compares_config: Whether that torso came from a factory, and not from the file's config.
    """
    differences = []
    if compares_config and checkpoint.network:
        config = stored_models.to_config(policy.torso.model)
        differences = stored_models.differences(checkpoint.network, config)
    if certain := [x for x in differences if x.is_stock]:
        raise RunError(f"It does not fit the network: {certain[0].text}.")
    arrays, shapes = checkpoint.arrays, {name: x.shape for name, x in like.items()}
    with_critics = "weights/log_entropy_cost" in like
    if checkpoint.version == 1:
        arrays = format_1.upgraded(arrays, checkpoint.settings.recorded, shapes, with_critics)
    elif checkpoint.version == 2 and fingerprint:
        arrays = format_2.upgraded(arrays, checkpoint.network, policy.torso.model, like)
    if checkpoint.version < 3:
        arrays = format_2.with_same_scales(arrays)
    start = "weights/" if with_critics else "weights/policy/"
    for name in (*shapes, *(name for name in arrays if name.startswith(start))):
        found, wanted = arrays[name].shape if name in arrays else None, shapes.get(name)
        if found != wanted:
            raise RunError(
                f"It does not fit the network: the shape of {name} is {found} in the file, and "
                f"{wanted} here."
            )
    saved = arrays.get(FINGERPRINT)
    if saved is None or not fingerprint:
        return arrays
    if fingerprint.matches(policy.weight_layout.pack(arrays, "weights/"), saved):
        return arrays
    cause = differences[0].text if differences else "its code or its constants differ"
    raise RunError(
        f"With the same weights, the network gives other features than it did: {cause}. Give "
        "the function that it was trained with, as load_policy's `network` or as "
        "--network_factory."
    )
