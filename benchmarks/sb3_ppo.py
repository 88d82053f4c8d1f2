"""One Stable-Baselines3 PPO run with the settings of a `run.flags`. Runs in the peers' Python.

Arguments: the flag file, the frames, and torch's threads. Prints JSON.
"""

import json
import math
import pathlib
import pkgutil
import sys
import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn


class SmallConv(BaseFeaturesExtractor):
    """`--network=small_conv`, for a picture with its channels last."""

    def __init__(self, space):
        super().__init__(space, 128)
        height, width, channels = space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (height - 2) * (width - 2), 128),
            nn.ReLU(),
        )

    def forward(self, pictures):
        return self.layers(pictures.permute(0, 3, 1, 2))


class Curve(BaseCallback):
    """The frames and the mean return of the last 100 episodes, after each batch."""

    def __init__(self):
        super().__init__()
        self.points = []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        self.points.append((self.num_timesteps, float(np.mean(returns or 0))))


def make_envs(flags):
    count, pictures = int(flags["num_envs"]), flags["network"] == "small_conv"
    if "env_factory" in flags:
        maker, arguments = pkgutil.resolve_name(flags["env_factory"]), flags.get("env_kwargs", "{}")
        envs = make_vec_env(maker, count, env_kwargs=json.loads(arguments))
    else:
        envs = make_vec_env(flags["env_name"], count, env_kwargs={"disable_env_checker": True})
    return VecNormalize(envs, norm_obs=not pictures, gamma=float(flags["discounting"]))


def network(flags):
    if flags["network"] == "small_conv":
        return {"features_extractor_class": SmallConv, "net_arch": []}
    return {"net_arch": list(map(int, flags["hidden_sizes"].split(",")))}


def main(path, frames, threads):
    flags = dict(line[2:].split("=", 1) for line in pathlib.Path(path).read_text().splitlines())
    torch.set_num_threads(int(threads))
    torch.distributions.Distribution.set_default_validate_args(False)
    start, curve = time.perf_counter(), Curve()
    envs, length = make_envs(flags), int(flags["unroll_length"])
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda remaining: max(0, remaining) * float(flags["learning_rate"]),
        n_steps=length,
        batch_size=envs.num_envs * length // int(flags["num_minibatches"]),
        n_epochs=int(flags["epochs"]),
        gamma=float(flags["discounting"]),
        gae_lambda=float(flags["lambda_"]),
        clip_range=float(flags["clip_range"]),
        ent_coef=float(flags["entropy_cost"]),
        vf_coef=float(flags["baseline_cost"]),
        max_grad_norm=float(flags["max_gradient_norm"]),
        policy_kwargs={
            **network(flags),
            "log_std_init": math.log(float(flags["action_std_for_zero_param"])),
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        },
        seed=int(flags["seed"]),
        device="cpu",
    ).learn(int(frames), curve)
    result = {"frames": model.num_timesteps, "seconds": time.perf_counter() - start}
    print(json.dumps({**result, "return": curve.points[-1][1], "curve": curve.points}))


if __name__ == "__main__":
    main(*sys.argv[1:])
