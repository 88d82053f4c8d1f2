"""A user's loss, weight decay, schedules, metrics, and a family for each part of an action."""

import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from tests import envs
from tests.helpers import box, close
from tests.learners.rig import Rig, cluster_of, gradient_of
from tests.learners.test_vectors import vector_of
from tests.running import TINY, command, metrics, saved

SAC = {"agent": "sac", "replay_start": 1, "batch_size": 8, "updates_per_frame": 0.125}


def lines_of(env=envs.Aim, frames=32, **flags):
    lines, flags = [], {**TINY, "total_environment_frames": frames, **flags}
    seed_dist.train(env, callback=lambda line, _: lines.append(line), **flags)
    return lines


@pytest.mark.parametrize(
    "flags", [{"agent": "ppo"}, {"agent": "vtrace"}, SAC], ids=lambda x: x["agent"]
)
def test_an_extra_loss_sees_matching_rows_and_trains_the_torso(flags):
    def extra(step):
        w = rig.agent.weight_layout.named(rig.weights)
        inputs = step.observation  # The normaliser scales nothing yet.
        hidden = activation(
            inputs @ w["policy/torso/dense0/kernel"] + w["policy/torso/dense0/bias"]
        )
        parameters = hidden @ w["policy/head/kernel"] + w["policy/head/bias"]
        assert step.value.shape == step.action.shape[:1] == inputs.shape[:1]
        return {
            "gap": tf.stop_gradient(
                abs(step.parameters - parameters) + abs(step.features - hidden)[:, :2]
            ),
            "features": 3 * tf.reduce_mean(step.features[:, 0]),
        }

    activation = tf.nn.relu if flags is SAC else tf.tanh
    flags = flags | {"max_gradient_norm": 1e9, "spread": 0.5}
    plain, rig = Rig("Aim", **flags), Rig("Aim", extra_loss=extra, **flags)
    unroll = rig.unroll()
    plain.unroll()  # So that their generators agree.
    work, before = rig.work(unroll), plain.learner.update(plain.work(unroll), 1, 1e-3)
    work = work._replace(schedule=work.schedule[:, :1])
    found = rig.learner.update(work, 1, 1e-3)
    assert found["loss/gap"] < 1e-6
    close(found["loss"], before["loss"] + found["loss/features"])
    change = 10 * (rig.learner.states[0].momentum - plain.learner.states[0].momentum).numpy()
    moved = {k for k, x in rig.agent.weight_layout.named(change).items() if np.abs(x).max() > 1e-4}
    assert moved == {"policy/torso/dense0/kernel", "policy/torso/dense0/bias"}


def counted(step):
    assert step.observation["picture"].dtype == tf.uint8
    return {"level": step.observation["level"], "tool": step.action[:, -1] > 0}


def test_an_extra_loss_by_name_gets_raw_nested_observations_and_is_logged(tmp_path):
    class Level(envs.Console):
        def observe(self):
            observation, info = super().observe()
            return observation | {"level": np.float32([self.t])}, info

    env = vector_of("NextStep", Level, 2)
    flags = {"extra_loss": f"{__name__}:counted", "unroll_length": 10, "logdir": tmp_path}
    *_, line = lines_of(env, **flags)
    close(
        [line["loss/level"], line["loss/tool"]], [1.5, 1]
    )  # With the resets, 3 would count twice.
    assert seed_dist.load_policy(tmp_path).settings["extra_loss"] == flags["extra_loss"]


def test_each_run_traces_its_own_extra_loss():
    found = [lines_of(frames=1, extra_loss=lambda step, x=x: {"x": x})[0]["loss/x"] for x in (1, 2)]
    assert found == [1, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"extra_loss": lambda step: step.value}, "must return a dict"),
        ({"extra_loss": lambda step: {"a": None}}, "gave 'a' as None"),
        ({"entropy_cost_schedule": "linear", **SAC}, "needs a fixed --entropy_cost"),
        ({"entropy_cost_schedule": "linear", "entropy_cost": 0}, "needs a fixed --entropy_cost"),
        ({"continuous_config": {"arm": {}}}, r"'arm', which names no parts.*\[''\]"),
        ({"continuous_config": {"": {"base": "beta"}}}, "an object of action flags"),
        ({"continuous_config": {"": {"action_base": "deterministic"}}}, "never explores"),
        ({"continuous_config": {"": {}}, "action_base": "beta"}, "Give one of --action_base and"),
        (
            {"continuous_config": seed_dist.ContinuousDistributionConfig(tf.exp)},
            "Only built-in std functions",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_mistake_is_named(flags, message):
    with pytest.raises(ValueError, match=message):
        lines_of(**flags)


def test_weight_decay_shrinks_kernels_alone_and_apart_from_the_gradient():
    def stepped(decay):
        rig = Rig("Aim", agent="vtrace", exploration="gsde", weight_decay=decay, spread=0.3)
        rig.learner.update(rig.work(rig.unroll()), 1, 0.01)
        return rig, rig.learner.states[0].weights.numpy()

    (rig, decayed), (_, plain) = stepped(5.0), stepped(0.0)
    before, change = map(rig.agent.weight_layout.named, (rig.weights, decayed - plain))
    for name, x in change.items():
        close(x, -0.05 * before[name] * name.endswith("kernel"), 1e-6)


def test_schedules_are_followed_and_logged():
    flags = {"learning_rate": 0.004, "entropy_cost": 0.1, "entropy_cost_schedule": "cosine"}
    lines = lines_of(frames=64, **flags)
    close([line["learning_rate"] for line in lines], [0.004, 0.003, 0.002, 0.001], 1e-9)
    close([line["entropy_cost"] for line in lines], [0.1, 0.0853553, 0.05, 0.0146447])


@pytest.mark.parametrize("agent", ["ppo", "vtrace"])
def test_the_metrics_of_an_update_against_numpy(agent):
    rig = Rig("Sign", agent=agent, max_gradient_norm=1e9, lambda_=0, unroll_length=20, spread=0.5)
    unroll, learner = rig.unroll(), rig.learner_on(cluster_of("one_device"), 0.5)
    w, x = rig.agent.weight_layout.named(0.5 * rig.weights), unroll.observed.observation[0]

    def network(name, last):
        hidden = np.tanh(x @ w[f"{name}/torso/dense0/kernel"] + w[f"{name}/torso/dense0/bias"])
        return hidden @ w[f"{name}/{last}/kernel"] + w[f"{name}/{last}/bias"]

    values, steps = network("value", "output")[..., 0], unroll.steps
    old, new = (
        tf.nn.softmax(p).numpy() for p in (steps.parameters, network("policy", "head")[:-1])
    )
    ratios = np.take_along_axis(new / old, steps.action[..., None], -1)[..., 0]
    errors = steps.reward + 0.99 * values[1:] * ~steps.terminated - values[:-1]
    errors *= np.minimum(ratios, 1) if agent == "vtrace" else 1
    found = learner.update(rig.work(unroll, learner), 1, 1e-3)
    close(found["explained_variance"], 1 - errors.var() / (values[:-1] + errors).var(), 1e-4)
    close(found["gradient_norm"], 10 * np.linalg.norm(learner.states[0].momentum))
    if agent == "ppo":
        close(found["kl"], (old * np.log(old / new)).sum(-1).mean())
        close(found["clip_fraction"], np.mean(abs(ratios - 1) > 0.2))
        assert 0 < found["clip_fraction"] < 1


def test_replicas_log_the_norm_of_their_mean_gradient():
    rig = Rig("Sign", agent="vtrace", max_gradient_norm=1e9)
    unroll, learner = rig.unroll(), rig.learner_on(cluster_of("mirrored"))
    work = rig.work(unroll, learner)
    expected = np.linalg.norm(gradient_of(rig.learner, rig.work(unroll)))
    close(learner.update(work, 1, 1e-3)["gradient_norm"], expected)


class Scored(envs.Counter):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"score": 10 * self.t + self.episodes % 2, "name": "x"}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_info_keys_are_averaged_at_the_ends_of_episodes(mode, caplog):
    env = vector_of(mode, Scored, 2) if mode else Scored
    assert lines_of(env, 1, info_keys=["score", "typo"])[0]["info/score"] == 30.5
    assert "has had ['typo'] of --info_keys" in caplog.text
    with pytest.raises(ValueError, match=r"info\['name'\] as 'x'. It must be one number"):
        lines_of(env, 1, info_keys="name")


def test_what_a_callback_adds_is_logged(tmp_path):
    def add(line, policy):
        line |= {"mine": np.float32(2), "odd": np.nan, "done": True, "frames": -1}
        if policy.frames == 32:
            line["text"] = "no number"

    with pytest.raises(ValueError, match="The callback added 'text'"):
        seed_dist.train(envs.Aim, logdir=tmp_path, callback=add, **TINY)
    first, second = metrics(tmp_path)
    assert [first[name] for name in ("mine", "odd", "done", "frames")] == [2, None, 1, 16]
    assert second["frames"] == 32


def test_quiet_prints_nothing(tmp_path, capfd):
    flags = [f"--{name}={x}" for name, x in (TINY | {"hidden_sizes": 8}).items()]
    run = "train", "--env_factory=tests.envs:Aim", "--total_environment_frames=16", *flags
    command(*run, f"--logdir={tmp_path}/a")
    assert all(capfd.readouterr())
    command(*run, f"--logdir={tmp_path}/b", "--quiet")
    assert capfd.readouterr() == ("", "")


class Arms(envs.Counter):
    action_space = spaces.Dict(arm=spaces.Tuple((box(), box())), wheel=box())


def test_each_part_takes_its_own_family_and_the_run_stores_them(tmp_path, capsys):
    make = seed_dist.continuous_action_config
    configs = {
        ("arm",): make(action_base="beta"),
        ("arm", 1): seed_dist.ContinuousDistributionConfig(postprocessor="ClippedIdentity"),
    }
    flags = {**TINY, "total_environment_frames": 16, "action_min_gaussian_std": 0.2}
    trained = seed_dist.train(Arms, continuous_config=configs, logdir=tmp_path, **flags)
    expected = seed_dist.get_parametric_distribution_for_action_space(
        Arms.action_space, {(): make(0.2), **configs}
    )
    parameters = np.float32([[0.3, -1, 2, 0.5, -0.2, -3]])
    for policy in (trained, seed_dist.load_policy(tmp_path)):
        assert policy.distribution.describe() == expected.describe()
        close(policy.distribution.entropy(parameters), expected.entropy(parameters), 1e-6)
    command("train", f"--flagfile={tmp_path}/run.flags", "--total_environment_frames=32")
    assert saved(tmp_path)["frames"] == 32
    with pytest.raises(ValueError, match="belongs to another run: it has --continuous_config"):
        seed_dist.train(Arms, logdir=tmp_path, **flags)
    text = json.dumps({"arm/0": {"action_base": "beta"}})
    command("inspect", f"--env_factory={__name__}:Arms", f"--continuous_config={text}")
    assert capsys.readouterr().out.count("beta") == 1
