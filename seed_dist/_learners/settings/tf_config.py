"""Which worker of a job this process is. Loads no TensorFlow."""

import json
import os

from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.run import JobSettings


def place_of(job: JobSettings) -> tuple[int, int]:
    """This worker's index, and the count. A cluster of one task or none is one process."""
    text = os.environ.get("TF_CONFIG")
    if job.strategy != "multi_worker" and (job.strategy != "auto" or text is None):
        return 0, 1
    try:
        config = json.loads("{}" if text is not None and not text.strip() else text or "")
        counts = {kind: len(hosts) for kind, hosts in config.get("cluster", {}).items()}
        if sum(counts.values()) <= 1:
            return 0, 1
        if "master" not in counts:
            tasks = [(kind, i) for kind in ("chief", "worker") for i in range(counts.get(kind, 0))]
            return tasks.index((config["task"]["type"], int(config["task"]["index"]))), len(tasks)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise RunError(
        "--strategy='multi_worker' needs a TF_CONFIG that names this task among 'chief' and "
        f"'worker' tasks, but got {text!r}."
    )
