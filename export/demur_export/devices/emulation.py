"""Builds C for a Cortex-M chip, and runs it in QEMU, which counts instructions exactly."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats, Integers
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

_SIZE = "arm-none-eabi-size"
_LINKING = "-nostartfiles --specs=nano.specs -Wl,--gc-sections -lm"
_EMULATING = "-display none -monitor none -serial none -semihosting -icount shift=7"
_INSTRUCTION_SECONDS = 2**7 * 1e-9  # what that shift makes of each
_LONGEST_SECONDS = 600


class Emulated(NamedTuple):
    answers: NDArray[np.int32]  # rows × words
    instructions: Integers  # rows; with about five for the call and the timer
    flash: int  # bytes of code and constants, with what they take from libraries
    static_ram: int
    stack: int  # the deepest that any row went


def emulate(
    device: str,
    sources: Sequence[Path],
    features: Floats,
    answer_words: int,
    flags: Sequence[str | Path] = (),
) -> Emulated:
    """Run `void demur_entry(const float *features, void *answer)` of `sources` on each row."""
    if missing := [tool for tool in (COMPILER, _SIZE, EMULATOR) if not shutil.which(tool)]:
        raise UnavailableError(
            f"emulating {device} needs {' and '.join(missing)}; on Debian or Ubuntu, apt install "
            "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
        )
    chip, here = DEVICES[device], Path(__file__).parent
    compiler = [COMPILER, *FLAGS.split(), *chip.flags.split()]
    with tempfile.TemporaryDirectory() as scratch:

        def run(*command: str | Path) -> str:
            return _run(command, Path(scratch), device)

        objects = [f"part{index}.o" for index in range(len(sources))]
        for source, built in zip(sources, objects, strict=True):
            run(*compiler, *flags, "-c", source.resolve(), "-o", built)
        linking: list[str | Path] = [*objects, "-T", here / "firmware.ld", *_LINKING.split()]
        run(*compiler, *linking, "-Wl,-e,demur_entry", "-o", "alone.elf")
        text, data, zeroed = map(int, run(_SIZE, "alone.elf").splitlines()[1].split()[:3])
        sizes = f"-DCOLUMNS={features.shape[1]}", f"-DANSWER_WORDS={answer_words}"
        run(*compiler, *sizes, here / "firmware.c", *linking, "-Wl,-e,reset", "-o", "firmware.elf")
        features.astype("<f4").tofile(Path(scratch, "rows.bin"))
        run(EMULATOR, *chip.board.split(), *_EMULATING.split(), "-kernel", "firmware.elf")
        results = np.fromfile(Path(scratch, "results.bin"), "<i4").reshape(len(features), -1)
    instructions = np.round(results[:, 0] / (chip.clock * _INSTRUCTION_SECONDS)).astype(int)
    stack = int(results[:, 1].max())
    return Emulated(results[:, 2:], instructions, text + data, data + zeroed, stack)


def _run(command: Sequence[str | Path], folder: Path, device: str) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LONGEST_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise DemurError(f"{command[0]} did not finish for {device}; try a smaller model") from None
    if "overflowed" in done.stderr:
        raise DemurError(f"the model needs over 4 MB on {device}; choose a smaller one")
    if done.returncode != 0:
        cause = first_error(done.stderr or f"exit status {done.returncode}")
        raise UnavailableError(
            f"{command[0]} failed for {device} ({cause}); check that it works, with newlib"
        )
    return done.stdout
