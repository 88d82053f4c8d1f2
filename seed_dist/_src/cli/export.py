"""Write a trained policy as a SavedModel or a TFLite file that runs without this package."""

import os

from seed_dist._src.cli.command_flags import CommandFlags, writing
from seed_dist._src.errors import RunError
from seed_dist._src.options.flags import define_choice
from seed_dist._src.runs import checkpoints


def define(given: CommandFlags) -> None:
    given.add_logdir()
    with given.group("Output") as flag_values:
        define_choice(
            "format", ("saved_model", "tflite"), "The kind of model to write.", flag_values
        )
    given.add_output("The directory of the SavedModel, or the TFLite file, to write.")


def run(given: CommandFlags) -> None:
    output, tflite = given.path("output"), given["format"] == "tflite"
    checkpoint = checkpoints.require(given.required("logdir"), "logdir")
    if os.path.exists(output) and output.is_dir() == tflite:
        raise RunError(
            f"--output={given['output']!r} must be a {'file' if tflite else 'directory'}."
        )

    from seed_dist._src.runs import exporting
    from seed_dist._src.runs.models import GreedyPolicy

    greedy = GreedyPolicy(checkpoint)
    with writing(output):
        inputs = (exporting.to_tflite if tflite else exporting.to_saved_model)(greedy, output)
    print(f"Wrote {output}. serving_default takes:")
    for spec, meaning in inputs:
        print(f"  {spec.name}: {spec.dtype.name}{spec.shape.as_list()}, {meaning}")
    print(f"and gives 'action', laid out as:\n{greedy.policy.distribution.describe()}")
