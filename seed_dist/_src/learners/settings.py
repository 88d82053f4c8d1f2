"""Everything that describes a training run. The command line makes a flag of each field."""

import dataclasses
import math
from typing import Any

from seed_dist._src.actors.environments import EnvSource
from seed_dist._src.errors import RunError
from seed_dist._src.flags import ACTION_FLAGS


def _setting(group: str, default: Any, description: str, **rules: Any) -> Any:
    """`default` may be a dict by agent. `rules` are `choices`, `low`, `above` and `high`."""
    metadata = {"group": group, "help": description, **rules}
    if isinstance(default, dict):
        return dataclasses.field(default=None, metadata={**metadata, "by_agent": default})
    return dataclasses.field(default=default, metadata=metadata)


def _by_agent(ppo: Any, vtrace: Any, sac: Any) -> dict[str, Any]:
    return {"ppo": ppo, "vtrace": vtrace, "sac": sac}


ENVIRONMENT, RUN, NETWORK, LEARNING = "Environment", "Run", "Network", "Learning"
_PPO, _SAC, _JOB = "PPO", "SAC", "Actors and replicas"


@dataclasses.dataclass(frozen=True)
class Settings:
    env_name: str | None = _setting(ENVIRONMENT, None, "A registered environment.")
    env_factory: str | None = _setting(
        ENVIRONMENT, None, "module:function that takes nothing and returns one environment."
    )
    env_api: str = _setting(
        ENVIRONMENT, "gymnasium", "The environment's library.", choices=("gymnasium", "gym")
    )

    agent: str = _setting(RUN, "ppo", "The learner.", choices=("ppo", "vtrace", "sac"))
    logdir: str | None = _setting(RUN, None, "Where to write. The same command again resumes.")
    seed: int = _setting(RUN, 0, "Seeds weights, noise and environments.", low=0, high=2**31 - 1)
    total_environment_frames: int = _setting(RUN, 200_000, "When to stop, over the job.", low=1)
    save_checkpoint_secs: float = _setting(RUN, 60.0, "Time between checkpoints.", low=0)
    init_checkpoint: str | None = _setting(
        RUN, None, "A checkpoint or logdir whose weights and normalisers start a new run."
    )
    log_frames: int = _setting(RUN, 2000, "Frames between lines of metrics.", low=1)
    max_bad_updates: int = _setting(
        RUN, 5, "Stop after this many updates in a row that are not finite.", low=1
    )

    hidden_sizes: tuple[int, ...] = _setting(NETWORK, (64, 64), "Widths of the hidden layers.")
    activation: str = _setting(
        NETWORK, _by_agent("tanh", "tanh", "relu"), "Of hidden layers.", choices=("tanh", "relu")
    )
    state_independent_std: bool = _setting(NETWORK, False, "Learn scales apart from the state.")
    normalize_observations: bool = _setting(
        NETWORK, _by_agent(True, True, False), "Standardise continuous observations."
    )

    num_envs: int = _setting(LEARNING, _by_agent(8, 16, 1), "Environments over the job.", low=1)
    unroll_length: int = _setting(LEARNING, _by_agent(128, 20, 16), "Steps an unroll.", low=1)
    batch_size: int | None = _setting(
        LEARNING,
        _by_agent(None, None, 256),
        "Unrolls an update over all replicas (unset: num_envs); for SAC, transitions.",
        low=1,
    )
    learning_rate: float = _setting(LEARNING, _by_agent(3e-4, 2e-3, 1e-3), "Adam's.", above=0)
    anneal_learning_rate: bool = _setting(
        LEARNING, _by_agent(True, True, False), "Lower it linearly to 0 at the last frame."
    )
    discounting: float = _setting(LEARNING, 0.99, "The discount.", low=0, high=1)
    lambda_: float = _setting(LEARNING, 0.95, "Of GAE and V-trace.", low=0, high=1)
    entropy_cost: float = _setting(
        LEARNING, _by_agent(0.0, 0.01, 0.2), "Weight of the entropy; its start, if tuned.", low=0
    )
    target_entropy: float | None = _setting(
        LEARNING,
        None,
        "Tune the entropy cost towards this, for actions rescaled to ±1. "
        "Unset: a fixed cost, or for SAC minus the number of elements.",
    )
    baseline_cost: float = _setting(LEARNING, 0.5, "Weight of the value loss.", low=0)
    kl_cost: float = _setting(LEARNING, 0.0, "Weight of KL(behaviour ‖ policy).", low=0)
    max_gradient_norm: float = _setting(
        LEARNING, _by_agent(0.5, 1.0, 100.0), "Clip the gradient to this norm.", above=0
    )
    normalize_rewards: bool = _setting(
        LEARNING, _by_agent(True, True, False), "Divide rewards by the std of the return."
    )

    epochs: int = _setting(_PPO, 10, "Passes over each batch.", low=1)
    num_minibatches: int = _setting(_PPO, 8, "Gradient steps a pass.", low=1)
    clip_range: float = _setting(_PPO, 0.2, "How far a ratio may leave 1.", above=0)

    replay_size: int = _setting(_SAC, 1_000_000, "Transitions kept.", low=1)
    replay_start: int = _setting(_SAC, 1000, "Transitions gathered before learning.", low=1)
    updates_per_frame: float = _setting(_SAC, 1.0, "Gradient steps a frame.", above=0)
    polyak: float = _setting(_SAC, 0.005, "Step of the target critics.", above=0, high=1)

    num_actors: int = _setting(_JOB, 0, "Ray actors over the job; 0 for this process.", low=0)
    ray_address: str | None = _setting(_JOB, None, "A cluster to join. Unset: start a local Ray.")
    inference_batch_size: int | None = _setting(
        _JOB, None, "Rows an inference call. Unset: all of a worker's environments.", low=1
    )
    queue_size: int = _setting(_JOB, 2, "Batches that V-trace's actors may run ahead.", low=1)
    actor_timeout_secs: float = _setting(_JOB, 60.0, "When a Ray actor counts as hung.", above=0)
    max_actor_failures: int = _setting(
        _JOB, 5, "Stop when an actor fails this often with no whole unroll between.", low=1
    )
    strategy: str = _setting(
        _JOB,
        "auto",
        "How the learner is replicated.",
        choices=("auto", "one_device", "mirrored", "multi_worker", "tpu"),
    )
    cpu_devices: int = _setting(_JOB, 1, "Logical CPUs, for mirrored without GPUs.", low=1)
    tpu_name: str = _setting(_JOB, "local", "The TPU's name or address.")

    # The arguments of continuous_action_config. define_flags makes their flags.
    action: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if getattr(self, field.name) is None and "by_agent" in field.metadata:
                object.__setattr__(self, field.name, field.metadata["by_agent"][self.agent])
            _check_range(field.name, getattr(self, field.name), field.metadata)
        if bool(self.env_name) == bool(self.env_factory):
            raise RunError(
                "Give one of --env_name and --env_factory, "
                f"but got {self.env_name!r} and {self.env_factory!r}."
            )
        sizes = [str(size).strip() for size in self.hidden_sizes]
        if not all(size.isdecimal() and int(size) > 0 for size in sizes):
            raise RunError(f"--hidden_sizes must be positive integers, not {','.join(sizes)!r}.")
        object.__setattr__(self, "hidden_sizes", tuple(map(int, sizes)))
        if self.ray_address and not self.num_actors:
            raise RunError(f"--ray_address={self.ray_address!r} needs --num_actors above 0.")

    @property
    def env_source(self) -> EnvSource:
        return EnvSource(self.env_name, self.env_factory, self.env_api)

    @property
    def unrolls_per_update(self) -> int:
        return self.num_envs if self.agent == "sac" else self.batch_size or self.num_envs

    def as_flags(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        action = values.pop("action")
        return {**values, **action, "hidden_sizes": ",".join(map(str, self.hidden_sizes))}

    @classmethod
    def from_flags(cls, values: dict[str, Any]) -> "Settings":
        own = {name: value for name, value in values.items() if name not in ACTION_FLAGS}
        if isinstance(own.get("hidden_sizes"), str):
            own["hidden_sizes"] = own["hidden_sizes"].split(",") if own["hidden_sizes"] else ()
        return cls(**own, action={name: values[name] for name in ACTION_FLAGS if name in values})


# Weights mean the same only while these are the same.
MODEL_FLAGS = (
    "agent",
    *(f.name for f in dataclasses.fields(Settings) if f.metadata.get("group") == NETWORK),
    *ACTION_FLAGS,
)
RUN_FLAGS = ("env_name", "env_factory", "env_api", *MODEL_FLAGS)


def _check_range(name: str, value: Any, rules: Any) -> None:
    if not isinstance(value, int | float):
        return
    for broken, wanted in (
        (not math.isfinite(value), "finite"),
        (value < rules.get("low", -math.inf), f"at least {rules.get('low')}"),
        (value <= rules.get("above", -math.inf), f"above {rules.get('above')}"),
        (value > rules.get("high", math.inf), f"at most {rules.get('high')}"),
    ):
        if broken:
            raise RunError(f"--{name} must be {wanted}, but got {value!r}.")


def share(total: int, parts: int, flag: str, among: str) -> int:
    """An equal share of a flag's total."""
    if total % parts:
        raise RunError(f"{flag}={total} must divide evenly among {parts} {among}.")
    return total // parts
