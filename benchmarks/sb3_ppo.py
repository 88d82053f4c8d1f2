"""One Stable-Baselines3 PPO run with the settings of a `run.flags`. Runs in the peers' Python.

Arguments: the flag file, the frames, and torch's threads. Prints JSON.
"""

import json
import math
import pathlib
import sys
import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def main(path, frames, threads):
    flags = dict(line[2:].split("=", 1) for line in pathlib.Path(path).read_text().splitlines())
    torch.set_num_threads(int(threads))
    torch.distributions.Distribution.set_default_validate_args(False)
    start = time.perf_counter()
    envs, length, gamma = (
        int(flags["num_envs"]),
        int(flags["unroll_length"]),
        float(flags["discounting"]),
    )
    env = make_vec_env(flags["env_name"], envs, env_kwargs={"disable_env_checker": True})
    model = PPO(
        "MlpPolicy",
        VecNormalize(env, gamma=gamma),
        learning_rate=lambda remaining: max(0, remaining) * float(flags["learning_rate"]),
        n_steps=length,
        batch_size=envs * length // int(flags["num_minibatches"]),
        n_epochs=int(flags["epochs"]),
        gamma=gamma,
        gae_lambda=float(flags["lambda_"]),
        clip_range=float(flags["clip_range"]),
        ent_coef=float(flags["entropy_cost"]),
        vf_coef=float(flags["baseline_cost"]),
        max_grad_norm=float(flags["max_gradient_norm"]),
        policy_kwargs={
            "net_arch": list(map(int, flags["hidden_sizes"].split(","))),
            "log_std_init": math.log(float(flags["action_std_for_zero_param"])),
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        },
        seed=1,
        device="cpu",
    ).learn(int(frames))
    result = {"frames": model.num_timesteps, "seconds": time.perf_counter() - start}
    print(
        json.dumps(
            {**result, "return": float(np.mean([e["r"] for e in model.ep_info_buffer] or 0))}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
