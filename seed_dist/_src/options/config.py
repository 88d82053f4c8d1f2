"""The choice of a continuous family and its std function."""

import dataclasses
import numbers
from typing import Any

import numpy as np

from seed_dist._src.options import action_settings, std_fns
from seed_dist._src.options.action_settings import ActionSettings

_STD_CLASSES = {"softplus": std_fns.SoftplusStd, "safe_exp": std_fns.SafeExpStd}


@dataclasses.dataclass
class ContinuousDistributionConfig:
    """How float Boxes are modelled. Changing it leaves distributions already built as they are.

    Attributes:
        gaussian_std_fn: Maps raw scales to standard deviations. Any callable will do.
        postprocessor: 'Tanh', 'ClippedIdentity', 'Censored' or 'Truncated'.
        base: 'normal', 'beta', 'full_covariance', 'dirichlet' or 'deterministic'.
        components: Above 1, each Box is a mixture of this many of that family.
        max_gaussian_std: A smooth cap on a built-in std function. A std that is under halfway from
            its floor to the cap stays as it is.
    """

    gaussian_std_fn: std_fns.StdFn = std_fns.softplus_default_std_fn
    postprocessor: str = "Tanh"
    base: str = "normal"
    components: int = 1
    max_gaussian_std: float | None = None

    def __post_init__(self) -> None:
        check(self)


def std_fn_of(config: ContinuousDistributionConfig) -> std_fns.StdFn:
    """Its std function with its cap, in the built-in form if it has one."""
    std_fn = std_fns.resolve(config.gaussian_std_fn)
    cap = config.max_gaussian_std
    return std_fn if cap is None else std_fns.capped(std_fn, cap)


def check(config: ContinuousDistributionConfig) -> None:
    """Raises ValueError if no family answers to the config."""
    std_fn_of(config)
    action_settings.check_pair(config.base, config.postprocessor)
    count = config.components
    if not isinstance(count, numbers.Integral) or not 1 <= count <= action_settings.MOST_COMPONENTS:
        raise ValueError(
            f"action_components must be an integer from 1 to {action_settings.MOST_COMPONENTS}, "
            f"but got {count!r}."
        )
    if count > 1 and config.base == "deterministic":
        raise ValueError(f"A deterministic head has one component, but got {count}.")


def continuous_action_config(
    action_min_gaussian_std: float = ActionSettings.action_min_gaussian_std,
    action_gaussian_std_fn: str = ActionSettings.action_gaussian_std_fn,
    action_std_for_zero_param: float = ActionSettings.action_std_for_zero_param,
    action_postprocessor: str = ActionSettings.action_postprocessor,
    action_base: str = ActionSettings.action_base,
    action_components: int = ActionSettings.action_components,
    action_max_gaussian_std: float | None = ActionSettings.action_max_gaussian_std,
) -> ContinuousDistributionConfig:
    """Builds a config from plain values, as flags and gin give them.

    Args:
        action_min_gaussian_std: The std never falls below this.
        action_gaussian_std_fn: 'softplus' or 'safe_exp', which turns a raw scale into a std.
        action_std_for_zero_param: The std at a raw scale of 0.
        action_postprocessor: 'Tanh', 'ClippedIdentity', 'Censored' or 'Truncated'.
        action_base: 'normal', 'beta', 'full_covariance', 'dirichlet' or 'deterministic'.
        action_components: Above 1, each Box is a mixture of this many of that family.
        action_max_gaussian_std: The std bends, from halfway up, to stay under this.
    """
    if action_gaussian_std_fn not in action_settings.STD_FNS:
        raise ValueError(
            f"action_gaussian_std_fn must be one of {action_settings.STD_FNS}, "
            f"but got {action_gaussian_std_fn!r}."
        )
    softplus = action_gaussian_std_fn == "softplus"
    make_std_fn = std_fns.softplus_std_fn if softplus else std_fns.safe_exp_std_fn
    config = ContinuousDistributionConfig(
        make_std_fn(action_std_for_zero_param, action_min_gaussian_std),
        action_postprocessor,
        action_base,
        action_components,
        action_max_gaussian_std,
    )
    config.min_gaussian_std = action_min_gaussian_std  # type: ignore[attr-defined]
    return config


def to_json(config: ContinuousDistributionConfig) -> dict[str, Any]:
    std_fn = std_fn_of(config)
    by_class = {cls: name for name, cls in _STD_CLASSES.items()}
    if not isinstance(std_fn, std_fns.BuiltInStd):
        raise ValueError(
            f"Only built-in std functions can be saved, but got {std_fn!r}. "
            "Use softplus_std_fn or safe_exp_std_fn, or save the weights alone."
        )
    return {
        "std_fn": by_class[type(std_fn)],
        "shift": std_fn.shift,
        "min_std": std_fn.min_std,
        "max_std": std_fn.max_std,
        "postprocessor": config.postprocessor,
        "base": config.base,
        "components": int(config.components),
    }


def flags_of(config: ContinuousDistributionConfig) -> dict[str, Any]:
    """The inverse of `continuous_action_config`, for a built-in std function."""
    data = to_json(config)
    shift, is_softplus = data["shift"], data["std_fn"] == "softplus"
    excess = float(np.logaddexp(0, shift) if is_softplus else np.exp(shift))
    return {
        "action_min_gaussian_std": data["min_std"],
        "action_gaussian_std_fn": data["std_fn"],
        "action_std_for_zero_param": data["min_std"] + excess,
        "action_postprocessor": data["postprocessor"],
        "action_base": data["base"],
        "action_components": data["components"],
        "action_max_gaussian_std": data["max_std"],
    }


def from_json(data: dict[str, Any]) -> ContinuousDistributionConfig:
    std_fn = _STD_CLASSES[data["std_fn"]](data["shift"], data["min_std"])
    later = data.get("components", 1), data.get("max_std")  # The first formats lack these.
    return ContinuousDistributionConfig(std_fn, data["postprocessor"], data["base"], *later)
