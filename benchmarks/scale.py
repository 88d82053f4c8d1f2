"""Large spaces and distributed jobs: `python -m benchmarks.scale [spaces|growth|actors]`."""

import ctypes
import os
import pathlib
import sys
import time

import gymnasium
import numpy as np

from benchmarks.commands import microseconds_a_frame, peak_bytes, steady_frames_per_second, watch


def build_and_first_call(size, seed):
    import seed_dist

    nvec = np.random.default_rng(seed).integers(2, 21, size)
    start = time.perf_counter()
    d = seed_dist.get_parametric_distribution_for_action_space(gymnasium.spaces.MultiDiscrete(nvec))
    d.sample_and_log_prob(np.zeros((8, d.param_size), np.float32))
    return time.perf_counter() - start


def spaces():
    lines, peak, *_ = watch(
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
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # Its memory pool would hide a peak.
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
    for count in (1, 16):
        run = watch(
            "--env_factory=benchmarks.envs:Sleepy",
            "--agent=vtrace",
            f"--num_actors={count}",
            f"--num_envs={4 * count}",
            "--batch_size=4",
            f"--log_frames={160 * count}",
            f"--total_environment_frames={1280 * count}",
        )
        # Until a quarter of the way, some actors may still be starting.
        lines = run.lines[len(run.lines) // 4 :]
        rates[count] = steady_frames_per_second(lines)
        print(
            f"{count} actors: {rates[count]:.0f} frames/s, {microseconds_a_frame(lines)} µs; "
            f"an actor has {run.actor[0]:.0f} MB of its own, {run.actor[1]:.0f} resident",
            flush=True,
        )
    print(f"16 actors over 1: {rates[16] / rates[1]:.2f}×")
    for frames in (10_000, 100_000):
        flags = "--flagfile=configs/vtrace_cartpole.flags", f"--total_environment_frames={frames}"
        print(f"The learner's peak over {frames:,} frames: {watch(*flags).peak:.0f} MB", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("spaces", "growth", "actors"):
        {"spaces": spaces, "growth": growth, "actors": actors}[name]()
