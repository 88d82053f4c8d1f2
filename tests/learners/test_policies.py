"""A trained policy: batches, values, what it says of itself, saving, and evaluation."""

import copy
import functools
import pickle

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import iterate

import seed_dist
from tests import envs, fresh
from tests.helpers import box, close
from tests.running import ROOT, TINY, command, saved

CONSOLE = {"network": "small_conv", "lstm_size": 3, "share_torso": False, "learning_rate": 0.05}


def train(env, frames=32, **more):
    return seed_dist.train(env, total_environment_frames=frames, **{**TINY, **more})


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    """A masked policy on pictures, whose critic has an LSTM of its own; and its logdir."""
    logdir = tmp_path_factory.mktemp("console")
    return train(envs.Console, logdir=logdir, **CONSOLE), logdir


def first_batch(count=3):
    vector = SyncVectorEnv([envs.Console] * count)
    observations, info = vector.reset(seed=0)
    return vector, observations, info["action_mask"]


def test_a_batch_is_each_row_alone_and_steps_a_vector(console):
    policy, (vector, observations, masks) = console[0], first_batch()
    states, alone = None, [None] * 3
    for _ in range(3):
        actions, states = policy.act_batch(observations, states, masks=masks)
        rows = zip(iterate(vector.observation_space, observations), masks["tool"], strict=True)
        for i, (observation, mask) in enumerate(rows):
            action, alone[i] = policy.act(observation, alone[i], mask={"tool": mask})
            for key, x in action.items():
                close(actions[key][i], x)
        close(states, alone)
        assert actions in vector.action_space
        observations, *_, info = vector.step(actions)
        masks = info["action_mask"]
    fresh, zeros = (policy.act_batch(observations, x, masks=masks)[1] for x in (None, 0 * states))
    assert np.array_equal(fresh, zeros)


@pytest.mark.parametrize("width", [8, 3000], ids=["in blocks", "at once"])
def test_any_batch_size_takes_one_trace(width, own_programs):
    policy = train("Pendulum-v1", 1, frame_stack=2, exploration="gsde", hidden_sizes=[width])
    stacks = np.random.default_rng(0).normal(size=(600, 2, 3))
    for rows in (2, 1, 256, 600):
        greedy, no_states = policy.act_batch(stacks[:rows])
        samples, states = policy.act_batch(stacks[:rows], greedy=False)
        assert (samples.shape, no_states, len(states)) == ((rows, 1), None, rows)
    assert sum(len(step._traces) for step in policy._frozen._steps) == 2
    close(greedy, policy.distribution.mode(policy.predict(stacks).parameters))
    assert len(np.unique(states, axis=0)) == 600  # Each row has its own noise.
    assert policy.act_batch(stacks[:0])[0].shape == (0, 1)


def test_a_seed_repeats_a_sample(console):
    _, observations, masks = first_batch(20)
    sample = functools.partial(console[0].act_batch, observations, masks=masks, greedy=False)
    once, again, other, unseeded = (sample(seed=x)[0]["move"] for x in (1, 1, 2, None))
    assert np.array_equal(once, again)
    assert len({x.tobytes() for x in (once, other, unseeded, sample()[0]["move"])}) == 4
    one = functools.partial(console[0].act, envs.Console().reset(seed=0)[0], mask={}, greedy=False)
    np.testing.assert_equal(one(seed=3), one(seed=3))


def test_predicted_parameters_are_those_that_act_and_its_state_serves_both(console):
    policy, (_, observations, masks) = console[0], first_batch()
    d, states, own = policy.distribution, None, None
    for _ in range(2):
        prediction = policy.predict(observations, states, masks=masks)
        actions, own = policy.act_batch(observations, own, masks=masks)
        close(policy.act_batch(observations, states, masks=masks)[1], own)
        close(d.mode(prediction.parameters), d.from_env(actions))
        states = prediction.state
    assert (prediction.value.shape, states.shape, own.shape) == ((3,), (3, 12), (3, 6))
    assert np.array_equal(prediction.parameters[:, -3:] > -np.inf, masks["tool"])
    with pytest.raises(ValueError, match=r"what the same method gave, of shape \(3, 12\)"):
        policy.predict(observations, own, masks=masks)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"level": np.zeros((2, 1))}, {}, r"a batch of observations.*\('picture',\)"),
        ({"level": 1.0}, {}, "a batch of observations"),
        ({"level": np.full((3, 1), np.inf)}, {}, "not finite"),
        ({}, {"masks": None}, "Pass `masks`"),
        ({}, {"masks": {"tool": np.ones((2, 3), bool)}}, "one for each of 3 rows"),
        ({}, {"states": np.zeros(6)}, r"of shape \(3, 6\)"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_wrong_batch_is_named(console, change, options, message):
    _, observations, masks = first_batch()
    with pytest.raises(ValueError, match=message):
        console[0].act_batch(observations | change, **{"masks": masks, **options})


class Chain(gymnasium.Env):
    """Three steps, which pay 300, 0 and 500 whatever is done."""

    observation_space, action_space = spaces.Discrete(3), box()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t % 3, (300.0, 0.0, 500.0)[self.t - 1], self.t == 3, False, {}


@pytest.mark.parametrize(
    "flags",
    [
        {"agent": "ppo", "num_minibatches": 1, "epochs": 4},
        {"agent": "vtrace", "normalize_rewards": False, "max_abs_reward": 1},
        {"agent": "sac", "replay_start": 1, "batch_size": 16, "polyak": 0.2, "entropy_cost": 1e-6},
    ],
    ids=lambda flags: flags["agent"],
)
def test_values_are_the_discounted_returns_in_the_environments_rewards(flags, tmp_path):
    """SAC's entropy bonus is too small to show. With clipping, values are of clipped rewards."""
    frames = {"ppo": 1200, "vtrace": 3000, "sac": 600}[flags["agent"]]
    flags = flags | {"learning_rate": 0.02, "learning_rate_schedule": "linear", "log_frames": 1e9}
    policy = train(Chain, frames, discounting=0.5, logdir=tmp_path, **flags)
    expected = [1.25, 0.5, 1] if "max_abs_reward" in flags else [425, 250, 500]
    for each in (policy, seed_dist.load_policy(tmp_path)):
        np.testing.assert_allclose(each.predict([0, 1, 2]).value, expected, 0.02)


def test_the_value_of_sac_is_the_smaller_q_of_the_greedy_action():
    """From the first release's file, in NumPy."""
    policy, x = (
        seed_dist.load_policy(ROOT / "tests/format_1/sac"),
        np.float32([[1, 0, 3], [0, 1, -2]]),
    )
    agent, flat = policy._frozen.with_critics
    w, inputs = agent.weight_layout.named(flat.numpy()), np.hstack([x, policy.act_batch(x)[0] / 2])
    twins = []
    for name in ("critic0", "critic1"):
        hidden = inputs
        for layer in (f"{name}/dense0", f"{name}/dense1"):
            hidden = np.maximum(0, hidden @ w[f"{layer}/kernel"] + w[f"{layer}/bias"])
        twins.append(hidden @ w[f"{name}/output/kernel"][:, 0] + w[f"{name}/output/bias"])
    close(policy.predict(x).value, np.min(twins, 0))


def test_it_says_what_it_was_trained_on_and_with(console):
    for policy in (console[0], seed_dist.load_policy(console[1])):
        assert policy.observation_space == envs.Console.observation_space
        assert policy.action_space == envs.Console.action_space
        assert policy.frames == 32
        expected = {"agent": "vtrace", "hidden_sizes": (8,), "env_factory": "tests.envs:Console"}
        assert policy.settings.items() >= (expected | CONSOLE).items()
    again = seed_dist.train(None, **policy.settings | {"logdir": None})
    assert np.array_equal(again._frozen.weights, policy._frozen.weights)


def test_spaces_come_back_with_choices_and_without_credentials():
    class Odd(envs.EverySpace):
        action_space = spaces.Tuple(
            (spaces.MultiDiscrete([2, 3]), spaces.OneOf((box(), spaces.Discrete(2))))
        )

    policy = train(lambda api_key: Odd(), 1, env_kwargs={"api_key": "abc"})
    assert (policy.observation_space, policy.action_space) == (
        Odd.observation_space,
        Odd.action_space,
    )
    assert policy.settings["env_kwargs"] == {"api_key": "<hidden>"}


def outputs_of(policy):
    _, observations, masks = first_batch()
    return policy.predict(observations, masks=masks), policy.frames, policy.settings


@pytest.mark.slow
@pytest.mark.xdist_group("fresh")
def test_a_saved_file_and_a_pickle_come_back_in_a_new_process(console, tmp_path):
    console[0].save(tmp_path / "new/policy.npz")
    (tmp_path / "policy.pickle").write_bytes(pickle.dumps(console[0]))
    code = f"""
import pickle, seed_dist
from tests.learners.test_policies import outputs_of
with open({str(tmp_path / "policy.pickle")!r}, "r+b") as file:
    each = pickle.load(file), seed_dist.load_policy({str(tmp_path / "new/policy.npz")!r})
    file.seek(0)
    pickle.dump(list(map(outputs_of, each)), file)
"""
    fresh.run_code(code, tmp_path)
    expected, *rest = outputs_of(console[0])
    for prediction, *others in pickle.loads((tmp_path / "policy.pickle").read_bytes()):
        assert others == rest
        for found, x in zip(prediction, expected, strict=True):
            close(found, x)


def test_saving_replaces_only_a_saved_policy_and_works_for_old_formats(tmp_path):
    old, path = seed_dist.load_policy(ROOT / "tests/format_1/ppo"), tmp_path / "policy"
    for _ in range(2):
        old.save(path)
    np.testing.assert_equal(*(x.predict([[1, 0, 3]]) for x in (old, seed_dist.load_policy(path))))
    for content in (b"my notes", next(ROOT.glob("tests/format_1/ppo/checkpoints/*")).read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is no saved policy, so it stays"):
            old.save(path)
        assert path.read_bytes() == content


def with_a_lambda(space):
    return keras.Sequential([keras.layers.Dense(4), keras.layers.Lambda(lambda x: 2 * x)])


def test_a_pickle_brings_the_function_of_a_torso_only_if_keras_needs_it():
    for network in (with_a_lambda, lambda space: keras.Sequential([keras.layers.Dense(4)])):
        policy = train("Pendulum-v1", 16, network=network)
        for other in (pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy)):
            assert other.act([1, 0, 3])[0] == policy.act([1, 0, 3])[0]


def test_checkpoints_are_kept_as_asked_and_found_by_their_frames(tmp_path, capsys):
    policies, flags = {}, {"logdir": tmp_path, "save_checkpoint_secs": 0}
    train(
        envs.Aim,
        64,
        keep_checkpoints=5,
        callback=lambda x, p: policies.update({p.frames: p}),
        **flags,
    )
    train(envs.Aim, 96, **flags)  # Without the flag, resuming deletes no more than the run did.
    assert [int(x.stem[5:]) for x in sorted(tmp_path.glob("checkpoints/*"))] == [32, 48, 64, 80, 96]
    assert seed_dist.load_policy(tmp_path, checkpoint=48).act([1])[0] == policies[48].act([1])[0]
    assert seed_dist.load_policy(tmp_path).frames == saved(tmp_path)["frames"]
    with pytest.raises(ValueError, match=r"no checkpoint of frame 16, but only of \[32, 48,"):
        command("evaluate", f"--logdir={tmp_path}", "--checkpoint=16")


def test_an_instance_is_evaluated_as_it_is_and_stays_open(console):
    class Closable(envs.Console):
        def close(self):
            closed.append(self)

    closed, policy, expected = [], console[0], console[0].evaluate(envs.Console, 3, seed=2)
    single, vector = Closable(), SyncVectorEnv([Closable] * 2)
    assert policy.evaluate(single, 3, seed=2) == policy.evaluate(single, 3, seed=2) == expected
    assert (expected["lengths"], "success_rate" in expected) == ([4] * 3, False)
    close(policy.evaluate(vector, 1, seed=2)["returns"], expected["returns"][:1])
    assert not closed
    single.close()
    assert closed == [single]
    with pytest.raises(ValueError, match="made already"):
        policy.evaluate(single, env_kwargs={"level": 2})


def test_training_evaluates_on_held_out_levels():
    lines, flags = [], {"env_kwargs": {"reward_unit": 1}, "eval_env_kwargs": {"reward_unit": 0}}
    train(envs.Sign, eval_frames=32, callback=lambda line, _: lines.append(line), **flags)
    assert lines[-1]["episode_return"] > 0 == lines[-1]["eval_return"]
    with pytest.raises(ValueError, match="needs --eval_frames"):
        train(envs.Sign, **flags)
    with pytest.raises(ValueError, match="belongs to another environment"):
        train(envs.Sign, eval_frames=32, eval_env_kwargs={"dtype": "float64"})
