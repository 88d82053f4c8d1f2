"""Starting a new run from a trained policy, of any agent: what carries over, and what does not."""

import itertools
import logging

import numpy as np

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.networks.policy_heads import PolicyHead
from seed_dist._learners.runs import restoring
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.progress import Progress
from seed_dist._learners.settings.combined import MODEL_FLAGS, SCALE_FLAGS, Settings

_NAME = "--init_checkpoint"
# The policy's parts, each of which reads the one before, by how the names of their weights start.
_PARTS = {
    "torso": "policy/torso/",
    "LSTM": "policy/lstm/",
    "policy's layers": "policy/hidden/",
    "head": "policy/head/",
    "autoregressive layer": "policy/autoregressive/",
    "gSDE's scales": "policy/gsde/",
}
# The flags that change what a part's weights mean, though not their shapes.
_READ_BY = {
    "policy's layers": {"activation"},
    "head": {"action_base", "continuous_config"},
    "critics": {"activation", "normalize_rewards"},
    "entropy cost": {"normalize_rewards"},
}
_KERNEL, _BIAS, _SCALES = (f"policy/head/{name}" for name in ("kernel", "bias", "scales"))
_COST = "log_entropy_cost"
_SETTLED_FRAMES, _MOST_SLOWING = 1e6, 100
Shapes = dict[str, tuple[int, ...]]
Arrays = dict[str, np.ndarray]


def load(start: Checkpoint, settings: Settings, spec: EnvSpec) -> FrozenPolicy:
    """Its policy, if that has the new run's torso, and its spaces but for their bounds."""
    network = settings.network
    flags = ["network", "picture_axes"]
    flags += ["hidden_sizes", "activation"] if network.is_mlp else []
    # Two factories may have any names: loading compares what they make.
    if not (network.network_factory and start.settings.network.network_factory):
        flags.insert(0, "network_factory")
    start.check_flags(settings, flags, _NAME)
    if spec.difference_from(start.spec) and (
        difference := spec.without_bounds().difference_from(start.spec.without_bounds())
    ):
        raise RunError(f"{_NAME} belongs to another run: {difference}.")
    return restoring.load(start, None if network.has_stored_torso else network.network_factory)


def _parts(agent: Agent) -> dict[str, Shapes]:
    shapes = agent.weight_layout.shapes
    parts = {
        part: {name: x for name, x in shapes.items() if name.startswith(start)}
        for part, start in _PARTS.items()
    }
    # Heads of one size fit, whether their stds depend on the state or not.
    parts["head"] = {_KERNEL: (shapes[_KERNEL][0], agent.distribution.param_size)}
    others = {k: x for k, x in shapes.items() if not k.startswith("policy/") and k != _COST}
    cost: Shapes = {} if agent.target_entropy is None else {_COST: ()}
    return parts | {"critics": others, "entropy cost": cost}


def _fitting_parts(old: Agent, new: Agent, changed: set[str]) -> list[str]:
    """Those whose weights mean in the new agent what they did. `changed` are flags."""
    old_parts, new_parts = _parts(old), _parts(new)

    def fits(part: str) -> bool:
        has_other_meaning = new_parts[part] and changed & _READ_BY.get(part, set())
        return old_parts[part] == new_parts[part] and not has_other_meaning

    fitting = list(itertools.takewhile(fits, _PARTS))
    return fitting + list(filter(fits, ["critics", "entropy cost"] if "LSTM" in fitting else []))


def _converted_head(old: PolicyHead, weights: Arrays, new: PolicyHead) -> Arrays:
    """The new head's weights. A std that comes to ignore the state starts afresh."""
    columns = np.arange(old.distribution.param_size)
    computed, now_computed = (np.setdiff1d(columns, x.shared_columns) for x in (old, new))
    kernel, (bias, scales) = (
        np.zeros((len(weights[_KERNEL]), len(columns))),
        np.zeros((2, len(columns))),
    )
    kernel[:, computed], bias[computed] = weights[_KERNEL], weights[_BIAS]
    scales[old.shared_columns] = weights.get(_SCALES, ())
    converted = {_KERNEL: kernel[:, now_computed], _BIAS: (bias + scales)[now_computed]}
    return converted | {_SCALES: scales[new.shared_columns]}


def _settled(moments: RunningMoments) -> RunningMoments:
    """Statistics that move as slowly as a long run's, since the torso was fitted to them.

    Those of a short run would follow the new frames at once, and ruin the policy before it learns.
    """
    weight = np.clip(_SETTLED_FRAMES, moments.weight, _MOST_SLOWING * moments.weight)
    return moments._replace(weight=np.asarray(weight))


def carry_over(old: FrozenPolicy, agent: Agent, settings: Settings, fresh: Progress) -> None:
    """Puts what suits the new run into its `fresh` progress, and says what that is."""
    (old_agent, flat), before, now = old.with_critics, old.settings.recorded, settings.recorded
    names = [x for x in dict.fromkeys((*MODEL_FLAGS, *SCALE_FLAGS)) if x != "network_factory"]
    changed = [name for name in names if before[name] != now[name]]
    fitting, parts = _fitting_parts(old_agent, agent, set(changed)), _parts(agent)
    if "torso" not in fitting:
        raise RunError(
            f"{_NAME} belongs to another run: its torso has other weights than this one."
        )
    weights = agent.weight_layout.named(np.asarray(fresh.state.weights))
    old_weights = old_agent.weight_layout.named(flat.numpy())
    weights |= {name: old_weights[name] for part in fitting for name in parts[part]}
    heads = old.policy.head, agent.policy.head
    if "head" in fitting:
        weights |= _converted_head(heads[0], old_weights, heads[1])
    fresh.state = State.initial(agent.weight_layout.pack(weights), agent.has_target)

    is_taken = {part: part in fitting for part, shapes in parts.items() if shapes}
    if len(heads[1].shared_columns) > len(heads[0].shared_columns):
        is_taken["std"] = False
    for flag, fields, what in (
        ("normalize_observations", ["observations"], "normaliser of observations"),
        ("normalize_rewards", ["returns", "reward_sizes"], "normaliser of rewards"),
    ):
        moments = {name: getattr(old.normalizers, name) for name in fields}
        if "observations" in moments:
            moments["observations"] = _settled(moments["observations"])
        fits = all(
            x.mean.shape == getattr(fresh.normalizers, k).mean.shape for k, x in moments.items()
        )
        if now[flag]:
            is_taken[what] = bool(before[flag]) and fits
        if is_taken.get(what):
            fresh.normalizers = fresh.normalizers._replace(**moments)
    is_taken["optimiser"] = False
    differences = "; ".join(f"--{x} was {before[x]!r}, and is {now[x]!r}" for x in changed)
    logging.getLogger("seed_dist").warning(
        "From %s, at its frame %s, this run takes: %s. These start afresh: %s.%s",
        _NAME,
        f"{old.frames:,}",
        ", ".join(part for part, taken in is_taken.items() if taken),
        ", ".join(part for part, taken in is_taken.items() if not taken),
        f" What differs: {differences}." if differences else "",
    )
