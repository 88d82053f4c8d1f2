"""Runs a SEED RL job on this host: its learner and its actors, each as a process of `run.py`.

    python launch.py --seed_rl=CHECKOUT --actors=4 mujoco/vtrace_main.py [the script's flags]

An actor that is killed starts again. SEED RL's actors never exit by themselves, so this stops them
when the learner ends.
"""

import argparse
import os
import pathlib
import signal
import subprocess
import sys
import time


def start(options, *role, **variables):
    environments = options.actors * options.env_batch_size
    command = [sys.executable, pathlib.Path(__file__).with_name("run.py")]
    command += [f"--seed_rl={options.seed_rl}", options.script, *options.flags, *role]
    command += [f"--num_envs={environments}", f"--env_batch_size={options.env_batch_size}"]
    return subprocess.Popen(command, env=os.environ | variables)


def start_actor(options, task):
    return start(options, "--run_mode=actor", f"--task={task}", CUDA_VISIBLE_DEVICES="")


def supervise(options):
    """The exit status of the learner, or of the first actor that fails."""
    learner = start(options, "--run_mode=learner")
    actors = [start_actor(options, task) for task in range(options.actors)]
    try:
        while learner.poll() is None:
            for task, actor in enumerate(actors):
                if actor.poll() in (-signal.SIGKILL, -signal.SIGTERM):
                    print(f"Actor {task} was killed, and starts again.", file=sys.stderr)
                    actors[task] = start_actor(options, task)
                elif actor.returncode is not None:
                    print(f"Actor {task} failed, so the job ends.", file=sys.stderr)
                    return actor.returncode or 1
            time.sleep(0.2)
        return learner.returncode
    finally:
        for process in (*actors, learner):
            process.kill()
            process.wait()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed_rl", required=True, help="The checkout.")
    parser.add_argument(
        "--actors", type=int, default=4, help="How many processes step environments."
    )
    parser.add_argument("--env_batch_size", type=int, default=1, help="The environments of each.")
    parser.add_argument("script", help="A main script: a path in the checkout, or an absolute one.")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="For the learner and the actors.")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(supervise(parser.parse_args()))


if __name__ == "__main__":
    main()
