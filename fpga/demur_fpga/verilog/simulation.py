"""Runs rows through a Verilog project in Icarus Verilog, or a VHDL one in GHDL."""

import shutil
import threading
from pathlib import Path

import numpy as np

from demur_fpga.design import Design
from demur_fpga.number_format import NumberFormat
from demur_fpga.ports import Decisions, input_ports, reference_decisions
from demur_fpga.tools import find_tool, run_tool, scratch_folder, tool_error
from demur_runtime.arrays import Floats

SUFFIXES = {"verilog": ".v", "vhdl": ".vhd"}
SIMULATORS = {"verilog": "Icarus Verilog", "vhdl": "GHDL"}

_INPUTS, _EXPECTED, _RESULTS = (f"tb_data/{name}.hex" for name in ("inputs", "expected", "results"))
_REMEDY = "report this as a bug, and export without verilog"


class Simulation:
    """A compiled copy of a project, in a temporary folder that lasts as long as this object."""

    def __init__(self, design: Design, project: Path, top: str) -> None:
        self._design, self._lock, self._folder = design, threading.Lock(), scratch_folder(self)
        hdl, bench = design.settings.hdl, f"{top}_test"
        sources = [*source_files(project, hdl), bench + SUFFIXES[hdl]]
        if hdl == "verilog":
            need = ("simulating Verilog", "install Icarus Verilog (the package iverilog)")
            build = [find_tool(*need, "iverilog"), "-g2012", "-s", bench, "-o", "bench", *sources]
            self._command = [find_tool(*need, "vvp"), "-n", "bench"]
        else:
            ghdl = find_tool("simulating VHDL", "install GHDL (the package ghdl)", "ghdl")
            build = [ghdl, "-i", "--std=08", *sources]
            self._command = [ghdl, "-r", "--std=08", bench, "--ieee-asserts=disable"]
        shutil.copytree(project, self._folder, dirs_exist_ok=True)
        (self._folder / _EXPECTED).unlink(missing_ok=True)
        failure = f"{SIMULATORS[hdl]} could not compile the project"
        run_tool(build, self._folder, failure, _REMEDY)
        if hdl == "vhdl":
            run_tool([build[0], "-m", "--std=08", bench], self._folder, failure, _REMEDY)

    def __call__(self, features: Floats) -> Decisions:
        failure = f"the simulation in {SIMULATORS[self._design.settings.hdl]} failed"
        with self._lock:
            write_test_words(self._design, self._folder, features)
            output = run_tool(self._command, self._folder, failure, _REMEDY)
            results = self._folder / _RESULTS
            words = results.read_text("ascii").split() if results.exists() else []
        formats = _fields(self._design)[1]
        try:
            numbers = [_unpacked(int(word, 16), formats) for word in words]
            return self._design.decisions_in(numbers, len(features))
        except ValueError:
            output += "\nerror: its results are incomplete, or hold unknown bits"
            raise tool_error(self._command, output, failure, _REMEDY) from None


def source_files(project: Path, hdl: str) -> list[str]:
    paths = (project / "src").rglob(f"*{SUFFIXES[hdl]}")
    return sorted(path.relative_to(project).as_posix() for path in paths)


def word_bits(design: Design) -> tuple[int, ...]:
    """The widths of all input ports together, and of all output ports."""
    return tuple(sum(number.bits for number in side) for side in _fields(design))


def write_test_words(
    design: Design, project: Path, features: Floats, with_expected: bool = False
) -> None:
    """A line for each row: the ports side by side in hexadecimal, the first in the lowest bits."""
    (project / _INPUTS).parent.mkdir(exist_ok=True)
    inputs, outputs = _fields(design)
    tables = [(_INPUTS, np.column_stack(input_ports(design.graph, features)), inputs)]
    if with_expected:
        expected = np.column_stack(reference_decisions(design.graph, features))
        tables.append((_EXPECTED, expected, outputs))
    for name, table, formats in tables:
        digits = -(-sum(number.bits for number in formats) // 4)
        codes = np.ldexp(table, [number.fraction for number in formats]).astype(np.int64)
        lines = (f"{_packed(row, formats):0{digits}x}\n" for row in codes.tolist())
        (project / name).write_text("".join(lines), encoding="ascii")


def _fields(design: Design) -> tuple[list[NumberFormat], list[NumberFormat]]:
    formats = [number for number, count in design.ports.values() for _ in range(count)]
    inputs = design.ports["encoded"][1] + 1
    return formats[:inputs], formats[inputs:]


def _packed(codes: list[int], formats: list[NumberFormat]) -> int:
    word = 0
    for code, number in zip(reversed(codes), reversed(formats), strict=True):
        word = word << number.bits | code % (1 << number.bits)
    return word


def _unpacked(word: int, formats: list[NumberFormat]) -> list[float]:
    values = []
    for number in formats:
        word, code = divmod(word, 1 << number.bits)
        is_negative = number.signed and code >> (number.bits - 1)
        values.append((code - (is_negative << number.bits)) * number.step)
    return values
