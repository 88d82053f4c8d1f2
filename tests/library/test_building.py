"""Building the native library on first use, and doing without it."""

import concurrent.futures
import errno
import os
import runpy
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
import tensorflow as tf

from seed_dist._src.backends import building, choice, dispatch, library
from seed_dist._src.errors import Unavailable
from tests.helpers import close, using
from tests.library.test_kernel_choice import BOTH
from tests.running import ROOT, command, train, wait_for

pytestmark = pytest.mark.compiles

# Stands in for a compiler, which would take half a minute. It links by copying the real library,
# of which it first writes a part. Then it waits for as long as the file `hold` exists.
COMPILER = """#!/bin/sh
for output; do :; done
case "$*" in
  *-shared*)
    head -c 9999 '{library}' > "$output"
    echo link >> '{folder}/links'
    while [ -e '{folder}/hold' ]; do sleep 0.05; done
    cp '{library}' "$output";;
  *) : > "$output";;
esac
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, and the stand-in compiler."""
    script = tmp_path / "compiler"
    script.write_text(COMPILER.format(library=library.load().path, folder=tmp_path))
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    monkeypatch.setenv("SEED_DIST_CACHE", str(tmp_path / "a cache"))
    return tmp_path


def links(folder):
    return len((folder / "links").read_text().split()) if (folder / "links").exists() else 0


def is_whole(path):
    return path.read_bytes() == library.load().path.read_bytes()


def test_builders_that_start_together_build_once(folder):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: building.library(), range(4)))
    assert len(paths) == links(folder) == 1
    assert is_whole(paths.pop())


@pytest.mark.slow
def test_a_build_that_is_killed_leaves_nothing_to_load_and_no_lock(folder):
    (folder / "hold").touch()
    code = "from seed_dist._src.backends import building; building.library()"
    process = subprocess.Popen([sys.executable, "-c", code], start_new_session=True)
    try:
        wait_for(lambda: links(folder))
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    (folder / "hold").unlink()
    assert not list(folder.rglob("*.so"))
    assert is_whole(building.library())
    assert not list(folder.rglob("building-*"))


def test_a_damaged_library_is_built_again(folder):
    path = building.library()
    path.write_bytes(path.read_bytes()[:5000])
    assert is_whole(building.library())


def test_a_built_library_needs_no_compiler(folder, monkeypatch):
    path = building.library()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert building.library() == path


def test_another_compiler_builds_again(folder, monkeypatch):
    """The first one's library is whole, and does not load."""
    good = shutil.copy(folder / "compiler", folder / "another")
    (folder / "compiler").write_text(COMPILER.format(library=__file__, folder=folder))
    assert not is_whole(building.library())
    monkeypatch.setenv("CXX", str(good))
    assert is_whole(building.library())


def test_every_user_can_read_a_cache_and_one_that_is_read_only_serves(folder, monkeypatch):
    before = os.umask(0o002)
    try:
        path = building.library()
    finally:
        os.umask(before)
    assert [x.stat().st_mode & 0o026 for x in (path, path.parent)] == [0o004] * 2
    assert path.parent.stat().st_mode & 0o001

    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(os, "open", refuse)
    for compiler in (folder / "compiler", "true"):
        monkeypatch.setenv("CXX", str(compiler))
        assert building.library() == path


@pytest.mark.parametrize("exposed", ["library", "folder", "cache", "owner"])
def test_a_cache_that_others_can_write_is_not_trusted(folder, monkeypatch, exposed):
    path = building.library()
    if exposed != "owner":
        (path, *path.parents)[["library", "folder", "cache"].index(exposed)].chmod(0o777)
    elif os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        os.chown(path, 12345, -1)
    with pytest.raises(Unavailable, match=r"other users can write .* not trusted"):
        building.library()


@pytest.mark.parametrize("change", ["source", "flags", "cpu", "tensorflow"])
def test_a_library_is_not_used_for_another_setting(folder, monkeypatch, change):
    monkeypatch.setattr(building, "SOURCES", shutil.copytree(building.SOURCES, folder / "cpp"))
    before = building.library()
    if change == "source":
        (folder / "cpp" / "plan.h").write_text("// Another release.")
    elif change == "flags":
        monkeypatch.setenv("SEED_DIST_CXXFLAGS", "-DANOTHER")
    elif change == "cpu":
        monkeypatch.setattr(building, "instruction_set", lambda: ("other", ["-mother"]))
    else:
        monkeypatch.setattr(tf, "__version__", tf.__version__ + "9")
    assert building.library() != before


@pytest.fixture(
    params=["no C\\+\\+ compiler", "cannot be used", "this is 9.0", "failed to build", "not load"]
)
def cause(request, folder, monkeypatch):
    """Makes the library unavailable, and gives a pattern for the reason."""
    if "compiler" in request.param:
        monkeypatch.delenv("CXX")
        monkeypatch.setenv("PATH", str(folder))
    elif "used" in request.param:
        monkeypatch.setenv("SEED_DIST_CACHE", str(folder / "compiler" / "inside a file"))
    elif "9.0" in request.param:
        monkeypatch.setattr(tf, "__version__", "9.0")
    elif "build" in request.param:
        monkeypatch.setenv("CXX", "false")
    else:
        (folder / "compiler").write_text(COMPILER.format(library=__file__, folder=folder))
    monkeypatch.setattr(library, "_loaded", None)
    dispatch._loads_or_warns.cache_clear()
    yield request.param
    dispatch._loads_or_warns.cache_clear()


def test_without_the_library_auto_takes_stock_ops_and_says_so_once(cause, caplog):
    for _ in range(2):
        close(BOTH.entropy(tf.zeros(5)) - BOTH.entropy([0, 0, -1e9, 0, 0]), 0.405465)
    (line,) = [text for text in caplog.messages if not text.startswith("Building")]
    assert "stock" in line
    assert "\n" not in line


def test_without_the_library_native_names_the_cause(cause, tmp_path):
    with using("native"):
        with pytest.raises(RuntimeError, match=cause):
            BOTH.entropy(tf.zeros(5))
        with pytest.raises(Unavailable, match=cause):
            train(tmp_path / "run", "CartPole-v1", 16)
    assert not (tmp_path / "run").exists()


def test_doctor_says_why_not(cause, capsys):
    command("doctor")
    printed = capsys.readouterr().out
    assert "stock ops: seed_dist's native kernels are unavailable" in printed
    assert cause.replace("\\", "") in printed


def test_doctor(capsys):
    command("doctor")
    printed = " ".join(capsys.readouterr().out.split())
    for fact in (tf.__version__, "CPU:0", library.load().path, "learners native kernels"):
        assert str(fact) in printed
    assert "Your own tf.function native kernels, swapped in" in printed


@pytest.mark.parametrize(("text", "name"), [("", "auto"), (" Portable", "portable"), ("x", None)])
def test_the_variable_is_the_first_choice_of_kernels(text, name, monkeypatch):
    monkeypatch.setenv("SEED_DIST_KERNELS", text)
    chosen = runpy.run_path(choice.__file__)["chosen"]
    if name:
        assert chosen() == name
    else:
        with pytest.raises(ValueError, match="SEED_DIST_KERNELS must be one of"):
            chosen()


@pytest.mark.slow
def test_every_entry_as_the_first_call_of_a_process():
    subprocess.run([sys.executable, "-m", "tests.jobs", "first_calls"], check=True, cwd=ROOT)


def test_a_wheel_has_the_sources(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "seed_dist", project / "seed_dist")
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, project)
    code = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", code], cwd=project, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*-none-any.whl"))) as wheel:
        packed = {name.rpartition("/")[2] for name in wheel.namelist() if "/cpp/" in name}
    assert packed == {path.name for path in building.SOURCES.iterdir()}
