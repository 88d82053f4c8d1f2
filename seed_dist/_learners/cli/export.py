"""Write a trained policy as a SavedModel or a TFLite file that runs without this package."""

import dataclasses
from typing import Any

from seed_dist._learners import files, flag_values
from seed_dist._learners.cli.common_flags import PolicyFlags
from seed_dist._learners.runs import store
from seed_dist._learners.runs.export_settings import ExportSettings

FLAGS = {"Run": dataclasses.fields(PolicyFlags), "Output": dataclasses.fields(ExportSettings)}


def run(given: dict[str, Any]) -> None:
    settings = flag_values.section(ExportSettings, given)
    output, flags = settings.path(), flag_values.section(PolicyFlags, given)
    checkpoint = store.require(files.local_path(flags.logdir, "logdir"), "logdir", flags.checkpoint)

    from seed_dist._learners.runs import exporting, restoring

    frozen = restoring.load(checkpoint, flags.network_factory)
    serving = exporting.export(frozen, settings)
    inputs, outputs = (
        "".join(f"  {name}: {entry}\n" for name, entry in entries.items())
        for entries in (serving.inputs, serving.outputs)
    )
    print(f"Wrote {output}. serving_default takes:\n{inputs}and gives:\n{outputs}", end="")
    print(f"'action' is laid out as:\n{frozen.policy.distribution.describe()}")
