"""A trained policy's `act` and `act_batch` beside Stable-Baselines3's `predict`, on the same MLP.

Both take greedy actions with two tanh layers of 64. Each round times every call in turn. The
peer's process waits meanwhile, and its better number of threads counts.
"""

import argparse
import functools
import json
import subprocess
import sys
import timeit

import gymnasium
import numpy as np

ENVS, ROWS, _CALLS = ("CartPole-v1", "Pendulum-v1"), 256, 300


def microseconds(call, observation):
    return 1e6 * timeit.timeit(lambda: call(observation), number=_CALLS) / _CALLS


def observations(name):
    """One, and a batch."""
    env = gymnasium.make(name)
    batch = np.array([env.reset(seed=seed)[0] for seed in range(ROWS)])
    return batch[0], batch


def serve_as_peer():
    """For each line of input, which names an environment, prints the times of one round."""
    import torch
    from stable_baselines3 import PPO

    torch.distributions.Distribution.set_default_validate_args(False)
    models = {name: (PPO("MlpPolicy", name, device="cpu"), observations(name)) for name in ENVS}
    for line in sys.stdin:
        model, given = models[line.strip()]
        predict, times = functools.partial(model.predict, deterministic=True), []
        for threads in (1, 2):
            torch.set_num_threads(threads)
            times.append([microseconds(predict, x) for x in given])
        print(json.dumps(times), flush=True)


def compare(name, peer, rounds):
    import seed_dist

    policy = seed_dist.train(name, total_environment_frames=1, quiet=True)
    (one, batch), times = observations(name), []
    for _ in range(1 + rounds):  # The first is not counted.
        print(name, file=peer.stdin, flush=True)
        theirs = np.ravel(json.loads(peer.stdout.readline()))
        times.append(
            [microseconds(policy.act, one), microseconds(policy.act_batch, batch), *theirs]
        )
    act, act_batch, *theirs = np.median(times[1:], 0)
    their_one, their_batch = np.reshape(theirs, (2, 2)).min(0)
    print(
        f"{name}: act {act:.0f} µs, against {their_one:.0f}: {their_one / act:.2f}× as fast. "
        f"{ROWS} rows {act_batch:.0f} µs, against {their_batch:.0f}: {act_batch / act:.2f}× act."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="Python with peers.txt.")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--as_peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        serve_as_peer()
        return
    command, pipe = [options.peers, "-m", "benchmarks.acting", "--as_peer"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:
        for name in ENVS:
            compare(name, peer, options.rounds)


if __name__ == "__main__":
    main()
