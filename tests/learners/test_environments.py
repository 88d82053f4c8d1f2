"""Environments as people write them."""

import copy
import json
from unittest import mock

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from seed_dist._learners.environments import making, ray_session
from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.buffers import UnrollBuffer
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.errors import BadEnvironment, RunError
from seed_dist._src.spaces.reading import read_space
from tests import envs
from tests.helpers import box
from tests.learners.rig import config_for, environment, probe, stepped_by_hand
from tests.running import command, metrics, saved, train

SOURCE = environment(env_factory="tests.envs:made_here")


class Scripted(gymnasium.Env):
    def __init__(self, step=(1, 0.0, False, False, {}), reset=(0, {}), **attributes):
        self.observation_space, self.action_space = spaces.Discrete(2), spaces.Discrete(3)
        self.step, self.reset = lambda action: step, lambda **_: reset
        vars(self).update(attributes)


@pytest.fixture
def stepped(monkeypatch):
    """From a factory to an actor's buffer, after `count` actions of ones."""

    def run(factory, count=1, source=SOURCE):
        monkeypatch.setattr(envs, "made_here", factory, raising=False)
        return stepped_by_hand(source, [1] * count)

    return run


def seen(buffer):
    """The one environment's flat observations, as lists."""
    return np.concatenate(buffer.observed.observation, -1)[:, 0].tolist()


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (spaces.Discrete(3), [True, False, True], [1, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), np.int8([0, 1, 1, 1, 0]), [0, 1, 1, 1, 0]),
        (spaces.MultiDiscrete([2, 2]), np.array([[0, 1], [1, 1]], bool), [0, 1, 1, 1]),
        (spaces.MultiDiscrete([2, 3]), [[0, 1], [1, 1, 0]], [0, 1, 1, 1, 0]),
        (spaces.MultiBinary(2), [True] * 4, [1, 1]),
    ],
    ids=str,
)
def test_action_masks_are_found_through_wrappers(stepped, space, mask, flat):
    def factory():
        inner = Scripted(action_space=space, action_masks=lambda: mask)
        return gymnasium.wrappers.TimeLimit(gymnasium.Wrapper(inner), 9)

    assert stepped(factory).observed.mask.tolist() == [[flat]] * 2


def test_the_outermost_action_masks_count(stepped):
    def factory():
        env = gymnasium.Wrapper(Scripted(action_masks=lambda: [1, 1, 1]))
        env.action_masks = lambda: [0, 1, 0]
        return gymnasium.Wrapper(env)

    assert stepped(factory).observed.mask[0].tolist() == [[0, 1, 0]]


def test_a_run_from_before_action_masks_were_read_still_opens(monkeypatch):
    monkeypatch.setattr(envs, "made_here", lambda: Scripted(action_masks=list), raising=False)
    spec = probe(SOURCE)
    before = EnvSpec.from_json({**spec.to_json(), "mask_source": None})
    assert spec.difference_from(before) is None
    assert before.difference_from(spec) == "its masks came from method, and not nowhere"


def test_the_leaf_that_differs_from_a_saved_runs_is_named():
    def spec(count, key="b"):
        action = spaces.Dict({"a": box(), key: spaces.Tuple([spaces.Discrete(count)])})
        return EnvSpec(read_space(box()), read_space(action), None)

    assert spec(3).difference_from(spec(2)).startswith("its action['b'][0] was int64[] in [0, 1]")
    assert "keys ['a', 'b'], and not ['a', 'c']" in spec(2, "c").difference_from(spec(2))


@pytest.mark.parametrize("reward", [np.float32([2]), np.array([[2]]), [2], np.int8(2), 2], ids=repr)
def test_numbers_as_arrays_and_info_as_none(stepped, reward):
    step = 1, reward, np.array([False]), np.ones(1), None
    outcome = stepped(lambda: Scripted(step, (0, None))).steps
    assert (outcome.reward, outcome.terminated, outcome.truncated) == (2, False, True)


NESTED = spaces.Dict(place=spaces.Discrete(2, start=1), speed=box())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": (1, 0.0, False, {})}, "step must give .* gave 4 values.*--env_api=gym"),
        ({"step": None}, "step must give .* gave None"),
        ({"reset": 0}, r"reset must give \(observation, info\), but gave 0.*--env_api=gym"),
        ({"step": (1, [1, 2], False, False, {})}, r"the reward \[1, 2\].*one number"),
        ({"step": (1, None, False, False, {})}, "the reward None"),
        ({"step": (1, "1", False, False, {})}, "the reward '1'"),
        ({"step": (1, 0, {"a": True}, False, {})}, "terminated as {'a': True}"),
        ({"step": (1, 0, False, [0, 1], {})}, r"truncated as \[0, 1\]"),
        ({"step": (1, 0, np.nan, False, {})}, "terminated as NaN"),
        ({"step": (1, 0, False, np.float32([np.nan]), {})}, "truncated as NaN"),
        ({"step": (2, 0, False, False, {})}, r"observation 2 at .*\[0, 1\].*observation_space"),
        ({"step": (0.5, 0, False, True, {})}, "observation 0.5"),
        (
            {"observation_space": NESTED, "reset": ({"place": 0, "speed": [7]}, {})},
            r"observation 0 at path \('place',\)",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_field_that_is_wrong_is_named(stepped, arguments, message):
    with pytest.raises(BadEnvironment, match=message):
        stepped(lambda: Scripted(**arguments))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": ([1, 1], 0, False, False, {})}, "observation does not fit"),
        ({"action_masks": lambda: [0, 0, -1e9]}, r"action_masks\(\).*boolean or 0/1"),
        ({"action_masks": lambda: [1, 1]}, r"action_masks\(\).*\[..., 3\]"),
        (
            {"action_masks": lambda: [1, 1, 0, 1], "action_space": spaces.MultiBinary(2)},
            r"action_masks\(\) is not a mask for it",
        ),
        (
            {
                "action_masks": lambda: [1, 1, 0, 0],
                "action_space": spaces.Tuple((spaces.Discrete(2), spaces.MultiBinary(2))),
            },
            "a 0 for a bit",
        ),
        ({"reset": (0, {"action_mask": [1]})}, r"info\['action_mask'\]"),
        ({"step": (0, 0, False, False, {"action_mask": [1] * 3})}, "reset must give it too"),
        ({"action_space": spaces.Dict({b"a": box()})}, "key b'a' cannot be saved"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_so_is_a_mask_or_a_shape(stepped, arguments, message):
    with pytest.raises(RunError, match=message):
        stepped(lambda: Scripted(**arguments))


def test_the_observation_after_a_termination_may_be_anything(stepped):
    assert seen(stepped(lambda: Scripted((2, 0, True, False, {})))) == [[0], [0]]


def test_a_broken_interface_stops_training_at_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(envs, "made_here", lambda: Scripted(reset=(7, {})), raising=False)
    with pytest.raises(BadEnvironment, match="observation 7"):
        train(tmp_path, "made_here", 16)
    assert "is replaced" not in caplog.text


@pytest.mark.parametrize("api", ["gym", "gymnasium"])
def test_an_old_environment_in_a_gym_wrapper(stepped, api):
    class Old(envs.BeforeGym026, gym.Env):
        def seed(self, seed):
            seeds.append(seed)

    seeds = []
    buffer = stepped(lambda: gym.Wrapper(gym.Wrapper(Old())), 3, environment(SOURCE, env_api=api))
    assert seen(buffer) == [[0], [1], [2], [0]]
    assert buffer.steps.truncated[-1]
    assert seeds == [0, 5]


@pytest.mark.parametrize("api", ["gym", "gymnasium"])
def test_a_factory_that_calls_gym_make(stepped, api):
    buffer = stepped(lambda: gym.make("CartPole-v1"), 12, environment(SOURCE, env_api=api))
    assert buffer.steps.terminated.any()


@pytest.mark.parametrize(
    ("name", "form"), [("ALE/Pong-v5", "ale_py:ALE/Pong-v5"), ("Own-v0", "MODULE:Own-v0")]
)
def test_an_id_that_a_module_must_register(name, form, monkeypatch):
    monkeypatch.setattr(gymnasium.envs.registration, "registry", {})
    with pytest.raises(RunError, match=f"--env_name={form}"):
        making.make(environment(env_name=name))


def test_a_text_observation_can_be_left_out(stepped):
    class MissionSpace(spaces.Space):  # As MiniGrid defines its own.
        def __init__(self):
            super().__init__(dtype=str)

    def factory():
        space = spaces.Dict(direction=spaces.Discrete(4), image=box(), mission=MissionSpace())
        observation = {"direction": 3, "image": [0.5], "mission": "go"}
        return Scripted(reset=(observation, {}), observation_space=space)

    with pytest.raises(RunError, match=r"it is text.*--observation_keys=direction,image"):
        stepped(factory)
    chosen = environment(SOURCE, observation_keys=("image", "direction"))
    assert seen(stepped(factory, 0, chosen)) == [[3, 0.5]]
    with pytest.raises(RunError, match=r"'picture', but the keys are \['direction'"):
        stepped(factory, 0, environment(SOURCE, observation_keys=("picture",)))
    with pytest.raises(RunError, match="needs a Dict"):
        stepped(Scripted, 0, chosen)


def test_every_environment_is_closed_though_one_fails(monkeypatch):
    def close():
        closed.append(True)
        raise OSError

    closed = []
    monkeypatch.setattr(envs, "made_here", lambda: Scripted(close=close), raising=False)
    config = config_for(SOURCE, Probe(SOURCE).spec, 3)
    with pytest.raises(OSError):
        Actor(config, UnrollBuffer(config)).close()
    assert len(closed) == 3


def test_a_masked_simulator_that_starts_once_and_never_ends(tmp_path, monkeypatch, capsys, caplog):
    for name in ("starts", "closes"):
        monkeypatch.setattr(envs.OnlyOnce, name, 0)
    train(tmp_path, "OnlyOnce", 64, "--num_envs=1", "--max_actor_failures=1")
    assert (envs.OnlyOnce.starts, envs.OnlyOnce.closes) == (1, 1)
    assert metrics(tmp_path)[-1]["entropy/action"] == pytest.approx(np.log(2), abs=1e-2)
    envs.OnlyOnce.starts = 0
    capsys.readouterr()
    monkeypatch.setattr("seed_dist._learners.runs.evaluation._QUIET_SECONDS", 0)
    command("evaluate", f"--logdir={tmp_path}", "--episodes=2", "--max_steps=7", "--trust_code")
    printed = capsys.readouterr()
    summary = {"mean_return": 7, "std_return": 0, "episodes": 2, "cut_episodes": 2}
    assert json.loads(printed.out) == summary | {"returns": [7, 7], "lengths": [7, 7]}
    assert "2 of 2 episodes were cut at --max_steps=7" in caplog.text
    assert "2/2" in printed.err


def test_an_environment_is_built_from_the_inside_out(stepped):
    class Steps(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 255, (1,), np.uint8), spaces.Discrete(2)

        def __init__(self, start):
            self.start = start

        def reset(self, **_):
            self.t = self.start
            return np.uint8([self.t]), {}

        def step(self, action):
            self.t += 1
            return np.uint8([self.t]), 1.0, False, False, {}

    def reward(change):
        return lambda env: gymnasium.wrappers.TransformReward(env, change)

    source = environment(
        SOURCE,
        env_kwargs={"start": 10},
        env_wrappers=(reward(lambda r: r + 1), reward(lambda r: 10 * r)),
        max_episode_steps=5,
        num_action_repeats=2,
        frame_stack=2,
    )
    buffer = stepped(Steps, 3, source)
    assert seen(buffer) == [[10, 10], [10, 12], [12, 14], [10, 10]]
    assert buffer.observed.observation[0].dtype == np.uint8
    assert buffer.steps.reward.ravel().tolist() == [40, 40, 20]
    assert buffer.final.observation[0].tolist() == [[14, 15]]


@pytest.mark.parametrize(
    ("verdict", "expected"), [(np.nan, np.nan), (None, np.nan), (2, 1), (0, 0)]
)
def test_is_success_may_give_no_verdict(stepped, verdict, expected):
    step = 1, 0.0, True, False, {"is_success": verdict}
    np.testing.assert_equal(stepped(lambda: Scripted(step)).steps.info.ravel(), [expected])


class Careless(gymnasium.Env):
    """It keeps one array for its observations, and scales its action in place."""

    observation_space, action_space = box(0, 9), box()

    def reset(self, **_):
        self.seen = np.zeros(1, "f")
        return self.seen, {}

    def step(self, action):
        self.seen += 1
        action *= 3
        return self.seen, action.item(), False, False, {}


def test_a_stack_keeps_its_history_though_the_environment_reuses_its_array(stepped):
    stacks = seen(stepped(Careless, 5, environment(SOURCE, frame_stack=4)))
    assert [stacks[1], stacks[5]] == [[0, 0, 0, 1], [2, 3, 4, 5]]


def test_each_repeat_gets_a_fresh_action(stepped):
    assert stepped(Careless, 1, environment(SOURCE, num_action_repeats=3)).steps.reward == 9


class Sampled(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


PICTURE = spaces.Box(0, 255, (2, 3), np.uint8)
STACKED = {
    "picture": PICTURE,
    "discrete": spaces.Discrete(3, start=-1),
    "bits": spaces.MultiBinary(2),
    "unsorted": spaces.Dict([("z", PICTURE), ("a", spaces.Tuple((box(), spaces.Discrete(2))))]),
    "one of": spaces.OneOf((box(), spaces.Discrete(2))),
}


@pytest.mark.parametrize("name", STACKED)
def test_a_stack_is_that_of_gymnasiums_wrapper(stepped, name):
    def wrapped():
        return gymnasium.wrappers.FrameStackObservation(Sampled(STACKED[name]), 3)

    source = environment(SOURCE, frame_stack=3)
    expected, expected_spec = stepped(wrapped, 4), probe(SOURCE)
    steps, spec = stepped(lambda: Sampled(STACKED[name]), 4, source), probe(source)
    assert spec.to_json() == {**expected_spec.to_json(), "stacked": True}
    np.testing.assert_equal(steps.observed.observation, expected.observed.observation)


def test_stacked_choices_stay_choices_beside_text_that_is_left_out(stepped):
    space = spaces.Dict(cell=spaces.MultiDiscrete([3, 4], start=[1, 0]), mission=spaces.Text(5))
    source = environment(SOURCE, frame_stack=2, observation_keys=("cell",))
    assert np.shape(seen(stepped(lambda: Sampled(space), 1, source))) == (2, 4)
    (cell,) = probe(source).observation.parts
    assert (cell.start.tolist(), cell.counts.tolist()) == ([1, 0, 1, 0], [3, 4, 3, 4])


class Shelf(gymnasium.Env):
    """Each item can be picked once. The last choice picks none."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Tuple((box(), spaces.MultiDiscrete([2, 3], start=[0, -1])))

    def reset(self, **_):
        self.left, self.steps = [1, 1, 1], 0
        return 0, {}

    def action_masks(self):
        return None, (None, self.left)

    def step(self, action):
        item, self.steps = action[1][1] + 1, self.steps + 1
        assert self.left[item], "a masked action"
        self.left[item] = int(item == 2)
        return 0, 1.0, False, False, {}


def test_a_repeat_ends_when_its_action_is_forbidden():
    source = environment(env_factory=Shelf, num_action_repeats=3)
    buffer = stepped_by_hand(source, [[0.5, 1, item] for item in (-1, 1, 0)])
    assert buffer.steps.reward.ravel().tolist() == [1, 3, 1]


@pytest.mark.parametrize("limit", [3, 250])
def test_a_time_limit_replaces_that_of_a_gym_id(stepped, limit):
    source = environment(env_name="MountainCar-v0", env_api="gym", max_episode_steps=limit)
    ended = stepped(None, limit, source).steps.truncated.ravel().tolist()
    assert ended == [False] * (limit - 1) + [True]


def test_rewards_are_clipped_for_learning_but_not_in_returns():
    source = environment(
        env_name="Pendulum-v1", env_kwargs={"g": 2.0}, max_episode_steps=2, max_abs_reward=0.01
    )
    env = gymnasium.make("Pendulum-v1", g=2.0)
    env.reset(seed=3)
    rewards = [env.step(np.ones(1, "f"))[1] for _ in range(2)]
    last = stepped_by_hand(source, [1, 1], seed=3).steps.at(-1)
    assert (last.reward, last.episode_return, last.truncated) == (-0.01, sum(rewards), True)


@pytest.mark.slow
def test_keys_that_are_not_strings_train_resume_and_evaluate(tmp_path, capsys):
    for frames in (16, 32):
        train(tmp_path, "OddKeys", frames, "--max_actor_failures=1")
    assert saved(tmp_path)["updates"] == 2
    capsys.readouterr()
    command("evaluate", f"--logdir={tmp_path}", "--episodes=1", "--trust_code")
    assert json.loads(capsys.readouterr().out)["mean_return"] == 3


@pytest.mark.parametrize("change", ["gone", "unused"])
def test_a_ray_whose_dashboard_cannot_be_held_back_is_refused(change, monkeypatch):
    node = pytest.importorskip("ray._private.node")
    ray, started = mock.Mock(__version__="9.0"), []
    if change == "gone":
        monkeypatch.delattr(node.Node, "start_api_server")
    with pytest.raises(RunError, match=r"Ray 9\.0 .*metadata"), ray_session._without_dashboard(ray):
        started.append(True)
    assert bool(started) == ray.shutdown.called == (change == "unused")
