"""Finds a C compiler, and keeps what it builds for this CPU in the user's cache."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from demur_runtime.errors import UnavailableError
from demur_runtime.records import file_digest

WINDOWS = os.name == "nt"
PROGRAM_SUFFIX = ".exe" if WINDOWS else ""

_LIBRARY_SUFFIX, _SHARED = (".dll", ["-shared"]) if WINDOWS else (".so", ["-shared", "-fPIC"])
_THIS_CPU = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
NATIVE_FLAGS = ("-std=c99", "-O3", _THIS_CPU, "-ffp-contract=fast", "-fno-trapping-math")


def named_or_usual(variable: str, *usual: str) -> list[str] | None:
    """The command that an environment variable names, or else the first usual one on the PATH."""
    text = os.environ.get(variable, "")
    # A path may hold spaces, and on Windows its backslashes escape nothing.
    chosen = [text] if shutil.which(text) else shlex.split(text.replace(os.sep, "/"))
    commands = [chosen] if chosen else [[name] for name in usual]
    return next((command for command in commands if shutil.which(command[0])), None)


def first_error(output: str) -> str:
    """The line of a failed tool's output that best tells why."""
    lines = output.strip().splitlines() or ["it gave no message"]
    return next((line for line in lines if "error" in line.lower()), lines[-1]).strip()[:300]


def find_compiler() -> list[str]:
    if command := named_or_usual("CC", "cc", "gcc", "clang"):
        return command
    raise UnavailableError("no C compiler was found; install gcc or clang, or name one in CC")


def compile_c(arguments: Sequence[str | Path], output: Path) -> None:
    command = [*find_compiler(), *map(str, arguments), "-o", str(output), "-lm"]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise UnavailableError(
            f"{command[0]} could not be started ({error}); name a working compiler in CC"
        ) from error
    if done.returncode != 0 or not output.exists():
        cause = first_error(done.stderr or f"exit status {done.returncode}")
        raise UnavailableError(
            f"{command[0]} could not compile the model ({cause}); name a working compiler in CC"
        )


def cached_library(source: str, more_flags: Sequence[str] = ()) -> ctypes.CDLL:
    """The shared library of a C source, compiled only if the cache has no whole copy."""
    flags = (*NATIVE_FLAGS, *more_flags)
    key = hashlib.sha256("\n".join([source, *flags, _cpu()]).encode()).hexdigest()[:32]
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "demur"
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _load_or_build(source, flags, key, cache)
    except (OSError, RuntimeError):  # a device may have no home, or a read-only one
        # Windows cannot delete a library that is loaded.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                return _load_or_build(source, flags, key, Path(scratch))
            except OSError as error:
                raise UnavailableError(
                    f"the compiled model cannot be loaded ({error}); choose another backend"
                ) from error


def _load_or_build(source: str, flags: Sequence[str], key: str, cache: Path) -> ctypes.CDLL:
    # A library's name holds its checksum, since loading a damaged one can crash the process.
    for path in cache.glob(f"{key}-*{_LIBRARY_SUFFIX}"):
        if path.stem == f"{key}-{file_digest(path)[:32]}":
            return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        code, built = Path(scratch, "model.c"), Path(scratch, f"model{_LIBRARY_SUFFIX}")
        code.write_text(source, encoding="utf-8")
        compile_c([*flags, *_SHARED, code], built)
        path = built.replace(cache / f"{key}-{file_digest(built)[:32]}{_LIBRARY_SUFFIX}")
    return ctypes.CDLL(str(path))


def _cpu() -> str:
    """Tells apart the machines that share one home folder."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text("utf-8", "replace").splitlines() if info.exists() else [platform.node()]
    features = [line for line in lines if line.startswith(("flags", "Features", "isa"))]
    return platform.machine() + (features or lines)[0]
