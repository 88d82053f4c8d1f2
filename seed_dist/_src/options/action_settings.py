"""The options that choose a continuous family, as plain values. Loads no TensorFlow."""

import dataclasses

from seed_dist._src.options import names
from seed_dist._src.options.fields import flag


@dataclasses.dataclass(frozen=True)
class ActionSettings:
    """The arguments of `continuous_action_config`, and the flags of `define_flags`."""

    action_min_gaussian_std: float = flag(
        1e-3, "The std of a normal action never falls below this."
    )
    action_gaussian_std_fn: str = flag(
        "softplus",
        "The function that turns the network's raw scale into a std.",
        choices=names.STD_FNS,
    )
    action_std_for_zero_param: float = flag(
        1.0, "The std when the network's raw scale is 0, as it is at the start."
    )
    action_postprocessor: str = flag(
        "Tanh",
        "How a normal sample is brought inside a Box's bounds.",
        choices=names.POSTPROCESSORS,
    )
    action_base: str = flag(
        "normal",
        "The distribution of a bounded Box's actions, before the postprocessor.",
        choices=tuple(names.POSTPROCESSORS_OF_BASE),
    )
    action_components: int = flag(
        1, "Above 1, each float Box is a mixture of this many of its distribution."
    )
