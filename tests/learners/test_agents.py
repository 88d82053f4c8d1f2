"""Returns, losses, collection and the guard, against plain loops and arithmetic."""

import functools
import itertools
import threading
import time

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

from seed_dist._learners.agents import optimizer, returns
from seed_dist._learners.agents.ppo.agent import clipped_surrogate
from seed_dist._learners.environments import collector
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.pools import LocalPool
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.runs.building import agent_for
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.training import guard
from seed_dist._src.spaces.reading import read_space
from tests.helpers import box, close, f32, finite, no_native_kernel, value_and_gradient
from tests.learners.rig import Rig, pool_that_fails_once
from tests.running import wait_for


@pytest.mark.parametrize("lambda_", [1.0, 0.8])
@no_native_kernel
def test_vtrace_equals_the_papers_sum(call, lambda_):
    rng, length, gamma = np.random.default_rng(0), 9, 0.9
    log_ratios, rewards, values, next_values = f32(rng.normal(size=(4, length, 5)))
    terminated, truncated = rng.random((2, length, 5)) < 0.15
    ended, rho = terminated | truncated, np.minimum(1, np.exp(log_ratios))
    next_values[:-1] = np.where(ended[:-1], next_values[:-1], values[1:])
    expected = values.copy()
    for s, b in itertools.product(range(length), range(5)):
        for t in range(s, length):
            delta = rho[t, b] * (
                rewards[t, b] + gamma * next_values[t, b] * ~terminated[t, b] - values[t, b]
            )
            expected[s, b] += gamma ** (t - s) * np.prod(lambda_ * rho[s:t, b]) * delta
            if ended[t, b]:
                break
    following = np.where(ended, next_values, np.concatenate([expected[1:], next_values[-1:]]))
    targets, advantages = call(
        lambda *x: returns.vtrace(*x, gamma, lambda_),
        log_ratios,
        rewards,
        np.vstack([values, next_values[-1]]),
        next_values * ~terminated,
        ended,
    )
    close(targets, expected)
    close(advantages, rho * (rewards + gamma * following * ~terminated - values))


@pytest.mark.parametrize("flags", [{"agent": "ppo"}, {"agent": "sac", "replay_start": 1}], ids=str)
def test_a_reset_is_in_no_loss_and_no_replay_buffer(flags):
    (observed, steps, *_, cut), data = Rig(**flags).prepared()
    assert observed.observation[0][:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert (cut.step.tolist(), cut.observed.observation[0].tolist()) == ([2, 2], [[3], [3]])
    assert steps.reward.min() == 1  # Gymnasium's reset step has reward 0.
    assert set(np.ravel(data["inputs"])) == {0, 1, 2}


def test_a_time_limit_bootstraps_from_the_episodes_own_last_observation():
    rig = Rig()
    _, data = rig.prepared()
    w = rig.agent.weight_layout.named(rig.weights)
    hidden = np.tanh([[0], [3]] @ w["value/torso/dense0/kernel"] + w["value/torso/dense0/bias"])
    first, last = hidden @ w["value/output/kernel"][:, 0] + w["value/output/bias"]
    assert min(abs(first - last), abs(last)) > 0.01
    close(data["target"].numpy().reshape(6, 2)[[2, 5], 0], [1 + 0.99 * last, 1])


def test_sac_bootstraps_through_a_time_limit_only():
    rig = Rig(agent="sac", replay_start=1)
    _, data = rig.prepared()
    key = tf.constant([1, 2])
    targets = rig.agent.critic_targets(rig.named, rig.named, data, data["memory"], key).numpy()
    last = np.ravel(data["inputs"]) == 2
    assert 0.3 < np.mean(data["terminated"].numpy()[last]) < 0.7
    assert np.array_equal(targets == 1, data["terminated"])


@pytest.mark.parametrize("postprocessor", ["Tanh", "ClippedIdentity", "Censored"])
def test_the_ratio_of_a_saturated_action_is_that_of_its_tail_or_its_density(postprocessor):
    rig = Rig(unroll_length=60, action_postprocessor=postprocessor, action_std_for_zero_param=9)
    _, data = rig.prepared()
    policy, action = rig.agent.policy, data["action"].numpy()[:, 0]
    side = 1 * (action == f32(0.7)) - (action == f32(-0.1))
    assert set(side) == {-1, 0, 1}

    def scored(weights):
        parameters = rig.agent.predict(rig.agent.weight_layout.unpack(weights), data).parameters
        loc, raw = np.float64(parameters).T
        normal = stats.norm(side * loc, np.logaddexp(0, raw + np.log(np.expm1(8.999))) + 1e-3)
        exact = {
            "Tanh": normal.logsf(np.arctanh(0.999)),
            "ClippedIdentity": normal.logpdf(1),
            "Censored": normal.logsf(1),
        }[postprocessor]
        return policy.distribution.log_ratio(parameters, data["parameters"], data["action"]), exact

    (same, old), (moved, new) = scored(rig.weights), scored(0.5 * rig.weights)
    close(same, np.zeros(120))
    assert np.abs(new - old)[side != 0].max() > 0.05
    close(moved[side != 0], (new - old)[side != 0])


@no_native_kernel
def test_ppo_loss_is_the_papers_near_one_and_useful_far_away(call):
    def loss(log_ratios, advantage):
        return call(
            lambda x: value_and_gradient(lambda x: clipped_surrogate(x, advantage, 0.2), x),
            f32(log_ratios),
        )

    near = np.linspace(-2.9, 2.9, 30)
    for advantage in (1.0, -1.0):
        ratios = np.exp(near)
        unclipped = ratios * advantage <= np.clip(ratios, 0.8, 1.2) * advantage
        value, gradient = loss(near, advantage)
        close(value, -advantage * np.where(unclipped, ratios, np.clip(ratios, 0.8, 1.2)))
        close(gradient, -advantage * ratios * unclipped)
        value, gradient = loss([-np.inf, -1e7, -170, 170, 1e7, np.inf], advantage)
        assert finite(value, gradient)
        assert np.sign(gradient[1:5]).tolist() == (
            [-1, -1, 0, 0] if advantage > 0 else [0, 0, 1, 1]
        )


@pytest.mark.parametrize(
    ("scale", "norm"), [(0, 0), (0.01, 0.05), (1, 0.5), (np.exp(45), 0.5), (1e37, 0.5)]
)
@no_native_kernel
def test_gradient_clipping_does_not_overflow(call, scale, norm):
    clipped = call(lambda g: optimizer.clip_by_norm(g, 0.5), f32([3 * scale, -4 * scale]))
    close(clipped, [0.6 * norm, -0.8 * norm], 1e-6)


def test_adam_matches_keras():
    import keras

    variable, reference = keras.Variable(f32([1, 2])), keras.optimizers.Adam(0.1, epsilon=1e-5)
    state = optimizer.State.initial(f32([1, 2]), has_target=False)
    for gradient in f32([[5, -2], [3, 1], [-4, 9]]):
        reference.apply([tf.constant(gradient)], [variable])
        state = optimizer.adam(state, gradient, 0.1, beta_1=0.9, epsilon=1e-5)
    close(state.weights, variable.numpy())


def test_running_moments_match_numpy():
    data, moments = np.random.default_rng(0).normal(1e4, 3, (50, 2)), RunningMoments.empty((2,))
    for piece in np.split(data, [1, 20]):
        moments = moments.merged(RunningMoments.of(piece))
    close([moments.mean, moments.variance], [data.mean(0), data.var(0)], 1e-9)


def test_an_update_that_is_not_finite_is_refused_and_explained():
    rig = Rig()
    unroll, learner, distribution = rig.unroll(), rig.learner, rig.agent.distribution
    work = rig.work(unroll)
    huge = work._replace(shards=[{**work.shards[0], "target": work.shards[0]["target"] * 1e38}])
    assert learner.update(huge, 1, 1e-3) is None
    assert np.array_equal(learner.states[0].weights, rig.weights)
    assert learner.update(work, 1, 1e-3) is not None
    assert (learner.version, learner.states[0].steps) == (1, 1)
    assert "a gradient" in guard.bad_update(distribution, unroll)
    unroll.steps.parameters[4, 1, 0] = np.nan
    assert "Head (), nan_parameters in 1 row(s), first at (4, 1)" in guard.bad_update(
        distribution, unroll
    )


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        ({}, [1, 0.75, 0.5]),
        ({"anneal_learning_rate": False}, [1, 1, 1]),
        ({"learning_rate_schedule": "constant"}, [1, 1, 1]),
        ({"agent": "sac"}, [1, 1, 1]),
        ({"agent": "sac", "anneal_learning_rate": True}, [1, 0.75, 0.5]),
        ({"anneal_learning_rate": True, "learning_rate_schedule": "constant"}, [1, 1, 1]),
        ({"learning_rate_schedule": "linear", "anneal_learning_rate": False}, [1, 1, 1]),
        ({"learning_rate_schedule": "cosine", "anneal_learning_rate": False}, [1, 0.853553, 0.5]),
    ],
    ids=str,
)
def test_learning_rate_schedules(flags, rates):
    settings = Settings.from_flags({"env_name": "x", "learning_rate": 1.0, **flags}).agent
    close([settings.scheduled(done)["learning_rate"] for done in (0, 0.25, 0.5)], rates)


def test_a_failed_actors_partial_unroll_is_dropped():
    unroll = Rig(pool=pool_that_fails_once(at_poll=3)).unroll()
    assert unroll.acted_on.observation[0][:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2]
    with pytest.raises(RunError, match=r"3 times in a row\. OSError: the simulator is gone"):
        Rig("AlwaysFails").unroll()


def test_background_collection_runs_ahead_only_as_far_as_the_queue():
    class Counting(LocalPool):
        steps = 0

        def send(self, index, step):
            Counting.steps += 1
            super().send(index, step)

    rig = Rig(pool=Counting)
    batches = collector.in_background(rig.collector, rig.stop, capacity=2)
    next(batches)
    wait_for(lambda: Counting.steps == 4 * 6)  # One taken, two queued, one waiting to be.
    time.sleep(0.2)
    assert Counting.steps == 4 * 6
    batches.close()
    assert "collector" not in [thread.name for thread in threading.enumerate()]


def test_agent_defaults_fill_only_what_is_unset():
    given = {"env_name": "x", "agent": "sac", "target_entropy": 0.0, "normalize_rewards": True}
    settings = Settings.from_flags(given)
    assert Settings.from_flags(settings.flags) == settings
    assert (settings.agent.batch_size, settings.agent.normalize_rewards) == (256, True)
    assert Rig(agent="sac", target_entropy=0.0).agent.target_entropy == 0
    assert Rig(agent="sac").agent.target_entropy == -1


def test_another_agents_flag_is_checked_and_recorded_but_not_handed_on():
    settings = Settings.from_flags({"env_name": "x", "agent": "sac", "epochs": 3})
    assert settings.flags["epochs"] == 3
    assert not hasattr(settings.agent, "epochs")
    with pytest.raises(RunError, match="--epochs must be at least 1"):
        Settings.from_flags({**settings.flags, "epochs": 0})


def test_sac_replays_raw_rewards_at_the_present_scale():
    rig = Rig(agent="sac", replay_start=1)
    unroll = rig.unroll()
    for factor in (0.5, 0.2):
        (data,), _ = rig.work(unroll, scale_rewards=functools.partial(np.multiply, factor))
        close(np.unique(data["reward"]), [factor])


@pytest.mark.parametrize(("rate", "steps"), [(0.01, 3), (0.3, 90)])
def test_sac_takes_steps_at_the_rate_that_is_asked(rate, steps):
    rig = Rig(agent="sac", replay_start=1, updates_per_frame=rate, batch_size=2)
    unroll = rig.unroll()  # Of 12 frames.
    work = [rig.work(unroll) for _ in range(25)]
    assert sum(schedule.shape[1] for _, schedule in filter(None, work)) == steps


def test_the_tuned_costs_gradient_is_apart_from_the_clip():
    agent = Rig(target_entropy=0.0, max_gradient_norm=1.0).agent
    places = agent.weight_layout.unpack(tf.range(agent.weight_layout.size))
    cost, gradient = int(places["log_entropy_cost"]), np.zeros(agent.weight_layout.size, "f")
    for scale, expected in ((0.1, [0.3, 0.4, 50]), (10, [0.6, 0.8, 50])):
        gradient[[0, -1, cost]] = 3 * scale, 4 * scale, 50
        close(agent.clipped(tf.constant(gradient)).numpy()[[0, -1, cost]], expected)


NARROW = box(-0.01, 0.01)


@pytest.mark.parametrize(
    ("space", "postprocessor", "rows", "expected"),
    [
        (NARROW, "Censored", [[0, 0], [50, 0]], [1.310899, 0]),
        (NARROW, "Tanh", [[0, 0]], [0.669804]),
        (
            spaces.Tuple([spaces.OneOf([NARROW, spaces.Discrete(1)])]),
            "Tanh",
            [[0, 0, 0, 0, 0], [0, 50, 0, 0, 0]],
            [np.log(2) + 0.669804 / 2, 0],
        ),
    ],
)
def test_the_entropy_bonus_is_that_on_unit_bounds(space, postprocessor, rows, expected, uncompiled):
    spec = EnvSpec(read_space(box()), read_space(space), None)
    flags = {"env_name": "x", "action_postprocessor": postprocessor, "entropy_cost": 1.0}
    agent = agent_for(spec, Settings.from_flags(flags))
    for row, entropy in zip(f32(rows), expected, strict=True):
        for at_hand in (None, agent.distribution.entropy(row[None])):
            close(agent.entropy_loss({}, row[None], at_hand)[0], [-entropy])
