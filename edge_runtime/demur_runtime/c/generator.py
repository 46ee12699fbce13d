"""Writes the C that runs one graph: its constants, and calls to the kernels with its shapes.

The `c` backend and the C export both wrap this code, which expects a type named `answer`.
"""

from dataclasses import dataclass
from functools import partial
from string import Template
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_runtime.c.float_cases import float_case
from demur_runtime.c.float_frame import PADDING, FloatFrame
from demur_runtime.c.frame import Constants
from demur_runtime.c.statements import brackets, call, indented, read_source
from demur_runtime.graph import Graph
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_ports
from demur_runtime.graph.tasks import Task

STACK_BYTES = 64 * 1024  # that values may take; musl gives a thread twice this

_KERNELS = "float_bits.h", "step.h", "target.h", "encode.h", "dense.h", "operations.h", "decide.h"
_ALIGNMENT = 64  # bytes in a cache line
_BLOCK_ROWS = (16, 4)  # the first whose values fit on the stack


@dataclass(frozen=True, eq=False)
class Program:
    code: str
    constants: Constants  # the members of the struct `constants`, in order
    arena_bytes: int  # that the caller must give; 0 if the values lie on the stack

    def packed_constants(self) -> NDArray[np.uint8]:
        """The struct's bytes, aligned to a cache line."""
        packed = np.frombuffer(b"".join(a.tobytes() for a in self.constants.values()), np.uint8)
        space = np.empty(len(packed) + _ALIGNMENT, np.uint8)
        aligned = space[-space.ctypes.data % _ALIGNMENT :][: len(packed)]
        aligned[:] = packed
        return aligned


def answer_type(name: str, graph: Graph) -> str:
    novelty = "    float novelty;        /* the share of ordinary rows that are more familiar */\n"
    fields = {"classes": graph.classes, "novelty": novelty * graph.has_novelty}
    source = read_source(f"{graph.task.name}_answer.h")
    return Template(source).substitute(fields, name=name)


def abstain_word(task: Task) -> int:
    """The place of `abstain` in the answer struct. The task's own fields come before it."""
    return sum(task.widths) + task.has_label


def answer_words(graph: Graph) -> int:
    """The size of the answer struct, in 32-bit words."""
    return abstain_word(graph.task) + 2 + graph.has_novelty


def generate(graph: Graph, stack_bytes: int = STACK_BYTES) -> Program:
    row = _function(graph, rows=1)
    given = row.arena_bytes > stack_bytes
    start = ["float *const arena = given;"] if given else [row.on_stack, "(void)given;"]
    block_rows, block = 1, []
    if not given and not graph.encoding.spatial_shape:
        for rows in _BLOCK_ROWS:
            if (function := _function(graph, rows)).arena_bytes <= stack_bytes:
                block_rows, block = rows, [function.on_stack, *function.lines]
                break
    # Padded arrays come first, which keeps each of them aligned.
    constants = dict(sorted(row.frame.constants.items(), key=lambda it: it[1].size % PADDING > 0))
    members = [
        f"{'float' if array.dtype == np.float32 else 'int32_t'} {name}{brackets(array.shape)};"
        for name, array in constants.items()
    ]
    code = Template(read_source("program.c")).substitute(
        kernels="\n".join([*map(read_source, _KERNELS), *row.frame.kernels]),
        constants=indented(members),
        row=indented([*start, *row.lines]),
        block=indented(block),
        block_rows=block_rows,
        size=graph.encoding.size,
    )
    return Program(code, constants, row.arena_bytes if given else 0)


class _Function(NamedTuple):
    frame: FloatFrame
    arena_bytes: int
    lines: list[str]

    @property
    def on_stack(self) -> str:
        return f"float arena[{self.arena_bytes // 4}] ALIGNED;"


def _function(graph: Graph, rows: int) -> _Function:
    frame = FloatFrame(graph, rows)
    lines = [*frame.encode(), *frame.statements(partial(float_case, frame)), *frame.decide()]
    if rows == 1 and (count := member_ports(graph)):
        handing = call("copy", frame.whole(MEMBER_PROBABILITY), count * graph.classes, "members")
        lines += ["if (members) {", indented([handing]), "}"]
    elif rows == 1:
        lines.append("(void)members;")
    arena_bytes, buffers = frame.layout()
    return _Function(frame, arena_bytes, [*buffers, *frame.local_variables(), "", *lines])
