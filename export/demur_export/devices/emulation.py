"""Builds C for a Cortex-M chip, and runs it in QEMU, which counts instructions exactly."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_export.devices.cycles import Step, listed_instructions, traced_steps
from demur_runtime.arrays import Integers
from demur_runtime.c.compiler import first_error
from demur_runtime.errors import DemurError, UnavailableError


class Device(NamedTuple):
    flags: str  # for the compiler
    board: str  # for QEMU
    clock: float  # Hz


DEVICES = {
    "cortex-m4": Device(
        "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard", "-M mps2-an386", 25e6
    ),
    # With far more memory than the real board, so that any model's needs can be measured.
    "cortex-m0": Device(
        "-mcpu=cortex-m0 -mfloat-abi=soft",
        "-M microbit -global nrf51-soc.flash-size=0x400000 -global nrf51-soc.sram-size=0x400000",
        16e6,
    ),
}

COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"
FLAGS = "-mthumb -std=c99 -O2 -ffp-contract=fast -ffunction-sections -fdata-sections"

_SIZE, _OBJDUMP = "arm-none-eabi-size", "arm-none-eabi-objdump"
_LINKING = "-nostartfiles --specs=nano.specs -Wl,--gc-sections -lm"
_EMULATING = "-display none -monitor none -serial none -semihosting -kernel firmware.elf"
_INSTRUCTION_SECONDS = 2**7 * 1e-9  # what `-icount shift=7` makes of each
_LONGEST_SECONDS = 600
_MARK = re.compile(r"^([0-9a-f]+) .* demur_step\.(\w*)\.(\d+)$", re.MULTILINE)


class Emulated(NamedTuple):
    answers: NDArray[np.int32]  # rows × words
    instructions: Integers  # rows; with about five for the call and the timer
    stack: int  # the deepest that any row went


class Firmware:
    """Sources, built for a device. They define the two functions that firmware.c declares."""

    def __init__(self, device: str, sources: Sequence[Path], flags: Sequence[str | Path] = ()):
        tools = COMPILER, _SIZE, _OBJDUMP, EMULATOR
        if missing := [tool for tool in tools if not shutil.which(tool)]:
            raise UnavailableError(
                f"emulating {device} needs {' and '.join(missing)}; on Debian or Ubuntu, apt "
                "install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
            )
        self._device, self._scratch = device, tempfile.TemporaryDirectory()
        self._folder, here = Path(self._scratch.name), Path(__file__).parent
        compiler = [COMPILER, *FLAGS.split(), *DEVICES[device].flags.split()]
        objects = [f"part{index}.o" for index in range(len(sources))]
        compiling: list[str | Path] = [*compiler, *flags, "-include", here / "marks.h", "-c"]
        for source, built in zip(sources, objects, strict=True):
            self._run(*compiling, source.resolve(), "-o", built)
        linking: list[str | Path] = [*objects, "-T", here / "firmware.ld", *_LINKING.split()]
        self._run(*compiler, *linking, "-Wl,-e,demur_entry,-u,demur_input", "-o", "alone.elf")
        text, data, zeroed = map(int, self._run(_SIZE, "alone.elf").splitlines()[1].split()[:3])
        self.flash = text + data  # bytes of code and constants, with what they take from libraries
        self.static_ram = data + zeroed
        self._run(*compiler, here / "firmware.c", *linking, "-Wl,-e,reset", "-o", "firmware.elf")

    def run(self, rows: NDArray[Any], answer_words: int) -> Emulated:
        """Each row's bytes are the input of one call."""
        self._run(*self._emulator(rows, answer_words, timed=True), "-icount", "shift=7")
        results = np.fromfile(self._folder / "results.bin", "<i4").reshape(len(rows), -1)
        ticks_each = DEVICES[self._device].clock * _INSTRUCTION_SECONDS
        instructions = np.round(results[:, 0] / ticks_each).astype(int)
        return Emulated(results[:, 2:], instructions, int(results[:, 1].max()))

    def trace(self, row: NDArray[Any]) -> dict[str, Step]:
        """The instructions and modelled cycles of one call, for each step that the C marks."""
        listing = self._run(_OBJDUMP, "-d", "-t", "firmware.elf")
        # Of marks at one address the last holds, since nothing runs between them.
        found = sorted(_MARK.findall(listing), key=lambda mark: int(mark[2]))
        marks = {int(address, 16): name for address, name, _ in found}
        command = [*self._emulator(row[None], 0, timed=False), "-d", "in_asm,exec,nochain"]
        with subprocess.Popen(
            command, cwd=self._folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as emulator:
            assert emulator.stderr is not None
            m0 = self._device == "cortex-m0"
            return traced_steps(emulator.stderr, listed_instructions(listing), marks, m0)

    def _emulator(self, rows: NDArray[Any], answer_words: int, timed: bool) -> list[str]:
        sizes = np.array([rows[0].nbytes, answer_words, len(rows), timed], "<i4")
        (self._folder / "rows.bin").write_bytes(sizes.tobytes() + rows.tobytes())
        return [EMULATOR, *DEVICES[self._device].board.split(), *_EMULATING.split()]

    def _run(self, *command: str | Path) -> str:
        device = self._device
        try:
            done = subprocess.run(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_LONGEST_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise DemurError(
                f"{command[0]} did not finish for {device}; try a smaller model"
            ) from None
        if "overflowed" in done.stderr:
            raise DemurError(f"the model needs over 4 MB on {device}; choose a smaller one")
        if done.returncode != 0:
            cause = first_error(done.stderr or f"exit status {done.returncode}")
            raise UnavailableError(
                f"{command[0]} failed for {device} ({cause}); check that it works, with newlib"
            )
        return done.stdout
