"""Large spaces and distributed jobs: `python -m benchmarks.scale [spaces|growth|actors]`."""

import contextlib
import ctypes
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import gymnasium
import numpy as np
import psutil

from benchmarks.commands import PROGRAM, metrics, steady_frames_per_second


class Sleepy(gymnasium.Wrapper):
    """CartPole that sleeps 5 ms a step."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def peak_bytes(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def watch(*flags, **variables):
    """Trains. Gives the metrics, the learner's peak memory, and the largest actor's, in MB."""
    learner, actor = 0, (0, 0)
    with tempfile.TemporaryDirectory() as logdir:
        command = [*PROGRAM, "train", f"--logdir={logdir}", *flags]
        environment = {**os.environ, **variables}
        process = psutil.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                learner = peak_bytes(process.pid)
                for child in process.children(recursive=True):
                    if "ray::_RemoteActor" in "".join(child.cmdline()):
                        memory = child.memory_full_info()
                        actor = max(actor, (memory.uss, memory.rss))
            time.sleep(0.5)
        assert process.returncode == 0, command
        return metrics(logdir), learner / 1e6, [x / 1e6 for x in actor]


def build_and_first_call(size, seed):
    import seed_dist

    nvec = np.random.default_rng(seed).integers(2, 21, size)
    start = time.perf_counter()
    d = seed_dist.get_parametric_distribution_for_action_space(gymnasium.spaces.MultiDiscrete(nvec))
    d.sample_and_log_prob(np.zeros((8, d.param_size), np.float32))
    return time.perf_counter() - start


def spaces():
    lines, peak, _ = watch(
        "--env_factory=tests.envs:Huge",
        "--num_envs=4",
        "--unroll_length=10",
        "--hidden_sizes=4",
        "--epochs=2",
        "--num_minibatches=4",
        "--total_environment_frames=800",
        "--log_frames=1",
        HUGE_SIZE="921600",
    )
    last = lines[-1]
    print(
        f"Box(921600), batch 40: {last['updates']} updates, {last['skipped_updates']} skipped, "
        f"{last['seconds']:.0f} s, peak {peak * 1e6 / 2**30:.2f} GiB",
        flush=True,
    )
    build_and_first_call(50, 0)  # Loads TensorFlow and XLA.
    times = [[build_and_first_call(size, seed) for size in (1000, 10_000)] for seed in range(5)]
    small, large = np.median(times, 0)
    print(f"MultiDiscrete, build and first call: {small:.2f} s for 1,000, {large:.2f} s for 10,000")


def first_call_of_a_dict(leaves):
    import seed_dist

    kinds = gymnasium.spaces.Discrete(3), gymnasium.spaces.Box(0, leaves, (2,))
    space = gymnasium.spaces.Dict({f"{i:03}": kinds[i % 2] for i in range(leaves)})
    start = time.perf_counter()
    d = seed_dist.get_parametric_distribution_for_action_space(space)
    d.sample_and_log_prob(np.zeros((8, d.param_size), np.float32))
    return time.perf_counter() - start


def quadrature_memory(jit_compile):
    """What a step adds to the resident memory at its peak, over the size of its parameters."""
    import tensorflow as tf

    import seed_dist

    d = seed_dist.get_parametric_distribution_for_action_space(
        gymnasium.spaces.Box(-1, 1, (20_000,)),
        seed_dist.continuous_action_config(action_postprocessor="Truncated"),
    )

    def step(new, old):
        with tf.GradientTape() as tape:
            tape.watch(new)
            loss = d.entropy(new) + d.kl_divergence(old, new)
        return tape.gradient(loss, new)

    step = step if jit_compile is None else tf.function(step, jit_compile=jit_compile)
    new, old = tf.unstack(tf.random.normal([2, 64, d.param_size]))
    step(new, old)
    ctypes.CDLL(None).malloc_trim(0)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak_bytes("self")
    step(new, old)
    return (peak_bytes("self") - before) / new.numpy().nbytes


def growth():
    import seed_dist

    for kernels in ("auto", "portable"):
        seed_dist.set_kernels(kernels)
        first_call_of_a_dict(2)  # Loads TensorFlow and XLA.
        few, many = np.median(
            [[first_call_of_a_dict(n + i) for n in (20, 200)] for i in range(3)], 0
        )
        print(f"{kernels}: first call of a Dict, {few:.3f} s for 20 leaves, {many:.3f} s for 200")
        for mode, jit_compile in (("eager", None), ("graph", False), ("XLA", True)):
            ratio = quadrature_memory(jit_compile)
            print(f"{kernels}, {mode}: Truncated takes {ratio:.1f}× its parameters", flush=True)


def actors():
    rates = {}
    for count in (1, 4):
        lines, _, (own, resident) = watch(
            "--env_factory=benchmarks.scale:Sleepy",
            "--agent=vtrace",
            f"--num_actors={count}",
            f"--num_envs={4 * count}",
            "--batch_size=4",
            "--log_frames=400",
            f"--total_environment_frames={3000 * count}",
        )
        rates[count] = steady_frames_per_second(lines)
        print(
            f"{count} actors: {rates[count]:.0f} frames/s; "
            f"an actor has {own:.0f} MB of its own, {resident:.0f} resident",
            flush=True,
        )
    print(f"4 actors over 1: {rates[4] / rates[1]:.2f}×")
    for frames in (10_000, 100_000):
        flags = "--flagfile=configs/vtrace_cartpole.flags", f"--total_environment_frames={frames}"
        print(f"The learner's peak over {frames:,} frames: {watch(*flags)[1]:.0f} MB", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("spaces", "growth", "actors"):
        {"spaces": spaces, "growth": growth, "actors": actors}[name]()
