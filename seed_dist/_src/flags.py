"""absl flags for the arguments of `continuous_action_config`."""

from typing import TYPE_CHECKING, Any

from absl import flags

from seed_dist._src import choices

if TYPE_CHECKING:
    from seed_dist._src.config import ContinuousDistributionConfig

ACTION_FLAGS = (
    "action_min_gaussian_std",
    "action_gaussian_std_fn",
    "action_std_for_zero_param",
    "action_postprocessor",
    "action_base",
)


def define_choice(
    name: str, options: tuple[str, ...], description: str, flag_values: flags.FlagValues
) -> None:
    """Defines a flag that takes one of `options` in any letter case. The first is the default."""
    flags.DEFINE_enum(name, options[0], options, description, flag_values, case_sensitive=False)


def define_flags(flag_values: flags.FlagValues = flags.FLAGS) -> None:
    """Defines one flag for each argument of `continuous_action_config`, under the same name."""
    flags.DEFINE_float(
        "action_min_gaussian_std", 1e-3, "Floor of the std.", flag_values=flag_values
    )
    define_choice("action_gaussian_std_fn", choices.STD_FNS, "Raw scale to std.", flag_values)
    flags.DEFINE_float(
        "action_std_for_zero_param", 1.0, "Std at a raw scale of 0.", flag_values=flag_values
    )
    define_choice(
        "action_postprocessor", choices.POSTPROCESSORS, "How a normal meets bounds.", flag_values
    )
    define_choice(
        "action_base", tuple(choices.POSTPROCESSORS_OF_BASE), "Base distribution.", flag_values
    )


def config_from_flags(
    flag_values: flags.FlagValues = flags.FLAGS,
) -> "ContinuousDistributionConfig":
    """The config that the flags of `define_flags` describe."""
    from seed_dist._src.config import continuous_action_config  # Loads TensorFlow.

    missing = [name for name in ACTION_FLAGS if name not in flag_values]
    if missing:
        raise ValueError(f"Flag --{missing[0]} is not defined: call define_flags first.")
    arguments: dict[str, Any] = {name: flag_values[name].value for name in ACTION_FLAGS}
    return continuous_action_config(**arguments)
