"""Write a trained policy as a SavedModel or a TFLite file that runs without this package."""

from pathlib import Path

from seed_dist._src.cli.options import Options, writing
from seed_dist._src.errors import RunError
from seed_dist._src.flags import define_choice
from seed_dist._src.learners import checkpoints


def define(options: Options) -> None:
    options.add_logdir()
    with options.group("Output") as flag_values:
        define_choice("format", ("saved_model", "tflite"), "What to write.", flag_values)
    options.add_output("The directory of the SavedModel, or the TFLite file.")


def run(options: Options) -> None:
    output, tflite = Path(options.required("output")).expanduser(), options["format"] == "tflite"
    checkpoint = checkpoints.require(options.required("logdir"), "logdir")
    if output.exists() and output.is_dir() == tflite:
        raise RunError(
            f"--output={options['output']!r} must be a {'file' if tflite else 'directory'}."
        )

    from seed_dist._src.learners import exporting
    from seed_dist._src.learners.agents import GreedyPolicy

    greedy = GreedyPolicy(checkpoint)
    with writing(output):
        inputs = (exporting.to_tflite if tflite else exporting.to_saved_model)(greedy, output)
    print(f"Wrote {output}. serving_default takes:")
    for spec in inputs:
        print(f"  {spec.name}: {spec.dtype.name}{spec.shape.as_list()}")
    print(f"and gives 'action', laid out as:\n{greedy.policy.distribution.describe()}")
