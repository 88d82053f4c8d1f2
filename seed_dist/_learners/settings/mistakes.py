"""Flags that are within their ranges, and still cannot be what was meant. Loads no TensorFlow."""

import logging
import math
from collections.abc import Iterator

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import Settings, default_for
from seed_dist._src.for_learners import limits, specs


def check(settings: Settings, spec: EnvSpec, resumed: Settings | None) -> None:
    """Refuses such a flag, unless the run that is `resumed` has had it all along."""
    for name, message in (*settings.agent.mistakes(), *_unfit_for_space(settings, spec.action)):
        if not (resumed and resumed.flags[name] == settings.flags[name]):
            raise RunError(message)
    if not resumed and (reason := limits.coarse_box(spec.action)):
        raise RunError(reason)
    agent, others = settings.run.agent, settings.other_agents.items()
    if unread := [f"--{name}" for name, value in others if value != default_for(agent, name)]:
        logging.getLogger("seed_dist").warning("--agent=%s ignores %s.", agent, ", ".join(unread))


def _unfit_for_space(settings: Settings, action: specs.Spec) -> Iterator[tuple[str, str]]:
    base = settings.action.action_base
    has_floats = any(isinstance(leaf, specs.Floats) for _, leaf in specs.leaves(action))
    if base == "deterministic" and has_floats:
        yield (
            "action_base",
            "--action_base=deterministic never explores, so no agent here can learn it. It is for "
            "a learner of your own, such as TD3.",
        )
    target = settings.agent.target_entropy
    most = specs.most_entropy(specs.on_simplices(action) if base == "dirichlet" else action)
    least = -math.inf if has_floats else 0
    if target is not None and not least <= target < most:  # Its cost would grow without end.
        yield (
            "target_entropy",
            f"--target_entropy={target:g} cannot be reached: the entropy of {action}, rescaled to "
            f"±1, lies between {least:g} and {most:.4g}.",
        )
