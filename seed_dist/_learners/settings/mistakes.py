"""Flags that are within their ranges, and still cannot be what was meant. Loads no TensorFlow."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator

from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import Settings, default_for
from seed_dist._src.for_learners import limits, specs


def check(settings: Settings, action: specs.Spec, resumed: Settings | None) -> None:
    """Refuses such a flag, unless the run that is `resumed` has had it all along.

    `action` is the space as its distribution has it, with any Box of shares marked so.
    """
    each = settings.agent.mistakes(), _without_effect(settings), _unfit_for_space(settings, action)
    for name, message in itertools.chain(*each):
        if not (resumed and resumed.flags[name] == settings.flags[name]):
            raise RunError(message)
    if not resumed and (reason := limits.coarse_box(action)):
        raise RunError(reason)
    agent, others = settings.run.agent, settings.other_agents.items()
    if unread := [f"--{name}" for name, value in others if value != default_for(agent, name)]:
        logging.getLogger("seed_dist").warning("--agent=%s ignores %s.", agent, ", ".join(unread))


def _without_effect(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings.run.eval_env_kwargs and not settings.run.eval_frames:
        yield "eval_env_kwargs", "--eval_env_kwargs needs --eval_frames above 0."
    covers_all = "" in (settings.network.continuous_config or {})
    for field in dataclasses.fields(settings.action) if covers_all else ():
        if field.name in settings.given and settings.flags[field.name] != field.default:
            yield field.name, f"Give one of --{field.name} and a continuous_config for every Box."


def _unfit_for_space(settings: Settings, action: specs.Spec) -> Iterator[tuple[str, str]]:
    parts = {"": vars(settings.action)} | (settings.network.continuous_config or {})
    bases = {str(entry.get("action_base")).lower() for entry in parts.values()}
    has_floats = any(isinstance(leaf, specs.Floats) for _, leaf in specs.leaves(action))
    if "deterministic" in bases and has_floats:
        yield (
            "action_base",
            "--action_base=deterministic never explores, so no agent here can learn it. It is for "
            "a learner of your own, such as TD3.",
        )
    target = settings.agent.target_entropy
    most = specs.most_entropy(action)
    least = -math.inf if has_floats else 0
    if target is not None and not least <= target < most:  # Its cost would grow without end.
        yield (
            "target_entropy",
            f"--target_entropy={target:g} cannot be reached: the entropy of {action}, rescaled to "
            f"±1, lies between {least:g} and {most:.4g}.",
        )
