"""Write a trained policy as a SavedModel or a TFLite file that runs without this package."""

from seed_dist._src.api import trained_policy
from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.options.flags import define_choice


def define(given: CommandFlags) -> None:
    given.add_policy()
    with given.group("Output") as flag_values:
        define_choice("format", trained_policy.FORMATS, "The kind of model to write.", flag_values)
    given.add_output("The directory of the SavedModel, or the TFLite file, to write.")


def run(given: CommandFlags) -> None:
    output = trained_policy.export_path(given.required("output"), given["format"])
    policy = trained_policy.load_policy(
        given.required("logdir"), checkpoint=given["checkpoint"], network=given["network_factory"]
    )
    inputs = policy.export(output, given["format"])
    print(f"Wrote {output}. serving_default takes:")
    for name, description in inputs.items():
        print(f"  {name}: {description}")
    print(f"and gives 'action', laid out as:\n{policy.distribution.describe()}")
