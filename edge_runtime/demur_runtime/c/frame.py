"""The C emitter: the order of a graph's operations, and where its values and constants lie.

Float and integer C both go through a `Frame`, each with one case for each operation.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from demur_runtime.c.memory import Buffer, plan
from demur_runtime.c.statements import loop
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op

Constants = dict[str, NDArray[Any]]

_BYTES = {"float": 4, "int16_t": 2, "int8_t": 1}


class Frame:
    """The body of a function that answers a fixed number of rows, with its values in `arena`."""

    arena_type = "float"
    alignment = 4  # of each buffer, in bytes
    constant_prefix = "c->"

    def __init__(
        self, graph: Graph, nodes: Iterable[op.Operation], outputs: Sequence[str], rows: int = 1
    ) -> None:
        self.graph, self.rows = graph, rows
        self.row = "row" if rows > 1 else "0"
        self.nodes = _pooling_early(nodes)
        self.constants: Constants = {}
        self.kernels: dict[str, None] = {}  # the source of those in use, as an ordered set
        self.types: dict[str, str] = {}
        self.widths: dict[str, int] = {}  # numbers from one row of a value to the next
        # A value that the caller gives. If it is declared, it has room at the start of the arena.
        self.given: str | None = None
        self._step = -1
        self._buffers: dict[str, Buffer] = {}
        self._owners: dict[str, str] = {}  # the value in whose buffer each one lies
        self._last_reader = {s: i for i, node in enumerate(self.nodes) for s in node.sources}
        self._last_reader |= dict.fromkeys(outputs, len(self.nodes))
        # Members run one after another, and only what is read after their loop is kept for all.
        self._loops = [
            (members, list(group))
            for members, group in groupby(self.nodes, lambda node: graph.members.get(node.name, 0))
        ]
        self._kept = {
            source: graph.members[source]
            for _, group in self._loops
            for source in {s for node in group for s in node.sources} - {n.name for n in group}
            if source in graph.members
        }

    def statements(self, case: Callable[[op.Operation], list[str]]) -> list[str]:
        """All operations in order, as `case` writes each."""
        lines: list[str] = []
        for members, group in self._loops:
            start, steps = self._step + 1, []
            for node in group:
                self._step += 1
                if written := case(node):
                    shape = " x ".join(map(str, self.graph.shapes[node.name]))
                    steps += ["", f"DEMUR_STEP({node.name}); /* {type(node).__name__}: {shape} */"]
                    steps += written
            if members:  # each turn needs what came before the loop, and what earlier turns kept
                for name, buffer in self._buffers.items():
                    if buffer.last >= start and (buffer.first < start or name in self._kept):
                        buffer.first, buffer.last = min(buffer.first, start), self._step
            lines += ["", *loop("member", members, steps[1:])] if members else steps
        self._step += 1
        return [*lines, "", "DEMUR_STEP(decision);"]

    def declare(self, name: str, c_type: str, width: int | None = None) -> None:
        """Give a value a buffer of its own."""
        self.types[name], self.widths[name] = c_type, width or self.size(name)
        self._allot(name, self.widths[name] * self.rows * self._kept.get(name, 1))

    def share(self, name: str, source: str, overwrites: bool = True) -> bool:
        """Let a value lie in its source's buffer, unless that would harm a later reader."""
        owner = self._owners.get(source, source)
        if (
            self._kept.keys() & {name, source}
            or self.graph.members.get(name) != self.graph.members.get(source)
            or (overwrites and (self._last_reader[owner] > self._step or owner == self.given))
        ):
            return False
        self._owners[name] = owner
        self.types[name], self.widths[name] = self.types[source], self.widths[source]
        self._last_reader[owner] = max(self._last_reader[owner], self._last_reader.get(name, 0))
        return True

    def in_place(self, node: op.Operation, c_type: str) -> None:
        """Declare the value of an operation that may write each number over the one it has read."""
        owners = [self._owners.get(source, source) for source in node.sources]
        for source, owner in zip(node.sources, owners, strict=True):
            alike = self.size(source) == self.size(node.name) and self.types[source] == c_type
            if alike and owners.count(owner) == 1 and self.share(node.name, source):
                return
        self.declare(node.name, c_type)

    def scratch(self, node: op.Operation, use: str, c_type: str, count: int) -> str:
        """A buffer for the current operation alone."""
        name = f"{node.name}__{use}"
        self.types[name] = c_type
        self._allot(name, count)
        return self.whole(name)

    def whole(self, name: str) -> str:
        """A value for all members and rows. Asking for it keeps it alive until this step."""
        if buffer := self._buffers.get(owner := self._owners.get(name, name)):
            buffer.last = max(buffer.last, self._step)
        return f"v_{owner}"

    def buffer(self, name: str) -> str:
        """A value for all rows, of the current member."""
        if name in self._kept:
            return f"({self.whole(name)} + member * {self.rows * self.widths[name]})"
        return self.whole(name)

    def value(self, name: str) -> str:
        """A value for the current row and member."""
        if self.rows > 1:
            return f"({self.buffer(name)} + row * {self.widths[name]})"
        return self.buffer(name)

    def in_arena(self, name: str) -> bool:
        """Whether a value is sure to be aligned, as one that the caller gives is not."""
        return self._owners.get(name, name) != self.given

    def size(self, name: str) -> int:
        return math.prod(self.graph.shapes[name])

    def each_row(self, *lines: str) -> list[str]:
        return loop("row", self.rows, list(lines)) if self.rows > 1 else list(lines)

    def constant(self, name: str, array: NDArray[Any]) -> str:
        self.constants[name] = array
        return self.constant_prefix + name

    def require(self, kernels: str) -> None:
        self.kernels[kernels] = None

    def layout(self) -> tuple[int, list[str]]:
        """Once all statements are written: the arena's bytes, and where each buffer lies in it."""
        offsets, lines = plan(self._buffers, self.given), []
        for name, buffer in self._buffers.items():
            c_type = self.types[name]
            cast = "" if c_type == self.arena_type else f"({c_type} *)"
            place = f"{cast}arena + {offsets[name] // _BYTES[c_type]}"
            if name != self.given:
                lines.append(f"{c_type} *const v_{name} = {place}; /* {buffer.size} bytes */")
        return max(offsets[name] + each.size for name, each in self._buffers.items()), lines

    def _allot(self, name: str, count: int) -> None:
        size = count * _BYTES[self.types[name]]
        self._owners[name] = name
        self._last_reader.setdefault(name, self._step)
        self._buffers[name] = Buffer(size + -size % self.alignment, self._step, self._step)


def _pooling_early(nodes: Iterable[op.Operation]) -> list[op.Operation]:
    """Each global pooling moves up to just after its source, whose buffer is then free sooner."""
    ordered: list[op.Operation] = []
    for node in nodes:
        names, place = [each.name for each in ordered], len(ordered)
        if isinstance(node, op.GlobalAveragePool | op.GlobalMaxPool):
            place = names.index(node.sources[0]) + 1 if node.sources[0] in names else 0
        ordered.insert(place, node)
    return ordered
