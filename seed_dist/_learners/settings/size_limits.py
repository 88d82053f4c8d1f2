"""Refusing a run that is too large, before anything is allocated. Loads no TensorFlow.

Only training checks these, so they never keep a checkpoint from being evaluated or exported.
"""

import dataclasses
import itertools

import psutil

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.for_learners import specs

_FLOAT = 4
_GATES = 4  # Of an LSTM.
_COPIES = 4  # The weights, their gradient, and Adam's two moments.


def check_limits(settings: Settings) -> None:
    """Holds each flag that the run uses to its own limit."""
    for section in settings.sections.values():
        for field in (x for x in dataclasses.fields(section) if "limit" in x.metadata):
            value, limit = getattr(section, field.name), field.metadata["limit"]
            largest = max(value, default=0) if isinstance(value, tuple) else value
            if largest and largest > limit:
                raise RunError(f"--{field.name} is limited to {limit:,}, but got {largest:,}.")


def check_memory(settings: Settings, spec: EnvSpec) -> None:
    """Holds what flags ask for together to this machine's memory. Each figure is a lower bound."""
    agent, network = settings.agent, settings.network
    step = spec.tree.row_bytes + _FLOAT * (spec.action.size + 1)
    widths = (
        (specs.feature_size(spec.observation), *network.hidden_sizes) if network.is_mlp else (1,)
    )
    hidden = sum(a * b for a, b in itertools.pairwise(widths))
    head = (network.lstm_size or widths[-1]) * specs.feature_size(spec.action)
    needs = {
        "--hidden_sizes": _FLOAT * _COPIES * ((1 if network.share_torso else 2) * hidden + head),
        "--lstm_size": _FLOAT * _COPIES * _GATES * network.lstm_size**2,
        "--unroll_length, with --num_envs and --batch_size,": (
            step * agent.unroll_length * agent.unrolls_per_update
        ),
        "--inference_batch_size": _FLOAT * sum(widths) * (settings.job.inference_batch_size or 1),
        **agent.memory_needs(step, settings.run.total_environment_frames),
    }
    memory = psutil.virtual_memory().total + psutil.swap_memory().total
    if sum(needs.values()) > memory:
        flags, size = max(needs.items(), key=lambda need: need[1])
        raise RunError(
            f"The run needs at least {sum(needs.values()) / 1e9:,.1f} GB of memory, and this "
            f"machine has {memory / 1e9:,.1f}. {flags} asks for {size / 1e9:,.1f} of that."
        )
