"""The options that choose a continuous family, as plain values. Loads no TensorFlow."""

import dataclasses

from seed_dist._src.options.fields import flag

STD_FNS = ("softplus", "safe_exp")
POSTPROCESSORS = ("Tanh", "ClippedIdentity", "Censored", "Truncated")
POSTPROCESSORS_OF_BASE = {
    "normal": POSTPROCESSORS,
    "beta": ("Tanh",),  # The default, which Beta ignores.
    "full_covariance": ("Tanh", "ClippedIdentity"),
    "dirichlet": ("Tanh",),  # It ignores that too.
    "deterministic": ("Tanh",),
}
MOST_COMPONENTS = 256  # A mixture's entropy takes a KL for each pair of them.


def check_pair(base: str, postprocessor: str) -> None:
    if postprocessor not in POSTPROCESSORS_OF_BASE.get(base, ()):
        pairs = "; ".join(
            f"{name!r} with {' or '.join(map(repr, allowed))}"
            for name, allowed in POSTPROCESSORS_OF_BASE.items()
        )
        raise ValueError(
            f"Base {base!r} with postprocessor {postprocessor!r} is not supported. Use {pairs}."
        )


@dataclasses.dataclass(frozen=True)
class ActionSettings:
    """The arguments of `continuous_action_config`, and the flags of `define_flags`."""

    action_min_gaussian_std: float = flag(
        1e-3, "The std of a normal action never falls below this."
    )
    action_gaussian_std_fn: str = flag(
        "softplus",
        "The function that turns the network's raw scale into a std.",
        choices=STD_FNS,
    )
    action_std_for_zero_param: float = flag(
        1.0, "The std when the network's raw scale is 0, as it is at the start."
    )
    action_postprocessor: str = flag(
        "Tanh",
        "How a normal sample is brought inside a Box's bounds.",
        choices=POSTPROCESSORS,
    )
    action_base: str = flag(
        "normal",
        "The distribution of a bounded Box's actions, before the postprocessor.",
        choices=tuple(POSTPROCESSORS_OF_BASE),
    )
    action_components: int = flag(
        1, "Above 1, each float Box is a mixture of this many of its distribution."
    )
    action_max_gaussian_std: float | None = flag(
        None, "The std of a normal action bends, from halfway up, to stay under this."
    )
