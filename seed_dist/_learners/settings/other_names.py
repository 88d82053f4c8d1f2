"""What to give in place of a flag of SEED RL, Stable-Baselines3 or CleanRL."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

# Flags that take the same value under our name.
_SAME_VALUE = {
    **dict.fromkeys(("env", "env_id"), "env_name"),
    **dict.fromkeys(("n_steps", "num_steps"), "unroll_length"),
    **dict.fromkeys(("n_epochs", "update_epochs"), "epochs"),
    "algo": "agent",
    "buffer_size": "replay_size",
    "ent_coef": "entropy_cost",
    "gae_lambda": "lambda_",
    "gamma": "discounting",
    "job-dir": "logdir",
    "learning_starts": "replay_start",
    "log_frequency": "log_frames",
    "lr": "learning_rate",
    "max_grad_norm": "max_gradient_norm",
    "n_envs": "num_envs",
    "stack_size": "frame_stack",
    "tau": "polyak",
    "total_timesteps": "total_environment_frames",
    "vf_coef": "baseline_cost",
}

# SEED RL's flags whose value does not carry over.
_NO_VALUE = {
    **dict.fromkeys(
        ("run_mode", "server_address", "task"),
        "Leave it out: one command starts the learner and its --num_actors.",
    ),
    **dict.fromkeys(("logtostderr", "pdb_post_mortem"), "Leave it out: messages go to stderr."),
    **dict.fromkeys(
        ("num_eval_envs", "num_eval_actors"),
        "Here evaluation has one environment, and runs every --eval_frames.",
    ),
    **dict.fromkeys(
        ("gin_config", "gin_bindings"),
        "Here those are flags. SEED RL's ppo.gin is --state_independent_std "
        "--action_gaussian_std_fn=safe_exp --action_min_gaussian_std=0.001 "
        "--action_std_for_zero_param=1.",
    ),
    "batch_mode": "Leave it out: minibatches are of shuffled steps, as with split.",
    "burn_in": "It is R2D2's, which runs only as SEED RL's own job.",
    "environment": "Leave it out, and give --env_name or --env_factory.",
    "reward_experiment": "Give it to your environment, in --env_kwargs.",
}

Flags = Mapping[str, Any]


def _number(flags: Flags, name: str, default: float = 0) -> float:
    """A flag's value. As in SEED RL, 0 stands for unset."""
    return float(flags.get(name) or 0) or default


def _flags(**values: float) -> str:
    return " ".join(f"--{name}={value:.10g}" for name, value in values.items())


def _game(flags: Flags) -> str:
    if (game := str(flags["game"]))[:1].isupper():
        return f"--flagfile=configs/shared/atari.flags --env_name=ale_py:ALE/{game}-v5"
    return "--env_name, with a registered id, or --env_factory"


def _ppo_batch(flags: Flags) -> str:
    """SEED RL's --batch_size is the unrolls of one minibatch, and ours of a whole update."""
    length = _number(flags, "unroll_length", 100)
    minibatch = _number(flags, "batch_size_transitions") / length or _number(flags, "batch_size", 2)
    unrolls = _number(flags, "step_size_transitions") / length or _number(
        flags, "step_size_unroll", minibatch * _number(flags, "num_minibatches", 1)
    )
    return _flags(unroll_length=length, batch_size=unrolls, num_minibatches=unrolls / minibatch)


def _schedule(flags: Flags) -> str:
    schedule = {0.0: "linear", 1.0: "constant"}.get(
        float(flags["lr_decay_multiplier"]), "linear, which falls to 0, or constant"
    )
    return f"--learning_rate_schedule={schedule}"


def _hidden_sizes(flags: Flags) -> str:
    size = _number(flags, "mlp_size", 256 if flags.get("agent") == "sac" else 64)
    layers = min(int(_number(flags, "n_mlp_layers", 2)), 100)
    return "--hidden_sizes=" + ",".join([f"{size:g}"] * layers)


def _actors_on_workers(flags: Flags) -> str:
    actors = _number(flags, "workers", 1) * _number(flags, "actors_per_worker", 1)
    return _flags(num_actors=actors, num_envs=actors)


def _actors_of_a_batch(flags: Flags) -> str:
    return _flags(num_actors=_number(flags, "num_envs", 4) / _number(flags, "env_batch_size", 1))


def _updates_per_frame(flags: Flags) -> str:
    transitions = _number(flags, "batch_size", 256) * _number(flags, "unroll_length", 1)
    return _flags(updates_per_frame=_number(flags, "replay_ratio") / transitions)


def _replay_start(flags: Flags) -> str:
    unrolls = _number(flags, "replay_buffer_min_size")
    return _flags(replay_start=unrolls * _number(flags, "unroll_length", 100))


# SEED RL's flags whose value converts. A flag that is not given has SEED RL's default.
_CONVERSIONS: dict[str, Callable[[Flags], str]] = {
    **dict.fromkeys(
        ("batch_size_transitions", "step_size_transitions", "step_size_unroll"), _ppo_batch
    ),
    **dict.fromkeys(("mlp_size", "n_mlp_layers"), _hidden_sizes),
    **dict.fromkeys(("workers", "actors_per_worker"), _actors_on_workers),
    "env_batch_size": _actors_of_a_batch,
    "game": _game,
    "lr_decay_multiplier": _schedule,
    "replay_buffer_min_size": _replay_start,
    "replay_ratio": _updates_per_frame,
}


def advice(name: str, flags: Flags, is_known: Callable[[str], bool]) -> str | None:
    """A sentence on an unknown flag, or None if it is no other program's either.

    Args:
        name: The flag's.
        flags: The value of each flag that was given, ours or not.
        is_known: Whether the command has a flag of some name.
    """
    if is_known(ours := _SAME_VALUE.get(name, "")):
        return f"Here that is --{ours}" + ("." if flags[name] is None else f"={flags[name]}.")
    if not is_known("agent"):  # The rest are flags of training.
        return None
    if name in _CONVERSIONS:
        with contextlib.suppress(ValueError, TypeError, ArithmeticError):  # It is no number.
            return f"Here that is {_CONVERSIONS[name](flags)}."
    return _NO_VALUE.get(name)
