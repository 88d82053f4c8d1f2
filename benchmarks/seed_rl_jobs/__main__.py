"""Runs SEED RL's gRPC tests, and a job of each of its agents, through `examples/seed_rl_job/`.

It fails unless the tests pass, V-trace learns CartPole though an actor is killed, and every agent's
losses are finite.
"""

import argparse
import contextlib
import pathlib
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
from tensorboard.backend.event_processing import event_file_loader
from tensorboard.util import tensor_util

HERE = pathlib.Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples/seed_rl_job"
GOAL, EPISODES, MOST_SECONDS = 150, 20, 900

# The bindings that SEED RL's PPO has no default for, and the shared std of its `ppo.gin`.
PPO_BINDINGS = (
    "ContinuousControlAgent.std_independent_of_input = True",
    "create_optimizer.optimizer_fn = @tf.keras.optimizers.Adam",
    "GeneralizedOnPolicyLoss.policy_loss = @ppo()",
    "GeneralizedOnPolicyLoss.advantage_estimator = @GAE()",
    "GeneralizedOnPolicyLoss.reward_normalizer = @PopArt()",
    "GeneralizedOnPolicyLoss.regularizer = @KLPolicyRegularizer()",
    "GeneralizedOnPolicyLoss.discount_factor = 0.99",
    "PopArt.mean_std_tracker = @AverageMeanStd()",
    "GAE.lambda_ = 0.95",
    "ppo.epsilon = 0.2",
)
VTRACE = """
    mujoco/vtrace_main.py --env_name=CartPole-v1 --inference_batch_size=2 --unroll_length=20
    --batch_size=4 --learning_rate=0.002 --entropy_cost=0.01 --total_environment_frames=1000000
"""
SAC = """
    mujoco/sac_main.py --env_name=Pendulum-v1 --batch_size=32 --mlp_size=32
    --replay_buffer_size=5000 --total_environment_frames=2000
"""
PPO = """
    mujoco/ppo_main.py --env_name=Pendulum-v1 --unroll_length=16 --batch_size=4
    --batches_per_step=2 --epochs_per_step=2 --log_frequency=512 --total_environment_frames=4096
"""
R2D2 = """
    --num_action_repeats=4 --unroll_length=6 --burn_in=2 --batch_size=3
    --replay_buffer_min_size=4 --total_environment_frames=960
"""
OTHERS = {
    "sac": SAC.split(),
    "ppo": [*PPO.split(), *(f"--gin_bindings={binding}" for binding in PPO_BINDINGS)],
    "r2d2": [HERE / "r2d2_main.py", *R2D2.split()],
}


def require(condition, log, problem):
    if not condition:
        sys.exit(f"{log.read_text()[-4000:]}\n{problem}")


@contextlib.contextmanager
def job(checkout, folder, actors, arguments):
    """The launcher's process, and the file that all the job's processes write to."""
    command = [sys.executable, EXAMPLE / "launch.py", f"--seed_rl={checkout}", f"--actors={actors}"]
    command += [*arguments, f"--logdir={folder}/run", f"--server_address=unix:{folder}/socket"]
    with (log := folder / "log").open("w") as output:
        launcher = psutil.Popen(command, stdout=output, stderr=output, cwd=folder)
    try:
        yield launcher, log
    finally:
        if launcher.poll() is None:
            launcher.terminate()
            launcher.wait()


def logged(log, pattern):
    return np.array(re.findall(pattern, log.read_text(), re.MULTILINE), float)


def losses_in_summaries(folder):
    files = (event_file_loader.EventFileLoader(str(x)) for x in folder.glob("run/events.*"))
    values = (value for file in files for event in file.Load() for value in event.summary.value)
    return np.array([tensor_util.make_ndarray(x.tensor) for x in values if "loss" in x.tag.lower()])


def vtrace(checkout, folder):
    with job(checkout, folder, 4, VTRACE.split()) as (launcher, log):

        def wait_for(condition):
            deadline = time.monotonic() + MOST_SECONDS
            while not condition():
                require(launcher.poll() is None, log, "The job has ended.")
                require(time.monotonic() < deadline, log, "Time is up.")
                time.sleep(0.5)

        def returns():
            return logged(log, r"\] Return: (\S+) Raw")

        def resets():
            return len(re.findall(r"needing reset: \[(?:\d )?0[] ]", log.read_text()))

        wait_for(lambda: len(returns()) >= EPISODES and resets() == 1)
        first = returns()[:EPISODES].mean()
        (actor,) = (child for child in launcher.children() if "--task=0" in child.cmdline())
        actor.kill()
        wait_for(lambda: resets() == 2)  # The learner has met the new actor.
        before = len(returns())
        wait_for(lambda: len(x := returns()[before:]) >= EPISODES and x[-EPISODES:].mean() >= GOAL)
        episodes = returns()
    print(
        f"vtrace: from a return of {first:.0f} to {GOAL} over {EPISODES} episodes, in "
        f"{episodes.sum():,.0f} frames. Actor 0 came back after {episodes[:before].sum():,.0f}."
    )


def other_agent(name, checkout, folder):
    with job(checkout, folder, 2, OTHERS[name]) as (launcher, log):
        require(launcher.wait(MOST_SECONDS) == 0, log, f"{name} has failed.")
    losses = logged(log, r"R2D2's loss: (\S+)$") if name == "r2d2" else losses_in_summaries(folder)
    require(len(losses) and np.isfinite(losses).all(), log, f"{name}'s losses are {losses}.")
    print(f"{name}: it ran to its end, and all {len(losses)} logged losses are finite.")


def grpc_tests(checkout, folder):
    command = [EXAMPLE / "run.py", f"--seed_rl={checkout}", "grpc/python/ops_test.py"]
    with (log := folder / "log").open("w") as output:
        tests = subprocess.run(
            [sys.executable, *command], stdout=output, stderr=output, timeout=MOST_SECONDS
        )
    require(tests.returncode == 0, log, "ops_test.py has failed.")
    print("ops_test.py:", *re.findall(r"^(?:Ran \d+ tests|OK).*", log.read_text(), re.MULTILINE))


def main():
    checks = ["ops_test", "vtrace", *OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed_rl", type=pathlib.Path, required=True, help="A checkout.")
    parser.add_argument("--only", nargs="+", choices=checks, default=checks)
    options = parser.parse_args()
    checkout = options.seed_rl.expanduser().resolve()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            if name in OTHERS:
                other_agent(name, checkout, pathlib.Path(folder))
            else:
                (vtrace if name == "vtrace" else grpc_tests)(checkout, pathlib.Path(folder))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
