"""The flags that shape the networks."""

import dataclasses

from seed_dist._src.errors import RunError
from seed_dist._src.options.fields import flag


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    hidden_sizes: tuple[int, ...] = flag(
        (64, 64), "The widths of each network's hidden layers, with commas between.", limit=2**16
    )
    activation: str = flag(
        "tanh", "The function after each hidden layer.", choices=("tanh", "relu")
    )
    state_independent_std: bool = flag(
        False, "Learn one std for each action element, the same in every state."
    )
    normalize_observations: bool = flag(
        True, "Standardise continuous observations by their running mean and std."
    )


def parse_sizes(given: str | tuple[int, ...]) -> tuple[int, ...]:
    """The value of `hidden_sizes`, from a flag's text or from numbers."""
    pieces = given.split(",") if isinstance(given, str) and given else given
    sizes = [str(size).strip() for size in pieces]
    if not all(size.isdecimal() and len(size) < 20 and int(size) > 0 for size in sizes):
        raise RunError(f"--hidden_sizes must be positive integers, not {','.join(sizes)!r}.")
    return tuple(map(int, sizes))
