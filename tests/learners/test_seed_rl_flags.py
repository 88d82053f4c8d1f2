"""The flags of SEED RL's launch scripts, and what `train` says of those that it names otherwise."""

import re

import numpy as np
import pytest

from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings import flag_files
from seed_dist._learners.settings.combined import GROUPS, Settings
from tests.helpers import f32
from tests.learners.rig import Rig


def parse(text):
    return Settings.from_flags(flag_files.parse(GROUPS, ["--env_name=x", *text.split()]))


def test_its_zeros_stand_for_unset_and_its_numbers_are_read():
    assert parse("--batch_size=4 --batch_size=0 --batches_per_step=0") == parse("")
    assert parse("--agent=sac --batch_size=0").agent.batch_size == 256
    assert parse("--total_environment_frames=50.e9").run.total_environment_frames == 5 * 10**10


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (  # 2,048 steps are 128 unrolls of 16, and 32 minibatches of 64.
            "--step_size_transitions=2048 --batch_size_transitions=64 --unroll_length=16 "
            "--batch_size=0 --batches_per_step=0",
            "--unroll_length=16 --batch_size=128 --num_minibatches=32",
        ),
        (
            "--batch_size_transitions=200 --batch_size=0 --batches_per_step=3",
            "--unroll_length=100 --batch_size=6 --num_minibatches=3",
        ),
        (
            "--step_size_unroll=12 --batch_size=4 --batches_per_step=0 --unroll_length=5",
            "--unroll_length=5 --batch_size=12 --num_minibatches=3",
        ),
        ("--lr_decay_multiplier=0", "--learning_rate_schedule=linear"),
        ("--lr_decay_multiplier=1.0", "--learning_rate_schedule=constant"),
        ("--n_mlp_layers=3", "--hidden_sizes=64,64,64"),
        ("--mlp_size=32", "--hidden_sizes=32,32"),
        ("--workers=4 --actors_per_worker=8", "--num_actors=32 --num_envs=32"),
        ("--env_batch_size=32 --num_envs=256", "--num_actors=8"),
        ("--replay_ratio=4 --batch_size=128", "--updates_per_frame=0.03125"),
        ("--replay_buffer_min_size=5000 --unroll_length=80", "--replay_start=400000"),
        ("--stack_size=4", "--frame_stack=4"),
        ("--job-dir=runs/a", "--logdir=runs/a"),
    ],
)
def test_a_flag_under_another_name_gets_ours_and_its_value(theirs, ours):
    with pytest.raises(RunError, match=re.escape(f"Here that is {ours}.")):
        parse(theirs)
    assert parse(ours) != parse("--learning_rate_schedule=cosine")


def test_one_error_covers_every_flag_and_a_value_that_is_no_number():
    with pytest.raises(RunError) as error:
        parse("--game=Pong --batch_mode=split --logtostderr --workers=many --gin_config=ppo.gin")
    game, mode, log, workers, gin = str(error.value).splitlines()
    assert "--env_name=ale_py:ALE/Pong-v5" in game
    assert "Leave it out" in mode and "Leave it out" in log
    assert workers.startswith("Unknown flag '--workers'.") and "Here" not in workers
    assert parse(gin.split(" is ")[-1].rstrip(".")).action.action_gaussian_std_fn == "safe_exp"


@pytest.mark.parametrize(("beta_1", "epsilon", "speed"), [(0, 0.5, 10), (0.5, 3e-11, 0)])
def test_adams_flags_and_the_speed_of_the_entropy_cost(beta_1, epsilon, speed):
    flags = {"adam_beta_1": beta_1, "adam_epsilon": epsilon, "entropy_cost_adjustment_speed": speed}
    rig = Rig(
        agent="vtrace", target_entropy=0.1, learning_rate=0.01, max_gradient_norm=1e9, **flags
    )
    agent = rig.agent.with_numbers(f32(list(rig.agent.settings.numbers.values())))
    state, expected = State.initial(rig.weights, False), rig.weights.astype(float)
    rates, momentum, velocity = np.full_like(expected, 0.01), 0, 0
    agent.weight_layout.named(rates)["log_entropy_cost"][...] *= speed
    for step, gradient in enumerate(rig.rng.normal(size=(3, len(expected))), 1):
        state, _ = agent.step(state, f32(gradient), {})
        momentum = beta_1 * momentum + (1 - beta_1) * gradient
        velocity = 0.999 * velocity + 0.001 * gradient**2
        spread = np.sqrt(velocity / (1 - 0.999**step)) + epsilon
        expected -= rates * momentum / (1 - beta_1**step) / spread
    np.testing.assert_allclose(state.weights, expected, atol=1e-5)
