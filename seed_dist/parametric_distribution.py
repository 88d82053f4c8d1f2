"""SEED RL's names. Import this in place of `seed_rl.common.parametric_distribution`."""

from seed_dist._src.distributions.clipped import CLIPPED_IDENTITY, ClippedIdentity
from seed_dist._src.distributions.tanh import TanhTransformedDistribution
from seed_dist._src.options.config import ContinuousDistributionConfig, continuous_action_config
from seed_dist._src.options.std_fns import (
    safe_exp,
    safe_exp_std_fn,
    softplus_default_std_fn,
    softplus_std_fn,
)
from seed_dist._src.parametric.distribution import ParametricDistribution
from seed_dist._src.parametric.factory import (
    categorical_distribution,
    check_box_space,
    check_multi_discrete_space,
    deterministic_tanh_distribution,
    get_parametric_distribution_for_action_space,
    joint_distribution,
    multi_categorical_distribution,
    normal_clipped_distribution,
    normal_tanh_distribution,
)

__all__ = [
    "CLIPPED_IDENTITY",
    "ClippedIdentity",
    "ContinuousDistributionConfig",
    "ParametricDistribution",
    "TanhTransformedDistribution",
    "categorical_distribution",
    "check_box_space",
    "check_multi_discrete_space",
    "continuous_action_config",
    "deterministic_tanh_distribution",
    "get_parametric_distribution_for_action_space",
    "joint_distribution",
    "multi_categorical_distribution",
    "normal_clipped_distribution",
    "normal_tanh_distribution",
    "safe_exp",
    "safe_exp_std_fn",
    "softplus_default_std_fn",
    "softplus_std_fn",
]
