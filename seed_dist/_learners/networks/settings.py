"""The flags that shape the networks."""

import dataclasses
from typing import Any

from seed_dist._learners.errors import RunError
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners import flag

# As `--network_factory`: the user's torso that a checkpoint describes. A run that inherits one does
# not record the name of its function, which would let the checkpoint choose code to run.
STORED_TORSO = "stored"


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    network: str = flag(
        "mlp",
        "The torso: dense layers, one convolution for small grids, or one of two for screens.",
        choices=("mlp", "small_conv", "nature", "impala"),
    )
    network_factory: UserFunction | None = flag(
        None, "A module:function from the observation space to your own torso, a Keras 3 model."
    )
    lstm_size: int = flag(
        0, "The units of an LSTM after the torso. With 0 there is no memory.", low=0, limit=2**14
    )
    share_torso: bool | None = flag(
        None, "Give the policy and the critics one torso and LSTM. Unset, all but the MLP do."
    )
    policy_layers: bool | None = flag(
        None,
        "Put the layers of --hidden_sizes between the torso or LSTM and the policy's head. Unset, "
        "SAC does where it shares the torso.",
    )
    hidden_sizes: tuple[int, ...] = flag(
        (64, 64),
        "The widths of the hidden layers of the MLP and of SAC's critics, with commas between.",
        low=1,
        limit=2**16,
    )
    activation: str = flag("tanh", "The function after each of those.", choices=("tanh", "relu"))
    state_independent_std: bool = flag(
        False, "Learn one std for each action element, the same in every state."
    )
    continuous_config: dict[str, Any] | None = flag(
        None,
        "A JSON object from a part of the action, with slashes for nesting, to action flags of its "
        """own, as {"arm": {"action_base": "beta"}}.""",
    )
    normalize_observations: bool | None = flag(
        None,
        "Standardise continuous observations by their running mean and std. Unset, they are, but "
        "for a torso with frozen weights or statistics of its own; a stored run does as it did.",
    )
    picture_axes: tuple[str, ...] = flag(
        (),
        "How to convolve an observation whose shape leaves doubt: such as hwc, or by key as in "
        "camera=chw,history=none. h is the height, w the width, and c is colours or frames.",
    )
    autoregressive: bool = flag(False, "Let each part of an action depend on the parts before it.")
    exploration: str = flag(
        "independent",
        "A Box's noise: new at each step, or gSDE's, which follows the state for several.",
        choices=("independent", "gsde"),
    )
    noise_resample_steps: int = flag(
        8, "How many steps gSDE keeps its noise for, within an episode.", low=1, high=2**24
    )
    mixed_precision: bool = flag(False, "Run a built-in torso in bfloat16, while training.")

    def __post_init__(self) -> None:
        if self.network_factory and self.network != "mlp":
            raise RunError(f"Give one of --network={self.network} and --network_factory.")
        if self.network_factory and self.mixed_precision:
            raise RunError(
                "--mixed_precision is for the built-in torsos. Give your own layers "
                "dtype='mixed_bfloat16' instead."
            )
        if self.autoregressive and self.exploration == "gsde":
            raise RunError("Give one of --autoregressive and --exploration=gsde.")

    @property
    def has_stored_torso(self) -> bool:
        return str(self.network_factory) == STORED_TORSO

    @property
    def is_mlp(self) -> bool:
        return self.network == "mlp" and not self.network_factory
