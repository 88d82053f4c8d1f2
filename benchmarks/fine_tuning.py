"""On Pendulum, PPO from a middling SAC policy beside PPO from scratch: frames to a return of −250.

SAC stops at its first greedy evaluation above −700. The PPO runs have `ppo_pendulum`'s flags, and
stop at 40,000 frames. From scratch it runs with tanh layers, and with the ReLU that SAC hands down.
Runs that are already in --output are read, not repeated. It draws those with ReLU, with `plot`.
"""

import argparse
import pathlib

import seed_dist
from benchmarks import commands

MIDDLING, GOAL = -700, -250


def middling_policy(seed, path):
    if not path.exists():
        seed_dist.train(
            None,
            flagfile="configs/sac_pendulum.flags",
            seed=seed,
            eval_frames=128,
            callback=lambda line, _: line.get("eval_return", MIDDLING) > MIDDLING,
            quiet=True,
        ).save(path)
    return seed_dist.load_policy(path)


def frames_to_goal(logdir, **flags):
    flags |= {"eval_frames": 2048, "callback": lambda line, _: line["frames"] >= 40_000}
    if not logdir.exists():
        seed_dist.train(
            None, flagfile="configs/ppo_pendulum.flags", logdir=logdir, quiet=True, **flags
        )
    lines = commands.metrics(logdir)
    return next((x["frames"] for x in lines if x.get("eval_return", GOAL - 1) >= GOAL), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("runs/fine_tuning"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options, logdirs = parser.parse_args(), []
    output = options.output
    for seed in options.seeds:
        start = middling_policy(seed, output / f"sac-{seed}.npz")
        runs = [output / f"{name}-{seed}" for name in ("from-sac", "relu", "tanh")]
        logdirs += runs[:2]
        tuned = frames_to_goal(runs[0], seed=seed, init_checkpoint=start)
        relu = frames_to_goal(runs[1], seed=seed, activation="relu")
        tanh = frames_to_goal(runs[2], seed=seed)
        score = start.evaluate("Pendulum-v1", 10, seed=seed)["mean_return"]
        print(
            f"Seed {seed}: SAC has {score:.0f} at frame {start.frames:,}. PPO needs {tuned} frames "
            f"from it. From scratch it needs {relu} with ReLU, and {tanh} with tanh.",
            flush=True,
        )
    flags = "--metrics=eval_return,clip_fraction", f"--output={output}/fine_tuning.png"
    commands.seed_dist("plot", *(f"--logdir={x}" for x in logdirs), *flags)


if __name__ == "__main__":
    main()
