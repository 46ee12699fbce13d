"""Compiles an hls4ml project with its test bench, and runs rows through it."""

import os
import shlex
import shutil
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from demur_export.fixed_point.ports import Decisions
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, UnavailableError

_FEATURES = "tb_data/tb_input_features.dat"
_EXPECTED = "tb_data/tb_output_predictions.dat"
_RESULTS = "tb_data/csim_results.log"

# hls4ml keeps all the products of a layer on the stack, which a wide layer would overflow.
_RUN_TEST_BENCH = ["/bin/sh", "-c", 'ulimit -s "$(ulimit -H -s)"; exec ./test_bench']


def write_test_data(project: Path, features: Floats, expected: Decisions | None = None) -> None:
    np.savetxt(project / _FEATURES, features, fmt="%.9g")
    if expected is not None:
        np.savetxt(project / _EXPECTED, np.column_stack(expected), fmt="%.17g")


class Simulation:
    """A compiled copy of a project, in a temporary folder that lasts as long as this object."""

    def __init__(self, project: Path, top: str, classes: int) -> None:
        compiler = _find_compiler()
        self._classes = classes
        self._lock = threading.Lock()
        self._folder = Path(tempfile.mkdtemp(prefix="demur-hls4ml-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        shutil.copytree(project, self._folder, dirs_exist_ok=True)
        (self._folder / _EXPECTED).unlink(missing_ok=True)
        options = ["-std=c++14", "-O1", "-w", "-Ifirmware/ap_types"]
        options.append('-DWEIGHTS_DIR="firmware/weights"')
        # As one translation unit, so that the heavy headers are compiled once.
        sources = ["-include", f"firmware/{top}.cpp", f"{top}_test.cpp"]
        self._call(
            [*compiler, *options, *sources, "-o", "test_bench"],
            f"{compiler[0]} could not compile the hls4ml project",
        )

    def run(self, features: Floats) -> Decisions:
        with self._lock:
            write_test_data(self._folder, features)
            self._call(_RUN_TEST_BENCH, "hls4ml's C simulation failed")
            numbers = np.fromfile(self._folder / _RESULTS, sep=" ")
        table = numbers.reshape(len(features), 2 * self._classes + 2)
        logits, scores = np.hsplit(table[:, 1:-1], 2)
        return Decisions(table[:, 0].astype(int), logits, scores, table[:, -1] != 0)

    def _call(self, command: list[str], failure: str) -> None:
        try:
            subprocess.run(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                check=True,
            )
        except subprocess.CalledProcessError as error:
            raise _failed(failure, command, error.output or str(error)) from None
        except OSError as error:
            raise _failed(failure, command, str(error)) from None


def _find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["g++"], ["c++"], ["clang++"]]
    for program, *options in candidates:
        if found := shutil.which(program):
            return [str(Path(found).absolute()), *options]
    cause = f'CXX names "{chosen[0]}", which is missing' if chosen else "there is none on the PATH"
    raise UnavailableError(
        f"hls4ml's C simulation needs a C++ compiler, and {cause}; install g++, or set CXX"
    )


def _failed(failure: str, command: list[str], output: str) -> DemurError:
    """Keeps the log outside the project, which is removed when its export fails."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="demur-hls4ml-", suffix=".log", delete=False
    ) as log:
        log.write(f"$ {shlex.join(command)}\n{output}\n")
    lines = output.strip().splitlines() or ["it gave no message"]
    cause = next((line for line in lines if "error" in line.lower()), lines[-1])
    return DemurError(
        f"{failure} ({cause.strip()[:300]}); the log is {log.name}; "
        "set CXX to another compiler, or export without hls4ml"
    )
