"""Processes that have none of the package, nor of a test's state.

Each is a fork of one that has only imported TensorFlow, since that takes longer than most tests.
"""

import multiprocessing
import os
import pathlib
import runpy
import sys
import tempfile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.conftest", "tensorflow"])


def _main(script, arguments, folder, log):
    assert not {"seed_dist", "tensorflow_probability"} & sys.modules.keys()
    with open(log, "w") as output, open(f"{log}.errors", "w") as errors:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(errors.fileno(), sys.stderr.fileno())
    os.chdir(folder)
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")


def run_script(path, *arguments, folder):
    """What it prints, when it runs in that folder. It must succeed."""
    with tempfile.TemporaryDirectory() as scratch:
        log = pathlib.Path(scratch, "log")
        process = _FORKS.Process(
            target=_main, args=(str(path), [*map(str, arguments)], folder, log)
        )
        process.start()
        process.join()
        assert not process.exitcode, log.read_text() + log.with_suffix(".errors").read_text()
        return log.read_text()


def run_code(code, folder):
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        print(code, file=script, flush=True)
        return run_script(script.name, folder=folder)
