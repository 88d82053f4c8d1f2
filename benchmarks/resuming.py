"""Stops SAC on Pendulum with SIGTERM, resumes it, and looks for a dip in its score.

    python -m benchmarks.resuming [--stop=20000]

Each seed also resumes with its replay buffer deleted, and runs once with no stop, which shows the
dips that SAC has by itself. The default stop is where configs/sac_pendulum.flags ends.
"""

import argparse
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

from benchmarks.commands import PROGRAM, metrics, seed_dist

SEEDS, FRAMES_AFTER, MOST_DIP = (1, 2, 3), 10_000, 100


def scores(logdir):
    return {x["frames"]: x["eval_return"] for x in metrics(logdir) if "eval_return" in x}


def train_until(stop, logdir, flags):
    command, path = [*PROGRAM, "train", *flags, f"--logdir={logdir}"], logdir / "metrics.jsonl"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if path.exists() and f'{{"frames": {stop},' in path.read_text():
                process.terminate()
                return
            time.sleep(0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stop", type=int, default=20_000, help="A multiple of 2,000 frames.")
    stop, missed = parser.parse_args().stop, []
    for seed in SEEDS:
        flags = ["--flagfile=configs/sac_pendulum.flags", "--eval_frames=250", f"--seed={seed}"]
        flags += ["--nonormalize_observations", "--nonormalize_rewards"]
        flags.append(f"--total_environment_frames={stop + FRAMES_AFTER}")
        with tempfile.TemporaryDirectory() as folder:
            names = "resumed", "resumed without its replay", "never stopped"
            kept, lost, straight = (pathlib.Path(folder, name) for name in names)
            train_until(stop, kept, flags)
            shutil.copytree(kept, lost, ignore=shutil.ignore_patterns("replay.npz"))
            for logdir in (kept, lost, straight):
                seed_dist("train", *flags, f"--logdir={logdir}")
                before = scores(logdir)[stop]
                worst = min(x for frames, x in scores(logdir).items() if frames > stop)
                print(f"seed {seed}, {logdir.name}: {before:.0f}, then at worst {worst:.0f}")
                missed += [seed] if logdir is kept and before - worst > MOST_DIP else []
    sys.exit(f"Missed on seeds {missed}." if missed else 0)


if __name__ == "__main__":
    main()
