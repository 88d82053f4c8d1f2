"""Action distributions for reinforcement learning, on TensorFlow Probability.

Names load on first use, so importing the package does not import TensorFlow.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from seed_dist._learners.api.trained_policy import TrainedPolicy, load_policy
    from seed_dist._learners.api.training import train
    from seed_dist._src.backends.choice import set_kernels
    from seed_dist._src.layers.action_head import ActionHead
    from seed_dist._src.options.flags import config_from_flags, define_flags
    from seed_dist._src.parametric.factory import full_covariance_normal_distribution
    from seed_dist.parametric_distribution import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "CLIPPED_IDENTITY",
    "ActionHead",
    "ClippedIdentity",
    "ContinuousDistributionConfig",
    "ParametricDistribution",
    "TanhTransformedDistribution",
    "TrainedPolicy",
    "categorical_distribution",
    "check_box_space",
    "check_multi_discrete_space",
    "config_from_flags",
    "continuous_action_config",
    "define_flags",
    "deterministic_tanh_distribution",
    "full_covariance_normal_distribution",
    "get_parametric_distribution_for_action_space",
    "joint_distribution",
    "load_policy",
    "multi_categorical_distribution",
    "normal_clipped_distribution",
    "normal_tanh_distribution",
    "safe_exp",
    "safe_exp_std_fn",
    "set_kernels",
    "softplus_default_std_fn",
    "softplus_std_fn",
    "train",
]

_MODULES = "grpc", "parametric_distribution"
# Where the names live that are not SEED RL's.
_HOMES = {
    "ActionHead": "_src.layers.action_head",
    "full_covariance_normal_distribution": "_src.parametric.factory",
    "config_from_flags": "_src.options.flags",
    "define_flags": "_src.options.flags",
    "set_kernels": "_src.backends.choice",
    "train": "_learners.api.training",
    "load_policy": "_learners.api.trained_policy",
    "TrainedPolicy": "_learners.api.trained_policy",
}


def __getattr__(name: str) -> _typing.Any:
    if name in _MODULES:
        return _importlib.import_module(f"seed_dist.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'seed_dist' has no attribute {name!r}")
    home = _importlib.import_module(f"seed_dist.{_HOMES.get(name, 'parametric_distribution')}")
    globals()[name] = getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
