"""Values that lie just outside what a method is for, and used to give a wrong answer quietly."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from scipy import stats

import seed_dist
from tests.helpers import box, close, for_space, using

NESTED = spaces.Dict(item=spaces.Discrete(3, start=1), speed=box())


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3), 7),
        (spaces.MultiBinary(2), [0, 2]),
        (NESTED, [[1.0, 0.0], [0.0, 0.0]]),
        (spaces.OneOf((box(), spaces.Discrete(2, start=5))), [1.0, 0.0, 0.0]),
    ],
    ids=["Discrete", "MultiBinary", "Dict", "OneOf"],
)
def test_to_env_refuses_a_choice_that_does_not_exist(space, action):
    with pytest.raises(ValueError, match="is outside"):
        for_space(space).to_env(action)


def test_to_env_still_clips_a_box_and_ignores_a_branch_that_is_not_taken():
    index, value = for_space(spaces.OneOf((box(), spaces.Discrete(2, start=5)))).to_env([0, 9.0, 0])
    assert (index, value.tolist()) == (0, [1.0])


def test_from_env_refuses_what_is_more_than_a_hundredth_of_the_width_outside():
    d = for_space(box())
    close(d.from_env([[1.019], [-1.019]]), [[1.019], [-1.019]])
    for value in (1.021, -25.0):
        with pytest.raises(ValueError, match="Clip it first"):
            d.from_env([value])


def test_from_env_takes_a_list_of_dicts():
    actions = [{"item": 1, "speed": [0.5]}, {"item": 3, "speed": [-1.0]}]
    assert for_space(NESTED).from_env(actions).tolist() == [[1, 0.5], [3, -1]]
    with pytest.raises(ValueError, match="Use from_env"):
        for_space(NESTED).log_prob(np.zeros(5, "f"), actions[0])


def test_the_mask_of_a_gymnasium_vector_of_dicts(uncompiled):
    class Masked(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), NESTED

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": {"item": np.arange(3) != seed}}

    _, info = gymnasium.vector.SyncVectorEnv([Masked] * 2).reset(seed=0)
    masked = for_space(NESTED).apply_mask(np.zeros((2, 5), "f"), info["action_mask"])
    assert np.isneginf(masked)[:, :3].tolist() == [[True, False, False], [False, True, False]]


def test_the_survival_function_between_choices(uncompiled):
    d, values = for_space(spaces.Discrete(4))(np.zeros(4, "f")), np.float32([-0.5, 0, 1.5, 3])
    close(d.survival_function(values), stats.randint(0, 4).sf(values))
    close(d.log_survival_function(values[:3]), stats.randint(0, 4).logsf(values[:3]))


def test_a_users_distribution_has_fresh_noise_in_each_function_under_a_global_seed():
    d = seed_dist.ParametricDistribution(3, lambda loc: tfp.distributions.Normal(loc, 1.0))

    def draws():
        tf.random.set_seed(0)
        return [tf.function(lambda: d.sample(tf.zeros(3)))().numpy().tolist() for _ in range(2)]

    first, again = draws(), draws()
    assert first == again
    assert first[0] != first[1]


@pytest.mark.parametrize("choice", ["auto", "portable"])
@pytest.mark.parametrize("compiled", [False, True])
def test_top_p_of_many_equal_logits(choice, compiled):
    d = for_space(spaces.Discrete(50_000))
    with using(choice):
        kept = tf.function(d.top_p, jit_compile=compiled)(
            tf.zeros([2, 50_000]), tf.constant([0.1, 0.5])
        )
    assert np.isfinite(kept).sum(-1).tolist() == [5000, 25_000]
