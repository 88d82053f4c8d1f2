"""The names that choose a continuous family. Flags read them without loading TensorFlow."""

STD_FNS = ("softplus", "safe_exp")
POSTPROCESSORS = ("Tanh", "ClippedIdentity", "Censored", "Truncated")
POSTPROCESSORS_OF_BASE = {
    "normal": POSTPROCESSORS,
    "beta": ("Tanh",),  # The default, which Beta ignores.
    "full_covariance": ("Tanh", "ClippedIdentity"),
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
