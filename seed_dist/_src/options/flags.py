"""absl flags for the arguments of `continuous_action_config`."""

from typing import TYPE_CHECKING, Any

from absl import flags

from seed_dist._src.options import names

if TYPE_CHECKING:
    from seed_dist._src.options.config import ContinuousDistributionConfig

flags.disclaim_key_flags()  # They belong to the caller of `define_flags`, and so to its --help.

ACTION_FLAGS = (
    "action_min_gaussian_std",
    "action_gaussian_std_fn",
    "action_std_for_zero_param",
    "action_postprocessor",
    "action_base",
    "action_components",
)
# What a flag stands at for a program or a stored run that predates it.
LATER_ACTION_FLAGS = {"action_components": 1}


def define_choice(
    name: str, options: tuple[str, ...], description: str, flag_values: flags.FlagValues
) -> None:
    """Defines a flag that takes one of `options` in any letter case. The first is the default."""
    flags.DEFINE_enum(name, options[0], options, description, flag_values, case_sensitive=False)


def define_flags(flag_values: flags.FlagValues = flags.FLAGS) -> None:
    """Defines one flag for each argument of `continuous_action_config`, under the same name.

    Args:
        flag_values: Where to define them. By default, absl's global flags.
    """
    flags.DEFINE_float(
        "action_min_gaussian_std",
        1e-3,
        "The std of a normal action never falls below this.",
        flag_values=flag_values,
    )
    define_choice(
        "action_gaussian_std_fn",
        names.STD_FNS,
        "The function that turns the network's raw scale into a std.",
        flag_values,
    )
    flags.DEFINE_float(
        "action_std_for_zero_param",
        1.0,
        "The std when the network's raw scale is 0, as it is at the start.",
        flag_values=flag_values,
    )
    define_choice(
        "action_postprocessor",
        names.POSTPROCESSORS,
        "How a normal sample is brought inside a Box's bounds.",
        flag_values,
    )
    define_choice(
        "action_base",
        tuple(names.POSTPROCESSORS_OF_BASE),
        "The distribution of a bounded Box's actions, before the postprocessor.",
        flag_values,
    )
    flags.DEFINE_integer(
        "action_components",
        1,
        "Above 1, each float Box is a mixture of this many of its distribution.",
        flag_values=flag_values,
    )


def config_from_flags(
    flag_values: flags.FlagValues = flags.FLAGS,
) -> "ContinuousDistributionConfig":
    """The config that the flags of `define_flags` describe, once `flag_values` is parsed."""
    from seed_dist._src.options.config import continuous_action_config  # Loads TensorFlow.

    arguments: dict[str, Any] = LATER_ACTION_FLAGS | {
        name: getattr(flag_values, name) for name in ACTION_FLAGS if name in flag_values
    }
    missing = [name for name in ACTION_FLAGS if name not in arguments]
    if missing:
        raise ValueError(f"Flag --{missing[0]} is not defined: call define_flags first.")
    return continuous_action_config(**arguments)
