"""A model of cycles: a core's documented timings, applied to the path that QEMU traced.

It assumes memory with no wait states. On the Cortex-M4 a load takes 2 cycles, or 1 straight after
a load that it does not depend on; `LDRD` and `STRD` take 3, a multiple load or store 1 + N, a taken
branch 3, a division 7 (14 in floating point) and the rest 1. On the Cortex-M0 every load and store
takes 2.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_REFILL = 2  # further cycles of a taken branch
_CONDITION = r"(eq|ne|cs|cc|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(\.\w+)*"
_LISTED = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t(\S+)\s*(.*)$", re.MULTILINE)


class Instruction(NamedTuple):
    size: int
    name: str
    operands: str


class Step(NamedTuple):
    instructions: int
    cycles: int


def listed_instructions(listing: str) -> dict[int, Instruction]:
    """By address, from the output of `objdump -d`."""
    return {
        int(address, 16): Instruction(len(code.replace(" ", "")) // 2, name, operands)
        for address, code, name, operands in _LISTED.findall(listing)
    }


def traced_steps(
    log: Iterable[str], program: Mapping[int, Instruction], marks: Mapping[int, str], m0: bool
) -> dict[str, Step]:
    """What ran between each mark and the next, from QEMU's log of `in_asm,exec,nochain`.

    A mark with an empty name stops the count.
    """
    addresses = sorted(program)
    runs: Counter[tuple[str, int, int]] = Counter()  # a step, a block, and the block after it
    lengths: dict[int, int] = {}
    last_mark: dict[int, str] = {}
    step, block, start = "", 0, None
    for line in log:
        if line.startswith("Trace"):
            following = int(line.split("/", 2)[1], 16)
            runs[step, block, following] += 1
            step, block, start = last_mark.get(block, step), following, None
        elif line.startswith("0x"):  # a block is listed before it first runs
            address = int(line[: line.index(":")], 16)
            start = address if start is None else start
            lengths[start] = address - start
            if address in marks:
                last_mark[start] = marks[address]
    totals: dict[str, list[int]] = {}
    for (step, block, following), count in runs.items():
        inside = addresses[bisect_left(addresses, block) :]
        inside = inside[: bisect_left(inside, block + lengths.get(block, -1) + 1)]
        before = None
        for address in inside:
            step, each = marks.get(address, step), program[address]
            taken = address == inside[-1] and following != address + each.size
            total = totals.setdefault(step, [0, 0])
            total[0] += count
            total[1] += count * (_cycles(each, before, m0) + _REFILL * taken)
            before = each
    return {step: Step(*total) for step, total in totals.items() if step}


def _cycles(instruction: Instruction, before: Instruction | None, m0: bool) -> int:
    _, name, operands = instruction
    if re.match(r"v?(ldm|stm|push|pop)", name):
        return 1 + _words_listed(operands)
    if name.startswith(("ldrd", "strd")):
        return 3
    if _is_load(name):
        after_load = before is not None and _is_load(before.name) and not m0
        loaded = before.operands.split(",")[0] if before else ""
        return 1 if after_load and not re.search(rf"\[.*\b{loaded}\b", operands) else 2
    if name.startswith("str"):
        return 1 + m0
    if name.startswith(("sdiv", "udiv")):
        return 7
    return 14 if name.startswith(("vdiv", "vsqrt")) else 1


def _is_load(name: str) -> bool:
    return re.fullmatch(rf"v?ldr(s?[bh])?{_CONDITION}", name) is not None


def _words_listed(operands: str) -> int:
    words = 0
    for part in operands[operands.index("{") + 1 : operands.index("}")].split(", "):
        first, _, last = part.partition("-")
        words += (int(last[1:]) - int(first[1:]) + 1 if last else 1) * (2 if part[0] == "d" else 1)
    return words
