"""Writes the C that runs one graph: its constants, and calls to the kernels with its shapes.

The `c` backend and the C export both wrap this code, which expects a type named `answer`.
"""

from dataclasses import dataclass
from importlib.resources import files
from string import Template

import numpy as np
from numpy.typing import NDArray

from demur_runtime.c.frame import PADDING, Constants, Frame
from demur_runtime.c.stages import function_body, hand_out_members
from demur_runtime.c.statements import brackets, float_literal, indented
from demur_runtime.graph import Graph

__all__ = ["Program", "answer_type", "float_literal", "generate", "read_source"]

_KERNELS = ("float_bits.h", "target.h", "encode.h", "dense.h", "operations.h", "decide.h")
_ALIGNMENT = 64  # bytes in a cache line
_BLOCK_ROWS = (16, 4, 1)  # the first whose values fit in the stack's allowance
_STACK_FLOATS = 16 * 1024  # musl gives a thread twice this


@dataclass(frozen=True, eq=False)
class Program:
    code: str
    constants: Constants  # the members of the struct `constants`, in order

    def packed_constants(self) -> NDArray[np.uint8]:
        """The struct's bytes, aligned to a cache line."""
        packed = np.frombuffer(b"".join(a.tobytes() for a in self.constants.values()), np.uint8)
        space = np.empty(len(packed) + _ALIGNMENT, np.uint8)
        aligned = space[-space.ctypes.data % _ALIGNMENT :][: len(packed)]
        aligned[:] = packed
        return aligned


def answer_type(name: str, classes: int) -> str:
    return Template(read_source("answer.h")).substitute(name=name, classes=classes)


def generate(graph: Graph) -> Program:
    row = Frame(graph, rows=1)
    fitting = (rows for rows in _BLOCK_ROWS if rows * row.floats_in_a_row <= _STACK_FLOATS)
    block = Frame(graph, rows=next(fitting, 1))
    row_body = [*function_body(row), *hand_out_members(row)]
    # Padded arrays come first, which keeps each of them aligned.
    constants = dict(sorted(row.constants.items(), key=lambda item: item[1].size % PADDING > 0))
    members = [
        f"{'float' if array.dtype == np.float32 else 'int32_t'} {name}{brackets(array.shape)};"
        for name, array in constants.items()
    ]
    code = Template(read_source("program.c")).substitute(
        kernels="\n".join(map(read_source, _KERNELS)),
        constants=indented(members),
        row=indented(row_body),
        block=indented(function_body(block)),
        block_rows=block.rows,
        columns=graph.encoding.columns,
    )
    return Program(code, constants)


def read_source(name: str) -> str:
    return files("demur_runtime.c").joinpath(name).read_text(encoding="utf-8")
