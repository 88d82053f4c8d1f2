"""Installs the TPU recipe of docs/accelerators.md in a new environment, and starts TensorBoard.

    python -m benchmarks.tpu_install

It leaves out the command that brings libtpu, which has no part in that.
"""

import pathlib
import shlex
import subprocess
import sys
import tempfile
import venv


def main():
    page = pathlib.Path("docs/accelerators.md").read_text().partition("On a TPU VM")[2]
    command = next(line for line in page.splitlines() if line.startswith("pip install"))
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        programs = pathlib.Path(folder, "bin")
        subprocess.run([programs / "pip", *shlex.split(command)[1:], "--quiet"], check=True)
        # This imports all that the server does, and opens no port.
        status = subprocess.run([programs / "tensorboard", "--version_tb"]).returncode
    sys.exit(f"TensorBoard does not start after: {command}" if status else 0)


if __name__ == "__main__":
    main()
