"""ale-py's vector environment and EnvPool, against the same packages stepped by hand."""

import gymnasium
import numpy as np
import pytest

import seed_dist
from tests.learners.rig import environment, stepped_by_hand
from tests.running import TINY, metrics

pytestmark = pytest.mark.slow

GAME, FIRE, STEPS = "Asterix", 1, 120  # It pays 50 at a time.


def ale(**options):
    pytest.importorskip("ale_py")
    return gymnasium.make_vec(f"ALE/{GAME}-v5", 2, num_threads=1, **options)


def pool(name=f"{GAME}-v5", **options):
    return pytest.importorskip("envpool").make(
        name, "gymnasium", num_envs=2, num_threads=1, **options
    )


def rewards_of(env, **seed):
    env.reset(**seed)
    return np.array([env.step(np.full(2, FIRE))[1] for _ in range(STEPS)])


@pytest.mark.parametrize(
    ("flags", "oracle"),
    [
        (
            {"env_factory": lambda: gymnasium.vector.VectorWrapper(ale())},
            lambda: rewards_of(ale(reward_clipping=False), seed=5),
        ),
        ({"env_factory": lambda: pool(reward_clip=True)}, lambda: rewards_of(pool(seed=5))),
    ],
    ids=["ale-py", "EnvPool"],
)
def test_returns_are_whole_where_the_simulator_clips_rewards(flags, oracle):
    steps, whole = stepped_by_hand(environment(**flags), [FIRE] * STEPS).steps, oracle()
    assert whole.max() > 1
    assert not steps.ends_episode.any()
    assert np.array_equal(steps.reward, np.sign(whole))
    assert np.array_equal(steps.episode_return, whole.cumsum(0))


def test_both_modes_of_ale_py_give_the_last_picture_of_a_time_limit():
    def last_pictures(mode):
        options = {"max_num_frames_per_episode": 40, "noop_max": 0, "autoreset_mode": mode}
        settings = environment(env_factory=lambda: ale(reward_clipping=False, **options))
        buffer = stepped_by_hand(settings, [FIRE] * 12)
        assert buffer.steps.truncated.sum() == 2
        assert buffer.steps.is_transition.all() == (mode == "SameStep")
        return buffer.final.observation[0]

    pictures = last_pictures("NextStep")
    assert pictures.any()
    assert np.array_equal(pictures, last_pictures("SameStep"))


def test_a_pool_follows_the_seed_and_takes_gymnasiums_wrappers():
    def first(seed):
        wrapper = gymnasium.wrappers.vector.ClipAction
        settings = environment(env_factory=lambda: pool("Pendulum-v1"), env_wrappers=[wrapper])
        return stepped_by_hand(settings, [0], seed).observed.observation[0][0]

    assert np.array_equal(first(3), pool("Pendulum-v1", seed=3).reset()[0])
    assert not np.array_equal(first(3), first(4))


def test_a_pool_trains_and_evaluates_repeatably(tmp_path):
    flags = TINY | {"num_envs": None, "total_environment_frames": 100, "logdir": tmp_path}
    policy = seed_dist.train(lambda: pool("CartPole-v1"), **flags)
    last = metrics(tmp_path)[-1]
    assert last["episode_return"] == last["episode_length"] > 5
    once, again = (policy.evaluate(lambda: pool("CartPole-v1"), 5) for _ in range(2))
    assert once == again


@pytest.mark.parametrize("make", [ale, pool])
def test_an_asynchronous_simulator_is_refused(make):
    with pytest.raises(ValueError, match="steps 1 of its 2 environments at a time"):
        seed_dist.train(lambda: make(batch_size=1))
