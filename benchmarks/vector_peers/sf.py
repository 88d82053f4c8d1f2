"""Sample Factory's batched sampler on the vector CartPole, in one process or asynchronously."""

import sys
import tempfile
import time

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from benchmarks.vector_peers import ENVS, LENGTH, MINIBATCHES

_FRAMES = 1_000_000


class Batched(gymnasium.Env):
    """To Sample Factory, a vector is one environment with many agents."""

    def __init__(self, *_, **__):
        self._env = env = CartPoleVectorEnv(ENVS)
        self.num_agents, self.is_multiagent = ENVS, True
        self.observation_space, self.action_space = (
            env.single_observation_space,
            env.single_action_space,
        )

    def reset(self, **_):
        return self._env.reset()

    def step(self, actions):
        return self._env.step(np.asarray(actions, np.int64).ravel())


class Clock(AlgoObserver):
    def __init__(self):
        self.marks = []

    def on_training_step(self, runner, _):
        self.marks.append((time.perf_counter(), runner.env_steps.get(0, 0)))


def main(way):
    register_env("vector_cartpole", Batched)
    with tempfile.TemporaryDirectory() as folder:
        flags = {
            "env": "vector_cartpole",
            "train_dir": folder,
            "device": "cpu",
            "serial_mode": way == "serial",
            "async_rl": way != "serial",
            "batched_sampling": True,
            "num_workers": 1,
            "num_envs_per_worker": 1,
            "worker_num_splits": 1,
            "rollout": LENGTH,
            "batch_size": ENVS * LENGTH // MINIBATCHES,
            "num_batches_per_epoch": MINIBATCHES,
            "num_epochs": 1,
            "use_rnn": False,
            "normalize_input": False,
            "normalize_returns": False,
            "recurrence": 1,
            "actor_critic_share_weights": False,
            "nonlinearity": "tanh",
            "decorrelate_envs_on_one_worker": False,
            "set_workers_cpu_affinity": False,
            "train_for_env_steps": _FRAMES,
        }
        words = [
            *(f"--{name}={x}" for name, x in flags.items()),
            "--encoder_mlp_layers",
            "64",
            "64",
        ]
        _, runner = make_runner(parse_full_cfg(parse_sf_args(words)[0], words))
        runner.register_observer(clock := Clock())
        runner.init()
        runner.run()
    (start, first), (end, last) = clock.marks[len(clock.marks) // 5], clock.marks[-1]
    print((last - first) / (end - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
