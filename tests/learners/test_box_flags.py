"""The flags of a Box's family that change what a run does: Dirichlet, deterministic and the cap."""

import numpy as np
import pytest
import scipy.special
from gymnasium import spaces

import seed_dist
from tests import envs
from tests.helpers import close, f32
from tests.running import TINY, metrics


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.parametrize(
    "flags",
    [
        {"agent": "ppo", "total_environment_frames": 16_000, "unroll_length": 32},
        {"agent": "sac", "total_environment_frames": 2500, "replay_start": 200, "batch_size": 64},
    ],
    ids=lambda flags: flags["agent"],
)
def test_a_dirichlet_policy_learns_the_best_shares(flags, tmp_path):
    flags = {"num_envs": 8, "hidden_sizes": [16, 16], "learning_rate": 0.01, "seed": 1, **flags}
    seed_dist.train(envs.Portfolio, action_base="dirichlet", logdir=tmp_path, **flags)
    policy = seed_dist.load_policy(tmp_path)
    close([policy.act(market)[0] for market in (0, 1)], envs.Portfolio.ODDS, 0.07)


class ManyAssets(envs.Counter):
    action_space = spaces.Box(0, 1, (30,))


def test_entropy_targets_are_within_reach_of_a_simplex():
    most = 29 * np.log(2) - scipy.special.gammaln(30)  # Far under −1 for each share.
    flags = TINY | {"action_base": "dirichlet", "total_environment_frames": 64}
    with pytest.raises(ValueError, match=f"between -inf and {most:.4g}"):
        seed_dist.train(ManyAssets, target_entropy=-30, **flags)
    lines, flags = [], flags | {"agent": "sac", "replay_start": 16, "batch_size": 8}
    seed_dist.train(ManyAssets, callback=lambda line, _: lines.append(line), **flags)
    assert lines[-1]["entropy_cost"] < lines[-2]["entropy_cost"]


def test_a_deterministic_head_is_refused():
    with pytest.raises(ValueError, match="--action_base=deterministic never explores"):
        seed_dist.train(envs.Aim, action_base="deterministic", **TINY)


@pytest.mark.parametrize("more", [{}, {"exploration": "gsde"}], ids=str)
def test_a_run_keeps_its_std_under_the_cap_and_stores_that(more, tmp_path):
    flags = TINY | more | {"total_environment_frames": 160, "logdir": tmp_path}
    seed_dist.train(
        envs.Aim, action_max_gaussian_std=0.1, entropy_cost=9, learning_rate=0.1, **flags
    )
    assert 0.05 < max(line["std/action"] for line in metrics(tmp_path)) <= f32(0.1)
    loaded = seed_dist.load_policy(tmp_path).distribution
    close(loaded.head_parameters([0.0, 1e4])[()]["std"], [0.1], 1e-6)
