"""Programs that the fault tests run in processes of their own: `python -m tests.jobs NAME ...`."""

import contextlib
import functools
import gc
import json
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
import time

PROGRAM = [sys.executable, "-m", "seed_dist"]


def killed_during_a_save(*arguments):
    """Trains, and dies when the fourth checkpoint is half written."""
    import numpy as np

    from seed_dist._learners.cli import main

    savez, calls = np.savez, []

    def dying_savez(file, **arrays):
        savez(file, **arrays)
        calls.append(1)
        if len(calls) == 4:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    np.savez = dying_savez
    main.run(arguments)


def _started_workers(*arguments):
    cluster = {"worker": ["127.0.0.1:23456", "127.0.0.1:23457"]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    return [
        subprocess.Popen(
            [sys.executable, *arguments], env={**os.environ, "TF_CONFIG": json.dumps(task)}
        )
        for task in tasks
    ]


def two_workers(*arguments):
    """Runs Python with these arguments as both workers of a cluster on loopback."""
    sys.exit(max(abs(worker.wait()) for worker in _started_workers(*arguments)))


def worker(logdir, *arguments):
    """Compares gradients, then trains, and writes down this worker's weights."""
    import numpy as np

    from seed_dist._learners.runs.logdir import Launch
    from seed_dist._learners.training.trainer import Trainer
    from tests.learners.rig import PICTURES_AND_MEMORY, gradient_gap, probe
    from tests.learners.test_flag_files import parse

    index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    settings = parse(*arguments, f"--logdir={logdir}/{index}")
    trainer = Trainer(settings, probe(settings.environment), Launch.of(settings))
    assert trainer._cluster.strategy.num_replicas_in_sync == 2
    gaps = [gradient_gap(trainer._cluster, "ppo", **PICTURES_AND_MEMORY)]
    trainer.run()
    np.savez(f"{logdir}/worker{index}.npz", gaps=gaps, **trainer.progress.to_arrays())


def a_worker_is_lost(victim, signal_name, logdir, *arguments):
    """Signals one of two training workers, and prints how the other ends, and how soon."""
    workers = _started_workers("-m", "seed_dist", *arguments, f"--logdir={logdir}")
    path, lost = pathlib.Path(logdir, "metrics.jsonl"), workers.pop(int(victim))
    while not (path.exists() and path.read_text().count("\n") >= 3):
        assert lost.poll() is None
        time.sleep(0.1)
    lost.send_signal(getattr(signal, signal_name))
    start = time.monotonic()
    print(json.dumps([workers[0].wait(), time.monotonic() - start]))
    lost.kill()


def from_python_on_ray():
    """Trains twice on a Ray of the library's own, with environments that no actor can import.

    The second always fails. Ray is imported first, and so has read its settings. Its probe for an
    address must not run.
    """
    import pytest
    import ray

    import seed_dist
    from tests import envs

    def handler(*_):
        pass

    def probe(*_):
        raise AssertionError("Ray looked for an outside address.")

    ray._private.services.node_ip_address_from_perspective = probe
    signal.signal(signal.SIGTERM, handler)
    flags = {"agent": "vtrace", "num_actors": 2, "num_envs": 2, "total_environment_frames": 80}
    failing = pytest.raises(ValueError, match=r"2 times in a row\. OSError: the simulator is gone")
    for env, outcome in ((envs.Counter, contextlib.nullcontext()), (envs.AlwaysFails, failing)):
        with outcome:
            seed_dist.train(lambda env=env: env(), max_actor_failures=2, **flags)
        assert signal.getsignal(signal.SIGTERM) is handler
        assert not ray.is_initialized()


def two_ray_nodes(*arguments):
    """Follows the recipe of docs/distributed.md on loopback, and trains across both nodes."""
    page = pathlib.Path("docs/distributed.md").read_text()
    recipe = page.partition("### A Ray cluster")[2].split("```")[1]
    recipe = recipe.replace("HEAD", "127.0.0.2").replace("HOST", "127.0.0.3")
    os.environ["PATH"] = f"{pathlib.Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    for name, value in re.findall(r"^export (\w+)=(.*)", recipe, re.MULTILINE):
        os.environ[name] = subprocess.check_output(["sh", "-c", f"echo {value}"], text=True).strip()
    head, second = (line.split() for line in recipe.splitlines() if line.startswith("ray start"))
    more = ["--block", "--object-store-memory=200000000"]
    nodes = []
    with tempfile.TemporaryDirectory() as directory:
        try:
            for i, flags in enumerate((head, second)):
                log = pathlib.Path(directory, str(i))
                with log.open("w") as output:
                    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
                    nodes.append(subprocess.Popen([*flags, *more], stdout=output, env=environment))
                while "Ray runtime started" not in log.read_text():
                    assert nodes[-1].poll() is None, log.read_text()
                    time.sleep(0.2)
            subprocess.run([*PROGRAM, *arguments, "--ray_address=127.0.0.2:6379"], check=True)
        finally:
            for node in reversed(nodes):
                node.terminate()
                node.wait()


def first_calls():
    """Runs each public entry on NumPy arrays, in a fork that has run no TensorFlow op."""
    import multiprocessing

    import numpy as np
    from gymnasium import spaces
    from tensorflow.python.eager import context

    import seed_dist
    from seed_dist._src.backends import library

    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (1,))])
    d = seed_dist.get_parametric_distribution_for_action_space(space)
    head_class, p, a = seed_dist.ActionHead, np.zeros((1, 4), "f"), np.zeros((1, 2), "f")
    library.load()  # So that each fork need not.
    calls = [
        *(functools.partial(f, p) for f in (d.sample, d.sample_and_log_prob, d.mode, d.entropy)),
        *(functools.partial(f, p, a) for f in (d.log_prob, d.evaluate_actions, d.diagnose)),
        lambda: d.sample(p, 7),
        lambda: d.sample(p, [1, 2]),
        lambda: d.log_ratio(p, p, a),
        lambda: d.kl_divergence(p, p),
        lambda: d.apply_mask(p, ([1, 0], None)),
        lambda: d.normalize(a),
        lambda: d.from_env(d.to_env(a)),
        lambda: d(p).sample(),
        lambda: head_class(space)(p),
        lambda: seed_dist.safe_exp(p),
        lambda: seed_dist.softplus_std_fn(1, 0)(p),
        lambda: seed_dist.ClippedIdentity().forward(p),
    ]
    assert context.context()._context_handle is None
    for i, call in enumerate(calls):
        process = multiprocessing.get_context("fork").Process(target=call)
        process.start()
        process.join()
        assert process.exitcode == 0, i


if __name__ == "__main__":
    gc.set_threshold(50_000)  # As the command line does.
    globals()[sys.argv[1]](*sys.argv[2:])
