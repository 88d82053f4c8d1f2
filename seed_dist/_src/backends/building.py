"""Builds the native library on first use, against the installed TensorFlow, into a user's cache.

A library's path holds a digest of everything that went into it, and one of its own bytes. It gets
that name only once it is whole. So a process never loads one that is stale or damaged.
"""

import concurrent.futures
import hashlib
import logging
import os
import platform
import shlex
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import tensorflow as tf

from seed_dist._src import locks
from seed_dist._src.backends import hooks
from seed_dist._src.errors import Unavailable

_LOG = logging.getLogger("seed_dist")

SOURCES = Path(__file__).parent / "cpp"
# The op uses TensorFlow's C++ interface, where a mismatch would crash rather than fail to build.
KNOWN_TENSORFLOW = ("2.18", "2.19", "2.20", "2.21", "2.22")
# Before 2.20, TensorFlow exports no way to register a custom call.
WORKS_IN_XLA = hooks.XLA_ON_CPU and hooks.TENSORFLOW >= (2, 20)

_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-Wall", "-Wextra"]
# Never -ffast-math: the rules for masks and NaN need infinities.
_KERNEL_FLAGS = [
    "-O3",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
]
# These include TensorFlow's headers, and have no arithmetic. The first is most of the build's time.
_GLUE = ("tensorflow_op.cc", "xla_call.cc")


def instruction_set() -> tuple[str, list[str]]:
    """The name of the widest vectors that this CPU has, and the compiler's flags for them."""
    if hooks.cpu_features.get("AVX512_SKX"):
        return "AVX-512", ["-march=skylake-avx512", "-mprefer-vector-width=512"]
    if hooks.cpu_features.get("AVX2") and hooks.cpu_features.get("FMA3"):
        return "AVX2", ["-mavx2", "-mfma"]
    return "NEON" if hooks.cpu_features.get("ASIMD") else "128-bit vectors", []


def library() -> Path:
    """The path of the library, which this builds if the cache lacks it. Raises `Unavailable`."""
    if ".".join(tf.__version__.split(".")[:2]) not in KNOWN_TENSORFLOW:
        known = ", ".join(KNOWN_TENSORFLOW)
        raise Unavailable(f"they are made for TensorFlow {known}, and this is {tf.__version__}")
    if hooks.MISSING:
        raise Unavailable(f"they need {hooks.MISSING[0]}, which has gone or changed")
    cache = Path(os.environ.get("SEED_DIST_CACHE") or platformdirs.user_cache_dir("seed_dist"))
    try:
        folder = cache.expanduser().absolute() / _key()
        try:
            return _library_of(_compiler(), folder)
        except (_NoCompiler, OSError):  # With no way to build, another compiler's library serves.
            if found := _whole_library(folder):
                return found
            raise
    except OSError as error:
        raise Unavailable(
            f"the cache {str(cache)!r} cannot be used ({error}); set SEED_DIST_CACHE to a folder"
        ) from error


def _library_of(compiler: list[str], folder: Path) -> Path:
    program = os.path.realpath(shutil.which(compiler[0]) or "")
    prefix = _digest(repr((program, os.path.getsize(program), compiler[1:])).encode())
    if found := _whole_library(folder, prefix):
        return found
    folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    _check_trusted(folder)
    with locks.held(folder / "lock", wait=True):
        return _whole_library(folder, prefix) or _build(compiler, folder, prefix)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _own_flags() -> list[str]:
    return shlex.split(os.environ.get("SEED_DIST_CXXFLAGS", ""))


def kernels_version() -> str:
    """A digest of the C++. A stored graph runs natively only on the kernels it was traced for."""
    return _digest(repr([(x.name, x.read_bytes()) for x in sorted(SOURCES.iterdir())]).encode())


def _key() -> str:
    flags = _FLAGS, _KERNEL_FLAGS, instruction_set(), _own_flags(), WORKS_IN_XLA
    tensorflow = tf.__version__, tf.version.GIT_VERSION, dict(tf.sysconfig.get_build_info())
    host = platform.system(), platform.machine(), platform.libc_ver()
    return _digest(repr((kernels_version(), flags, tensorflow, host)).encode())


def _whole_library(folder: Path, prefix: str = "*") -> Path | None:
    """One that is named PREFIX-DIGEST.so, where the prefix stands for its compiler."""
    for path in sorted(folder.glob(f"{prefix}-*.so")):
        _check_trusted(folder, path)
        if path.stem.endswith(_digest(path.read_bytes())):
            return path
    return None


def _check_trusted(folder: Path, *libraries: Path) -> None:
    """Loading a library runs it, so no one but this user and root may be able to change it."""
    if os.name != "posix":
        return
    exposed = [
        path
        for path in (folder, *libraries)
        if path.stat().st_uid not in (0, os.geteuid())
        or path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ]
    # Whoever can write the cache itself can rename the folder, unless it is sticky as /tmp is.
    if folder.parent.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
        exposed.append(folder.parent)
    if exposed:
        raise Unavailable(
            f"other users can write {str(exposed[0])!r}, so it is not trusted; set "
            "SEED_DIST_CACHE to a folder of your own"
        )


class _NoCompiler(Unavailable):
    pass


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    if chosen:
        raise _NoCompiler(f"the C++ compiler that CXX names, {chosen[0]!r}, was not found")
    raise _NoCompiler("no C++ compiler was found; install g++ or clang++, or set CXX")


def _build(compiler: list[str], folder: Path, prefix: str) -> Path:
    """Compiles into `folder`, whose lock the caller holds."""
    for leftover in folder.glob("building-*"):  # Of a process that was killed.
        shutil.rmtree(leftover, ignore_errors=True)
    # As system headers, TensorFlow's own raise no warnings.
    headers = [
        flag.replace("-I", "-isystem", 1) if flag.startswith("-I") else flag
        for flag in tf.sysconfig.get_compile_flags()
    ]
    glue_flags = ["-O1", f'-DSEED_DIST_VERSION="{kernels_version()}"', *headers]
    sources = sorted(SOURCES.glob("*.cc"), key=lambda path: (path.name not in _GLUE, path))
    sources = [path for path in sources if WORKS_IN_XLA or path.name != "xla_call.cc"]
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as scratch:

        def run(arguments: list[str], output: str) -> str:
            path = os.path.join(scratch, output)
            command = [*compiler, *arguments, *_own_flags(), "-o", path]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode:
                lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
                cause = next((line for line in lines if "error" in line), lines[-1])
                raise Unavailable(f"{compiler[0]} failed to build {output}: {cause}")
            return path

        def compile_one(source: Path) -> str:
            own = glue_flags if source.name in _GLUE else _KERNEL_FLAGS + instruction_set()[1]
            return run([*_FLAGS, *own, "-c", str(source)], f"{source.stem}.o")

        _LOG.warning("Building seed_dist's native kernels, once for this machine, in %s.", folder)
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, sources))
        built = Path(run(["-shared", *objects, *tf.sysconfig.get_link_flags()], "library"))
        built.chmod(built.stat().st_mode & 0o755)
        return built.replace(folder / f"{prefix}-{_digest(built.read_bytes())}.so")
