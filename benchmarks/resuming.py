"""Stops SAC on Pendulum halfway with SIGTERM, resumes it, and looks for a dip in its score.

    python -m benchmarks.resuming

Each seed resumes twice: with its replay buffer, and with that deleted, as after a SIGKILL.
"""

import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

from benchmarks.commands import PROGRAM, metrics, seed_dist

FLAGS = "--flagfile=configs/sac_pendulum.flags", "--eval_frames=250"
SEEDS, STOP_FRAMES, MOST_DIP = (1, 2, 3), 10_000, 100


def scores(logdir):
    return {x["frames"]: x["eval_return"] for x in metrics(logdir) if "eval_return" in x}


def stopped_halfway(logdir, seed):
    command = [*PROGRAM, "train", *FLAGS, f"--seed={seed}", f"--logdir={logdir}"]
    path, wanted = logdir / "metrics.jsonl", f'{{"frames": {STOP_FRAMES},'
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (path.exists() and wanted in path.read_text()):
            time.sleep(0.05)
        process.terminate()


def main():
    dips = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            kept, lost = pathlib.Path(folder, "kept"), pathlib.Path(folder, "lost")
            stopped_halfway(kept, seed)
            stop, before = max(scores(kept).items())
            shutil.copytree(kept, lost, ignore=shutil.ignore_patterns("replay.npz"))
            for logdir in (kept, lost):
                seed_dist("train", *FLAGS, f"--seed={seed}", f"--logdir={logdir}")
                after = [x for frames, x in scores(logdir).items() if frames > stop]
                dips.append(before - min(after))
                print(
                    f"seed {seed}, replay {logdir.name}: {before:.0f} at frame {stop:,}; the worst "
                    f"of {len(after)} evaluations after it {min(after):.0f}, the last {after[-1]:.0f}",
                    flush=True,
                )
    sys.exit(f"A score fell by {max(dips):.0f}." if max(dips) > MOST_DIP else 0)


if __name__ == "__main__":
    main()
