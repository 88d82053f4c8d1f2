"""Vector environments in each autoreset mode, against single ones that are stepped by hand."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import seed_dist
from seed_dist._learners.environments.pools import LocalPool
from seed_dist._learners.errors import BadEnvironment, RunError
from tests import envs
from tests.helpers import box, close
from tests.learners.rig import (
    Rig,
    batches_from,
    config_for,
    environment,
    gradient_of,
    probe,
    stepped_by_hand,
)
from tests.running import TINY, command, metrics, saved, vector

MODES = [mode.value for mode in AutoresetMode]
WIDTH = 3


class Script(gymnasium.Env):
    """Episodes of 1 to 4 steps, which end by rule or by a time limit, as its seed has it.

    What it shows after a termination is of no use, and its first choice is forbidden in turn.
    """

    action_space, steps_taken = spaces.Discrete(3), 0

    def __init__(self, masks="info"):
        self.masks = masks
        parts = {"level": box(-np.inf, np.inf), "turn": spaces.Discrete(5, start=1)}
        parts |= {"action_mask": spaces.MultiBinary(3)} if masks == "observation" else {}
        self.observation_space = spaces.Dict(parts)
        if masks == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.int8([self.t % 2, 1, 1])

    def shown(self, info):
        observation = {"level": np.float32([self.level]), "turn": self.t + 1}
        holder = {"observation": observation, "info": info}.get(self.masks, {})
        holder["action_mask"] = self.mask()
        return observation, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.level = 0, self.np_random.integers(100)
        self.length, self.is_limited = self.np_random.integers(1, 5), self.np_random.random() < 0.5
        return self.shown({})

    def step(self, action):
        assert self.mask()[action], "a masked action"
        Script.steps_taken += 1
        self.t, self.level = self.t + 1, self.level + action + 1
        ended = self.t == self.length
        observation, info = self.shown({"is_success": self.level % 2 == 1} if ended else {})
        if terminated := ended and not self.is_limited:
            observation |= {"level": np.float32([np.nan]), "turn": -7}
        return observation, float(self.level), terminated, ended and self.is_limited, info


def vector_of(mode, make=Script, width=WIDTH, cls=SyncVectorEnv):
    """A function that makes the vector. It hands out the same arrays at every step."""
    return lambda: cls([make] * width, copy=False, autoreset_mode=mode)


def choice(level):
    return 1 + level.astype(int) % 2


def by_hand(seed, stack, count):
    """The first transitions of one environment. The state counts an episode's actions."""
    env, found = Script(), []
    while len(found) < count:
        (observation, _), total, ended = env.reset(seed=None if found else seed), 0, False
        levels = [observation["level"].item()] * stack
        while not ended:
            before, mask, action = levels, env.mask().tolist(), choice(np.array(levels[-1]))
            observation, reward, terminated, truncated, info = env.step(action)
            levels, total = [*levels[1:], observation["level"].item()], total + reward
            after = None if terminated else (levels, env.mask().tolist())
            episode = (
                (total, env.t, info["is_success"]) if (ended := terminated or truncated) else ()
            )
            found.append((before, mask, env.t - 1, action, reward, truncated, after, *episode))
    return found[:count]


class Scripted:
    state_size = 1

    def __call__(self, observed, state):
        return choice(observed.observation[0][:, -1]), np.tile(state, 3), state + 1, 0


def collected(settings, batches=5, length=4):
    """Each environment's transitions, in the form of `by_hand`; and the seed of the first."""
    pool = LocalPool(config_for(settings, probe(settings), WIDTH, length))
    source = batches_from(pool, Scripted(), WIDTH, inference_batch_size=2)
    found = [[] for _ in range(WIDTH)]
    for _, (observed, steps, env_id, *_, cut) in zip(range(batches), source, strict=False):
        assert np.isfinite(observed.observation[0]).all()
        assert not (steps.reward + steps.ends_episode)[~steps.is_transition].any()
        for t, i in np.argwhere(steps.is_transition):
            step, now, after = steps.at((t, i)), observed.at((t, i)), observed.at((t + 1, i))
            if step.truncated:
                (row,) = np.flatnonzero((cut.step == t) & (cut.column == i))
                after = cut.observed.at(row)
                assert cut.state[row] == step.episode_length
            now, after = ((x.observation[0].tolist(), x.mask.tolist()) for x in (now, after))
            episode = step.episode_return, step.episode_length, step.info[0]
            found[env_id[i]].append(
                (
                    *(*now, step.parameters[0], step.action, step.reward, step.truncated),
                    None if step.terminated else after,
                    *(episode if step.ends_episode else ()),
                )
            )
    pool.close()
    return found, pool._seed


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("masks", ["info", "observation", "method"])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_a_list_and_each_mode_give_the_transitions_of_single_environments(mode, masks, stack):
    make = functools.partial(Script, masks)
    settings = environment(env_factory=vector_of(mode, make) if mode else make, frame_stack=stack)
    found, seed = collected(settings)
    for i, transitions in enumerate(found):
        assert len(transitions) == 20 or (mode == "NextStep" and 10 <= len(transitions) < 20)
        expected = by_hand(seed + i, stack, len(transitions))
        if (mode, masks) == ("SameStep", "method"):  # The last mask is gone before it can be asked.
            expected = [(*x[:6], (x[6][0], [1, 1, 1]), *x[7:]) if x[5] else x for x in expected]
        assert transitions == expected
    assert {(x[5], x[6] is None) for each in found for x in each} == {(0, 0), (0, 1), (1, 0)}


def test_a_vector_of_processes():
    make = functools.partial(Script, "method")
    found, seed = collected(
        environment(env_factory=vector_of("NextStep", make, cls=AsyncVectorEnv))
    )
    assert found == [by_hand(seed + i, 1, len(each)) for i, each in enumerate(found)]


def train(env, logdir, frames=96, **flags):
    flags = {**TINY, "num_envs": WIDTH, "total_environment_frames": frames, **flags}
    return seed_dist.train(env, logdir=logdir, **flags)


def test_the_modes_that_reset_at_once_train_exactly_as_a_list_does(tmp_path):
    runs = {"list": Script, **{mode: vector_of(mode) for mode in ("SameStep", "Disabled")}}
    for name, env in runs.items():
        train(env, tmp_path / name, lstm_size=2)
    first, *others = ((vector(saved(tmp_path / x)), saved(tmp_path / x)["episodes"]) for x in runs)
    for other in others:
        np.testing.assert_equal(other, first)


AGENTS = {
    "ppo": {"agent": "ppo", "num_minibatches": 1, "epochs": 1},
    "vtrace": {"agent": "vtrace"},
    "sac": {"agent": "sac", "replay_start": 1, "batch_size": 16, "updates_per_frame": 0.25},
}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_reset_is_no_frame_in_a_run_that_evaluates_and_resumes(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(Script, "steps_taken", 0)
    flags = AGENTS[agent] | {"num_envs": None, "lstm_size": 2}
    train(vector_of("NextStep"), tmp_path, 50, **flags)
    first = saved(tmp_path)
    assert first["frames"] == first["observations.weight"] == first["returns.weight"]
    assert first["frames"] == Script.steps_taken >= 50
    assert "--num_envs=3\n" in (tmp_path / "run.flags").read_text()

    policy = train(vector_of("NextStep"), tmp_path, 100, eval_frames=100, eval_episodes=3, **flags)
    last = metrics(tmp_path)[-1]
    assert (last["skipped_updates"], last["actor_failures"]) == (0, 0)
    assert last["updates"] > first["updates"] > 0
    assert last["eval_return"] == policy.evaluate(vector_of("Disabled"), 3)["mean_return"]


@pytest.mark.parametrize("lstm_size", [0, 2])
@pytest.mark.parametrize("agent", ["ppo", "vtrace"])
def test_a_reset_gives_no_gradient_and_the_mean_is_over_transitions(agent, lstm_size):
    """Each episode is one step, so every other step is a reset, and can be cut out."""
    flags = {"agent": agent, "lstm_size": lstm_size, "entropy_cost": 0.1, "max_gradient_norm": 1e9}
    with_gaps = Rig(vector_of("NextStep", envs.Aim, 2), unroll_length=6, spread=0.3, **flags)
    unroll = with_gaps.unroll()
    assert unroll.steps.is_transition[:, 0].tolist() == [True, False] * 3
    without = Rig("Aim", unroll_length=3, spread=0.3, **flags)
    every_other = slice(None, None, 2)
    cut = unroll._replace(
        observed=unroll.observed.at(every_other), steps=unroll.steps.at(every_other)
    )
    gradient = gradient_of(with_gaps.learner, with_gaps.work(unroll))
    assert np.abs(gradient).max() > 0.01
    close(gradient, gradient_of(without.learner, without.work(cut)))


def test_a_reset_in_a_replayed_sequence_gives_no_gradient():
    def gradient(change):
        rig = Rig(vector_of("NextStep", envs.Aim, 2), lstm_size=2, spread=0.3, **AGENTS["sac"])
        unroll = rig.unroll()
        for x in (*unroll.acted_on.observation, unroll.steps.action, unroll.steps.reward):
            x[change(unroll.steps.is_transition)] = 0.123
        return gradient_of(rig.learner, rig.work(unroll) or rig.work(unroll))

    plain = gradient(np.zeros_like)
    assert np.array_equal(gradient(np.invert), plain)
    assert not np.allclose(gradient(np.copy), plain)


def test_sac_steps_once_for_each_transition_in_few_sizes_of_update():
    rig = Rig(vector_of("NextStep", width=2), **AGENTS["sac"] | {"updates_per_frame": 1})
    each = [rig.unroll() for _ in range(12)]
    steps = [schedule.shape[1] for _, schedule in filter(None, map(rig.work, each))]
    assert set(steps) == {12}
    assert len(steps) == sum(x.steps.is_transition.sum() for x in each) // 12 < 12


def test_a_batch_of_nothing_but_resets_is_passed_over(tmp_path):
    train(vector_of("NextStep", envs.Aim, 1), tmp_path, 4, num_envs=1, unroll_length=1)
    assert [(x["frames"], x["updates"]) for x in metrics(tmp_path)] == [
        (i, i) for i in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_takes_each_rows_episodes_in_turn_and_cuts_them(mode, tmp_path):
    policy = train(Script, None, 24)
    singles = [policy.evaluate(Script, 1, seed=7 + i)["mean_return"] for i in range(WIDTH)]
    result = policy.evaluate(vector_of(mode), 2, seed=7)
    assert (result["mean_return"], result["episodes"]) == (np.mean(singles[:2]), 2)
    assert policy.evaluate(vector_of(mode), 8, seed=7)["episodes"] == 8
    assert 0 < policy.evaluate(vector_of(mode), 12, max_steps=2)["cut_episodes"] < 12


def test_an_id_through_its_vector_entry_point(tmp_path, capsys):
    flags = {"vector_env": True, "max_episode_steps": 5, "frame_stack": 2}
    wrapper = functools.partial(gymnasium.wrappers.vector.TransformReward, func=lambda x: 3 * x)
    train("CartPole-v1", tmp_path / "wrapped", 40, env_wrappers=[wrapper], **flags)
    assert metrics(tmp_path / "wrapped")[-1]["episode_return"] == 15
    train("CartPole-v1", tmp_path, 40, **flags)
    assert "--vector_env=True\n" in (tmp_path / "run.flags").read_text()
    command("evaluate", f"--logdir={tmp_path}", "--episodes=40")
    assert '"mean_return": 5.0' in capsys.readouterr().out
    assert seed_dist.load_policy(tmp_path).evaluate(lambda: gymnasium.make("CartPole-v1"), 1)


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        (vector_of("NextStep"), {"num_action_repeats": 2}, "--num_action_repeats=2 cannot apply"),
        (vector_of("NextStep"), {"max_episode_steps": 2}, "--max_episode_steps=2 cannot apply"),
        (vector_of("NextStep"), {"num_envs": 4}, "the vector has 3 environments. .* give 3"),
        (vector_of("NextStep"), {"num_actors": 2}, "each of 2 actors steps one. .* give 6"),
        (vector_of("NextStep"), {"vector_env": True}, "--vector_env is for a Gymnasium id"),
        ("Pendulum-v1", {"vector_env": True}, "doesn't have a vector entry point"),
        ("CartPole-v1", {"vector_env": True, "env_kwargs": {"num_envs": 2}}, "give --num_envs"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_a_vector_cannot_honour_is_refused_by_name(env, flags, message):
    with pytest.raises(ValueError, match=message):
        train(env, None, **flags)


class Broken(gymnasium.vector.VectorEnv):
    """Its step gives the fields that it is told to."""

    num_envs, single_action_space = 2, spaces.Discrete(2)
    single_observation_space = spaces.Dict(
        arm=spaces.Dict(grip=spaces.Discrete(3)), eye=spaces.Box(0, 255, (2, 2), np.uint8)
    )
    observation_space = action_space = None

    def __init__(self, first_info=None, autoreset_mode=None, **changes):
        self.first_info, self.autoreset_mode, self.changes = first_info, autoreset_mode, changes
        self.actions = []

    def reset(self, **_):
        return {"arm": {"grip": [0, 1]}, "eye": np.zeros((2, 2, 2), np.uint8)}, self.first_info

    def step(self, actions):
        self.actions.append(actions)
        fields = {"reward": [0, 1], "terminated": [0, 0], "truncated": [0, 0], "info": {}}
        observation, fields = (
            {k: self.changes.get(k, x) for k, x in each.items()}
            for each in (self.reset()[0], fields)
        )
        return observation, *fields.values()


MASKED = {"first_info": {"action_mask": np.ones((2, 2), bool)}}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"eye": np.zeros((2, 2, 3), np.uint8)}, RunError, r"\('eye',\) .* \[2, 2\].*\[2, 2, 3\]"),
        ({"eye": np.zeros((2, 2), np.uint8)}, RunError, r"\('eye',\) must be a batch of \[2\]"),
        ({"eye": np.zeros((3, 2, 2), np.uint8)}, RunError, r"\('eye',\) .* a batch of \[3\]"),
        ({"eye": np.full((2, 2, 2), 0.5)}, RunError, r"\('eye',\) must fit uint8"),
        ({"arm": {"grip": ["a", "b"]}}, RunError, r"\('arm', 'grip'\) must be numeric"),
        ({"arm": {"grip": [0, 3]}}, BadEnvironment, r"3 at path \('arm', 'grip'\), outside"),
        ({"reward": 1.0}, BadEnvironment, "the reward as 1.0. It must be 2 numbers"),
        ({"reward": np.zeros((2, 3))}, BadEnvironment, r"the reward as float64\[2, 3\]"),
        ({"terminated": [None, None]}, BadEnvironment, r"terminated as \[None, None\]"),
        ({"truncated": [0, np.nan]}, BadEnvironment, "truncated as NaN"),
        ({"truncated": [0, 1], "autoreset_mode": "SameStep"}, BadEnvironment, "final_obs"),
        ({"autoreset_mode": "never"}, BadEnvironment, "autoreset_mode is 'never'"),
        ({"info": MASKED["first_info"]}, RunError, "reset must give it too"),
        ({"info": {"action_mask": np.ones(3)}, **MASKED}, RunError, "a row for each of its 2"),
        ({"info": {"action_mask": np.ones((2, 3))}, **MASKED}, RunError, "is not a mask for it"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_field_of_a_vector_that_is_wrong_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        stepped_by_hand(environment(env_factory=lambda: Broken(**changes)), [1])


def test_a_dense_final_obs_counts_only_where_an_episode_was_truncated():
    last = {
        "arm": {"grip": np.array([99, 2])},
        "eye": np.float32([[[np.nan] * 2] * 2, [[5] * 2] * 2]),
    }
    env = Broken(None, "SameStep", truncated=[0, 1], info={"final_obs": last})
    final = stepped_by_hand(environment(env_factory=lambda: env), [1]).final.at(1)
    assert [x.tolist() for x in final.observation] == [[2], [5] * 4]


def test_no_action_outside_the_space_reaches_a_vector():
    env = Broken()
    stepped_by_hand(environment(env_factory=lambda: env), [[-5, 99]])
    assert np.array_equal(env.actions, [[0, 1]])
    env.single_action_space = box()
    with pytest.raises(ValueError, match="NaN"):
        stepped_by_hand(environment(env_factory=lambda: env), [[[0.5], [np.nan]]])
    assert len(env.actions) == 1
