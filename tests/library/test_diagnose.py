import numpy as np
import pytest
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from seed_dist._src.kernels.entry import Dispatcher
from tests.helpers import BOUNDED, box, config, f32, for_space

D = for_space(spaces.Dict(gear=spaces.Discrete(3), wheel=box(0, 2)), config())
INF = np.inf


def summary(findings):
    return [(f.head, f.cause, f.index, f.count) for f in findings]


@pytest.mark.parametrize(
    ("row", "action", "head", "cause"),
    [
        ([np.nan, 0, 0, 99, -99], [7, 7], "gear", "nan_parameters"),
        ([0, INF, 0, 0, 0], [1, 1], "gear", "infinite_parameters"),
        ([0, 0, 0, -INF, 0], [1, 1], "wheel", "infinite_parameters"),
        ([-INF, -INF, -INF, 0, 0], [0, 1], "gear", "idle"),
        ([0, 0, 0, 0, 0], [1.5, 1], "gear", "action_outside_space"),
        ([0, 0, 0, 0, 0], [1, 2.1], "wheel", "action_outside_space"),
        ([0, -INF, 0, 0, 0], [1, 1], "gear", "masked_action"),
        ([0, 0, 0, 0, -20], [1, 1], "wheel", "std_collapsed"),
        ([0, 0, 0, 9, 0], [1, 2], "wheel", "saturated"),
    ],
)
def test_each_cause_names_its_head_and_first_row(row, action, head, cause):
    p, actions = np.zeros((2, 3, 5), np.float32), np.ones((2, 3, 2), np.float32)
    p[1, 1:], actions[1, 1:] = row, action
    findings = D.diagnose(p, actions)
    assert summary(findings) == [((head,), cause, (1, 1), 2)]
    assert head in str(findings[0])


def test_an_exploded_std_and_an_ill_conditioned_factor():
    d = seed_dist.full_covariance_normal_distribution(2)
    p = f32([[0, 0, 0, 0, 0], [0, 0, 500, 500, 0], [0, 0, -6, -6, 9]])
    assert summary(d.diagnose(p)) == [
        ((), "std_exploded", (1,), 1),
        ((), "ill_conditioned", (2,), 1),
    ]


@pytest.mark.parametrize("family", BOUNDED)
def test_a_healthy_policy_has_no_findings(family, uncompiled):
    space = spaces.Tuple(
        (box(-0.1, 0.7, (2,), np.float64), spaces.OneOf((spaces.Discrete(2, start=4), box(1, INF))))
    )
    d = for_space(space, config(family))
    p = d.apply_mask(np.zeros((40, d.param_size), np.float32), (None, (None, ([1, 0], None))))
    assert d.diagnose(p, d.sample(p, [1, 2])) == []


def test_a_users_head_is_checked_for_finiteness():
    d = seed_dist.ParametricDistribution(1, lambda p: tfp.distributions.Normal(p[..., 0], 1.0))
    assert summary(d.diagnose(f32([np.nan]), 0.0)) == [((), "nan_parameters", (), 1)]


def test_one_hot_actions_are_named_and_still_broadcast():
    four, logits = for_space(spaces.Discrete(4)), [[1.0, 2, 0, -1]]
    assert four.log_prob(logits, np.eye(4)[[2]]).shape == (1, 4)
    assert summary(four.diagnose(logits, np.eye(4)[[2]])) == [((), "one_hot_actions", (0,), 1)]
    many = summary(four.diagnose(np.zeros((3, 4)), np.eye(4)[[2, 0, 1]]))
    assert many == [((), "one_hot_actions", (0,), 3)]
    assert not four.diagnose(np.zeros((4, 4)), [0, 0, 1, 0])


def test_equal_heads_are_diagnosed_together_and_reported_apart(monkeypatch):
    d = for_space(spaces.Tuple([box(), spaces.Discrete(2)] * 50))
    apply, calls = Dispatcher.apply, []
    monkeypatch.setattr(Dispatcher, "apply", lambda *x: calls.append(x) or apply(*x))
    parameters, actions = np.zeros((3, d.param_size), "f"), np.zeros((3, 100))
    parameters[2, 4 * 7 + 3], actions[1, 40] = INF, 25
    assert summary(d.diagnose(parameters, actions)) == [
        ((15,), "infinite_parameters", (2,), 1),
        ((40,), "action_outside_space", (1,), 1),
    ]
    assert len(calls) == 2
