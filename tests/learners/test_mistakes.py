"""Mistakes that would let a run finish and look healthy, having learned nothing of use."""

import itertools
import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

import seed_dist
from examples.workshop import Workshop
from seed_dist._learners.agents.extra_loss import Step
from seed_dist._src.spaces import limits
from tests import envs
from tests.helpers import close, for_space
from tests.learners.rig import Rig
from tests.running import ROOT, TINY, metrics, saved


def train(env, frames=32, **flags):
    return seed_dist.train(env, total_environment_frames=frames, **TINY | flags)


@pytest.mark.parametrize("flags", [{}, {"num_envs": 1, "eval_frames": 16}], ids=["actors", "eval"])
def test_one_instance_is_not_stepped_twice(flags):
    env = envs.Counter()
    with pytest.raises(ValueError, match="gives the same TimeLimit again"):
        train(lambda: gymnasium.wrappers.TimeLimit(env, 9), **flags)


def test_one_instance_serves_one_actor_and_then_an_evaluation():
    env = envs.Counter()
    assert train(lambda: env, num_envs=1).evaluate(lambda: env, 1)["mean_return"] == 3


def test_a_rare_failure_has_its_traceback_once_and_a_metric(tmp_path, caplog):
    steps = iter(range(999))

    class Flaky(envs.Counter):
        def step(self, action):
            return {}["missing"] if next(steps) in (20, 60) else super().step(action)

    train(Flaky, 64, logdir=tmp_path)
    assert [line["actor_failures"] for line in metrics(tmp_path)] == [0, 1, 1, 2]
    assert (caplog.text.count("KeyError"), caplog.text.count('{}["missing"]')) == (2, 1)


def test_an_evaluation_environment_that_raises_is_replaced(tmp_path):
    failed = set()

    class Flaky(envs.Counter):
        def reset(self, *, seed=None, options=None):
            self.evaluates = seed == 0
            return super().reset()

        def step(self, action):
            if self.evaluates and not failed:
                failed.add(True)
                raise OSError("once")
            return super().step(action)

    train(Flaky, logdir=tmp_path, eval_frames=16, eval_episodes=1)
    assert [(x["eval_return"], x["actor_failures"]) for x in metrics(tmp_path)] == [(3, 1)] * 2


def test_a_repeat_on_top_of_ataris_own_skip_is_said(caplog, monkeypatch):
    """ALE's ids have their skip among their registered arguments."""
    spec = gymnasium.envs.registration.EnvSpec(
        "Console-v5", lambda frameskip: envs.Counter(), kwargs={"frameskip": 4}
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    train(spec.id, num_action_repeats=2)
    assert "with --num_action_repeats=2 one lasts 8" in caplog.text


class AlwaysNan(envs.Counter):
    def reward(self):
        return np.nan


@pytest.mark.parametrize("frames", [32, 160])
def test_a_run_with_no_update_is_an_error_that_promises_no_weights(tmp_path, frames, caplog):
    for _ in range(2):
        with pytest.raises(ValueError, match=r"no update applied|bad updates") as error:
            train(AlwaysNan, frames, logdir=tmp_path)
        assert "weights" not in str(error.value)
    assert "a reward is nan" in caplog.text


def test_only_a_boolean_ends_a_run():
    answers = [12, "text", [True], np.False_, np.True_, "unused"]
    train(envs.Counter, 999, callback=lambda *_: answers.pop(0))
    assert answers == ["unused"]


def test_a_policy_that_had_masks_needs_one():
    policy = seed_dist.load_policy(ROOT / "tests/format_1/ckpt.npz")
    observation = policy._frozen.policy.spec.seen(Workshop().reset(seed=0)[0])
    with pytest.raises(ValueError, match="trained with masks"):
        policy.act(observation)
    assert policy.act(observation, mask=np.ones(policy.distribution.param_size, bool))[0]


class EightChoices(envs.Counter):
    action_space = spaces.Discrete(8)


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        (EightChoices, {"target_entropy": 3}, "between 0 and 2.079"),
        (EightChoices, {"target_entropy": -1}, "between 0 and 2.079"),
        (envs.Counter, {"target_entropy": 1, "agent": "ppo"}, "between -inf and 0.6931"),
        (envs.Counter, {"polyak": 0.995}, "give --polyak=0.005"),
    ],
    ids=["too high", "too low", "a Box", "polyak"],
)
def test_a_flag_that_cannot_be_meant_is_refused(tmp_path, env, flags, message):
    with pytest.raises(ValueError, match=message):
        train(env, logdir=tmp_path / "run", **{"agent": "sac", **flags})
    assert not list(tmp_path.iterdir())


def test_a_stored_run_resumes_with_such_a_flag_and_unread_ones_are_named(tmp_path, caplog):
    logdir = shutil.copytree(ROOT / "tests/format_2/sac", tmp_path / "run")
    arrays = saved(logdir)
    header = json.loads(arrays["header"].tobytes())
    header["flags"]["polyak"] = 0.995
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(*logdir.glob("checkpoints/*"), **arrays)
    flags = {"polyak": 0.995, "kl_cost": 0.1, "total_environment_frames": 80}
    seed_dist.train(None, flagfile=logdir / "run.flags", logdir=logdir, **flags)
    assert saved(logdir)["frames"] == 80
    assert "--agent=sac ignores --kl_cost, --epochs, --num_minibatches." in caplog.text


def test_under_masks_sac_aims_for_no_more_entropy_than_they_allow(uncompiled):
    agent = Rig("Screen", agent="sac", target_entropy=1.3).agent
    parameters, mask = np.zeros((2, 4), "f"), np.array([[1, 1, 0, 0], [1, 1, 1, 0]], bool)
    steps = {"mask": mask, "weight": np.ones(2, "f")}
    close(agent._entropy_target(parameters, steps), 0.98 * np.log([2, 3]).mean())
    close(agent._entropy_target(parameters, steps | {"mask": np.ones((2, 4), bool)}), 1.3)


class Narrow(envs.Counter):
    action_space = spaces.Box(1e6, 1e6 + 1, (1,))


def test_a_float32_box_of_few_values_is_refused_unless_it_is_stored(tmp_path, monkeypatch):
    for use in (for_space, seed_dist.ActionHead, lambda space: train(Narrow)):
        with pytest.raises(ValueError, match=r"Box\(1000000.0, 1000001.0\) is too narrow"):
            use(Narrow.action_space)
    with monkeypatch.context() as patch:  # As an earlier release would have stored them.
        patch.setattr(limits, "coarse_box", lambda *_, **__: None)
        train(Narrow, logdir=tmp_path)
        config = seed_dist.ActionHead(Narrow.action_space).get_config()
    assert seed_dist.ActionHead.from_config(config).distribution.mode([9.0, 0]) == 1e6 + 1
    train(Narrow, 48, logdir=tmp_path)
    assert seed_dist.load_policy(tmp_path).act([0])[0] in Narrow.action_space


def test_the_kl_of_a_mixture_comes_from_its_samples(uncompiled):
    """The same two components in another order: the bound is large, and the truth is 0."""
    rig = Rig(action_components=2, kl_cost=0.01)
    d, new = rig.policy.distribution, np.float32([[0, 0, -1, 0, 1, 0]] * 4000)
    for old, bound in ((new[:, [0, 1, 4, 5, 2, 3]], 2), (new + np.float32([1, 0, 0, 0, 0, 0]), 0)):
        actions = d.sample(old, [1, 2])
        scores = d.evaluate_actions(new, actions, old)
        predicted = Step(None, None, new, actions, np.zeros(1, "f"))
        _, figures = rig.agent.total_loss(rig.named, predicted, scores, 0.0, predicted.value)
        x = np.linspace(-8, 8, 4001)
        p, q = (
            special.softmax(w[0, :2]) @ stats.norm(w[0, [2, 4], None]).pdf(x) for w in (old, new)
        )
        assert scores.kl[0] >= bound - 1e-5
        np.testing.assert_allclose(np.mean(figures["kl"]), stats.entropy(p, q), 0.1, 1e-6)


def test_samples_after_training_keep_gsdes_noise_as_training_did():
    class Still(envs.Counter):
        def step(self, action):
            taken.append(float(action[0]))
            return np.float32([1]), 0.0, False, False, {}

        def reset(self, *, seed=None, options=None):
            return np.float32([1]), {}

    taken, flags = [], {"exploration": "gsde", "normalize_observations": False}
    policy = train(Still, noise_resample_steps=4, **flags)
    taken.clear()
    policy.evaluate(Still, 1, max_steps=12, stochastic=True)
    state = None
    for _ in range(12):
        action, state = policy.act([1], state, greedy=False)
        taken.append(float(action[0]))
    assert [len(list(same)) for _, same in itertools.groupby(taken)] == [4] * 6
    assert policy.act([1], state)[1] is None
