"""The flags of the run itself: its length and files, and its actors and devices."""

import dataclasses
from typing import Any

from seed_dist._learners.agents.registry import AGENTS
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class RunSettings:
    agent: str = flag(next(iter(AGENTS)), "The algorithm that learns.", choices=tuple(AGENTS))
    logdir: str | None = flag(
        None, "The directory for checkpoints and metrics. The same command again resumes from it."
    )
    seed: int = flag(
        0, "The seed of the weights, the noise and the environments.", low=0, high=2**31 - 1
    )
    total_environment_frames: int = flag(
        200_000, "Stop after this many environment steps, over the whole job.", low=1
    )
    save_checkpoint_secs: float = flag(60.0, "The seconds between checkpoints.", low=0)
    keep_checkpoints: int = flag(
        3, "How many of the newest checkpoints stay. Unset, a resumed run keeps as it did.", low=1
    )
    init_checkpoint: str | None = flag(
        None, "A checkpoint or logdir, of any agent, whose network and normalisers start a new run."
    )
    log_frames: int = flag(2000, "The frames between lines of metrics.", low=1)
    info_keys: tuple[str, ...] = flag(
        (), "Keys of an episode's last info, with commas between, whose means to log as info/KEY."
    )
    quiet: bool = flag(False, "Print only warnings and errors.")
    eval_frames: int = flag(
        0,
        "The frames between greedy evaluations, which keep the best checkpoint. With 0 none.",
        low=0,
    )
    eval_episodes: int = flag(10, "How many episodes each of those evaluations runs.", low=1)
    eval_env_kwargs: dict[str, Any] | None = flag(
        None, "A JSON object that those evaluations take in place of --env_kwargs."
    )
    max_bad_updates: int = flag(
        5, "Stop after this many updates in a row that are not finite.", low=1
    )


@dataclasses.dataclass(frozen=True)
class JobSettings:
    num_actors: int = flag(
        0,
        "How many Ray actors step the environments. With 0 the learner's process does.",
        low=0,
        limit=2**14,
    )
    ray_address: str | None = flag(
        None, "The HOST:PORT of a Ray cluster to join. Unset, a local Ray is started."
    )
    inference_batch_size: int | None = flag(
        None,
        "The rows of one inference call. Unset or -1, the environments of half a worker's actors.",
        low=1,
        limit=2**20,
        unset=-1,
    )
    actor_timeout_secs: float = flag(
        60.0, "Replace a Ray actor that has not answered for this many seconds.", above=0
    )
    max_actor_failures: int = flag(
        5, "Stop when an actor fails this often with no whole unroll between.", low=1
    )
    strategy: str = flag(
        "auto",
        "How the learner is replicated over devices and hosts.",
        choices=("auto", "one_device", "mirrored", "multi_worker", "tpu"),
    )
    cpu_devices: int = flag(
        1,
        "Split the CPU into this many devices, for --strategy=mirrored without GPUs.",
        low=1,
        limit=2**10,
    )
    tpu_name: str = flag("local", "The name or address of the TPU, for --strategy=tpu.")

    def __post_init__(self) -> None:
        if self.ray_address and not self.num_actors:
            raise RunError(f"--ray_address={self.ray_address!r} needs --num_actors above 0.")
