"""absl flags for the arguments of `continuous_action_config`."""

import dataclasses
from typing import TYPE_CHECKING

from absl import flags

from seed_dist._src.options.action_settings import ActionSettings
from seed_dist._src.options.fields import absl_parser, type_of

if TYPE_CHECKING:
    from seed_dist._src.options.config import ContinuousDistributionConfig

flags.disclaim_key_flags()  # They belong to the caller of `define_flags`, and so to its --help.


def define_flags(flag_values: flags.FlagValues = flags.FLAGS) -> None:
    """Defines one flag for each argument of `continuous_action_config`, under the same name.

    Args:
        flag_values: Where to define them. By default, absl's global flags.
    """
    for field in dataclasses.fields(ActionSettings):
        choices = field.metadata.get("choices")
        text = (f"<{'|'.join(choices)}>: " if choices else "") + field.metadata["help"]
        parser, serializer = absl_parser(type_of(field), choices), flags.ArgumentSerializer[str]()
        flags.DEFINE(parser, field.name, field.default, text, flag_values, serializer)


def config_from_flags(
    flag_values: flags.FlagValues = flags.FLAGS,
) -> "ContinuousDistributionConfig":
    """The config that the flags of `define_flags` describe, once `flag_values` is parsed."""
    from seed_dist._src.options.config import continuous_action_config  # Loads TensorFlow.

    names = [field.name for field in dataclasses.fields(ActionSettings)]
    if missing := [name for name in names if name not in flag_values]:
        raise ValueError(f"Flag --{missing[0]} is not defined: call define_flags first.")
    return continuous_action_config(**{name: getattr(flag_values, name) for name in names})
