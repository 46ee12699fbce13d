"""Compiles an hls4ml project with its test bench, and runs rows through it."""

import os
import shutil
import threading
from pathlib import Path

import numpy as np

from demur_fpga.design import Design
from demur_fpga.hls4ml.backends import HLS_BACKENDS
from demur_fpga.ports import Decisions
from demur_fpga.tools import run_tool, scratch_folder
from demur_runtime.arrays import Floats
from demur_runtime.c.compiler import named_or_usual
from demur_runtime.errors import UnavailableError

_FEATURES = "tb_data/tb_input_features.dat"
_EXPECTED = "tb_data/tb_output_predictions.dat"
_RESULTS = "tb_data/csim_results.log"
_REMEDY = "set CXX to another compiler, or export without hls4ml"
_PROGRAM = "test_bench.exe"  # Windows needs the suffix, and other systems ignore it


def write_test_data(project: Path, features: Floats, expected: Decisions | None = None) -> None:
    (project / _FEATURES).parent.mkdir(exist_ok=True)
    np.savetxt(project / _FEATURES, features, fmt="%.9g")
    if expected is not None:
        np.savetxt(project / _EXPECTED, np.column_stack(expected), fmt="%.17g")


class Simulation:
    """A compiled copy of a project, in a temporary folder that lasts as long as this object."""

    def __init__(self, design: Design, project: Path, top: str) -> None:
        compiler = _find_compiler()
        self._design = design
        self._lock, self._folder = threading.Lock(), scratch_folder(self)
        shutil.copytree(project, self._folder, dirs_exist_ok=True)
        (self._folder / _EXPECTED).unlink(missing_ok=True)
        options = HLS_BACKENDS[design.settings.hls_backend].compiler_options
        design.render("hls/simulation.cpp.jinja", self._folder / "simulation.cpp", top=top)
        command = [*compiler, *options, "-pthread", "simulation.cpp", "-o", _PROGRAM]
        failure = f"{compiler[0]} could not compile the hls4ml project"
        run_tool(command, self._folder, failure, _REMEDY)

    def __call__(self, features: Floats) -> Decisions:
        with self._lock:
            write_test_data(self._folder, features)
            command = [str(self._folder / _PROGRAM)]
            run_tool(command, self._folder, "hls4ml's C simulation failed", _REMEDY)
            numbers = np.fromfile(self._folder / _RESULTS, sep=" ")
        return self._design.decisions_in(numbers, len(features))


def _find_compiler() -> list[str]:
    if command := named_or_usual("CXX", "g++", "c++", "clang++"):
        program, *options = command
        return [str(Path(shutil.which(program) or program).absolute()), *options]
    named = os.environ.get("CXX", "").strip()
    cause = f'CXX names "{named}", which is missing' if named else "there is none on the PATH"
    raise UnavailableError(
        f"hls4ml's C simulation needs a C++ compiler, and {cause}; install g++, or set CXX"
    )
