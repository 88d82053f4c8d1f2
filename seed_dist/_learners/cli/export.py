"""Write a trained policy as a SavedModel or a TFLite file that runs without this package."""

import dataclasses
from typing import Any

from seed_dist._learners import flag_values
from seed_dist._learners.api import trained_policy
from seed_dist._learners.cli.common_flags import PolicyFlags
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class _OutputFlags:
    format: str = flag("saved_model", "The kind of model to write.", choices=trained_policy.FORMATS)
    output: str = flag(None, "The SavedModel's directory, or the TFLite file.", required=True)


FLAGS = {"Run": dataclasses.fields(PolicyFlags), "Output": dataclasses.fields(_OutputFlags)}


def run(given: dict[str, Any]) -> None:
    wanted = flag_values.section(_OutputFlags, given)
    output = trained_policy.export_path(wanted.output, wanted.format)
    flags = flag_values.section(PolicyFlags, given)
    policy = trained_policy.load_policy(
        flags.logdir, checkpoint=flags.checkpoint, network=flags.network_factory
    )
    inputs = policy.export(output, wanted.format)
    print(f"Wrote {output}. serving_default takes:")
    for name, description in inputs.items():
        print(f"  {name}: {description}")
    print(f"and gives 'action', laid out as:\n{policy.distribution.describe()}")
