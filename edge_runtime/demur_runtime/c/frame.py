"""Where the values and constants of a generated C function lie."""

from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.c.statements import brackets, indented, loop
from demur_runtime.graph import DOUBT, INPUTS, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

PADDING = 8  # floats in the widest vector

_WIDE_INPUTS = 32  # from here on, skipping zeros repays the search for them
_NEAR_ZERO = 2.0  # standard deviations; a centre farther out would cost precision if left in

Constants = dict[str, NDArray[Any]]  # float32 or int32, by name


class Frame:
    """The struct `v` of a function that answers a fixed number of rows, and its constants."""

    def __init__(self, graph: Graph, rows: int) -> None:
        self.graph = graph
        self.rows = rows
        self.row = "row" if rows > 1 else "0"
        self.constants: Constants = {}
        self.nodes = graph.nodes_for(PROBABILITY, UNCERTAINTY, DOUBT)
        # One-hot inputs are looked up, so only the others are stored.
        self.stored_inputs = len(graph.encoding.numeric) + len(graph.encoding.flagged)
        # Values whose zeros the dense layers skip. Their padding holds zeros too.
        self.sparse = {node.name for node in self.nodes if isinstance(node, op.Dense) and node.relu}
        self.widths = {INPUTS: max(self.stored_inputs, 1)}
        if self.stored_inputs >= _WIDE_INPUTS:
            self.sparse.add(INPUTS)
            self.widths[INPUTS] = _padded(self.stored_inputs)
        for node in self.nodes:
            width = graph.shapes[node.name][-1]
            self.widths[node.name] = _padded(width) if isinstance(node, op.Dense) else width
        # Members run one after another, and only what is read after their loop is kept for all.
        self.loops = [
            (members, list(group))
            for members, group in groupby(self.nodes, lambda node: graph.members.get(node.name, 0))
        ]
        self._kept = {
            source: graph.members[source]
            for _, group in self.loops
            for source in {s for node in group for s in node.sources} - {n.name for n in group}
            if source in graph.members
        }

    @property
    def floats_in_a_row(self) -> int:
        return sum(width * self._kept.get(name, 1) for name, width in self.widths.items())

    @property
    def origin(self) -> Floats:
        """For each column, the value whose input is zero.

        Pixels and counts are mostly 0, which is skipped only if it stays 0. Such columns are not
        centred here; the biases of the layers that read them make up for it.
        """
        encoding = self.graph.encoding
        readers = [node for node in self.nodes if INPUTS in node.sources]
        if INPUTS not in self.sparse or not all(isinstance(node, op.Dense) for node in readers):
            return encoding.center
        uncentred = ~encoding.optional & (np.abs(encoding.center * encoding.gain) <= _NEAR_ZERO)
        return np.where(uncentred, np.float32(0), encoding.center)

    def declarations(self) -> list[str]:
        fields = [f"int32_t stray[{self.rows}];"]
        if count := len(self.graph.encoding.categorical):
            fields.append(f"int32_t slots[{self.rows}][{count}];")
        for name, width in self.widths.items():
            members = (self._kept[name],) if name in self._kept else ()
            fields.append(f"float {name}{brackets((*members, self.rows, width))};")
        # Padded values come first, which keeps each of them aligned.
        padded = [False] * (len(fields) - len(self.widths))
        padded += [width % PADDING == 0 for width in self.widths.values()]
        ordered = sorted(zip(padded, fields, strict=True), key=lambda pair: not pair[0])
        return ["struct {", indented([field for _, field in ordered]), "} ALIGNED v;"]

    def each_row(self, *lines: str) -> list[str]:
        return loop("row", self.rows, list(lines)) if self.rows > 1 else list(lines)

    def buffer(self, name: str) -> str:
        """A value for all rows, of the current member."""
        return f"v.{name}[member]" if name in self._kept else f"v.{name}"

    def value(self, name: str) -> str:
        """A value for the current row and member."""
        return f"{self.buffer(name)}[{self.row}]"

    def constant(self, name: str, array: NDArray[Any]) -> str:
        self.constants[name] = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return f"c->{name}"


def _padded(width: int) -> int:
    return -(-width // PADDING) * PADDING
