"""Writes the C that runs one graph: its constants, and calls to the kernels with its shapes.

The `c` backend and the C export both wrap this code, which expects a type named `answer`.
"""

from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from string import Template
from textwrap import indent
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime import operations as op
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, INPUTS, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.members import MEMBER_PROBABILITY, member_count

_PADDING = 8  # floats in the widest vector
_ALIGNMENT = 64  # bytes in a cache line
_BLOCK_ROWS = (16, 4, 1)  # the first whose values fit in the stack's allowance
_STACK_FLOATS = 32 * 1024

Constants = dict[str, NDArray[Any]]  # float32 or int32, by name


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
    return Template(_read("answer.h")).substitute(name=name, classes=classes)


def float_literal(value: float) -> str:
    """The shortest C literal that is exactly this float32."""
    return f"{np.float32(value)!s}f"


def generate(graph: Graph) -> Program:
    row = _Function(graph, rows=1)
    fitting = (rows for rows in _BLOCK_ROWS if rows * row.floats_in_a_row <= _STACK_FLOATS)
    block = _Function(graph, rows=next(fitting, 1))
    # Padded arrays come first, which keeps each of them aligned.
    constants = dict(sorted(row.constants.items(), key=lambda item: item[1].size % _PADDING > 0))
    members = [
        f"{'float' if array.dtype == np.float32 else 'int32_t'} {name}{_brackets(array.shape)};"
        for name, array in constants.items()
    ]
    code = Template(_read("program.c")).substitute(
        kernels=_read("kernels.h"),
        constants=_indented(members),
        row=_indented([*row.lines, *row.hand_out_members()]),
        block=_indented(block.lines),
        block_rows=block.rows,
        columns=graph.encoding.columns,
    )
    return Program(code, constants)


class _Function:
    """The body of a C function that answers a fixed number of rows."""

    def __init__(self, graph: Graph, rows: int) -> None:
        self.graph = graph
        self.rows = rows
        self.constants: Constants = {}
        nodes = graph.nodes_for(PROBABILITY, UNCERTAINTY, DOUBT)
        encoding = graph.encoding
        self._dense_inputs = len(encoding.numeric) + len(encoding.flagged)
        self._widths = {INPUTS: max(self._dense_inputs, 1)} | {
            node.name: _padded(width) if isinstance(node, op.Dense) else width
            for node in nodes
            for width in graph.shapes[node.name][-1:]
        }
        # Members run one after another, and only what is read after their loop is kept for all.
        loops = [
            (m, list(group)) for m, group in groupby(nodes, lambda n: graph.shapes[n.name][:-1])
        ]
        self._kept = {
            source: graph.shapes[source][0]
            for _, group in loops
            for source in {s for node in group for s in node.sources} - {n.name for n in group}
            if len(graph.shapes[source]) == 2
        }
        self.floats_in_a_row = sum(
            width * self._kept.get(name, 1) for name, width in self._widths.items()
        )
        self.lines = [*self._declarations(), "", *self._encode()]
        for members, group in loops:
            lines = [line for node in group for line in ("", *self._operation(node))]
            self.lines += ["", *_loop("member", members[0], lines[1:])] if members else lines
        self.lines += ["", *self._decide()]

    def _declarations(self) -> list[str]:
        fields = [f"int32_t stray[{self.rows}];"]
        if count := len(self.graph.encoding.categorical):
            fields.append(f"int32_t slots[{self.rows}][{count}];")
        for name, width in self._widths.items():
            members = (self._kept[name],) if name in self._kept else ()
            fields.append(f"float {name}{_brackets((*members, self.rows, width))};")
        return ["struct {", _indented(fields[::-1]), "} v;"]

    def _encode(self) -> list[str]:
        encoding = self.graph.encoding
        features = f"features + row * {encoding.columns}" if self.rows > 1 else "features"
        stray, inputs = f"v.stray[{self._row}]", self._value(INPUTS)
        lines = [f"{stray} = NO_STRAY;"]
        if count := len(numeric := encoding.numeric):
            first = numeric[-1] == count - 1
            tables = ["NULL" if first else self._constant("number_column", numeric)] + [
                self._constant(f"number_{field}", getattr(encoding, field)[numeric])
                for field in ("low", "high", "center", "gain", "optional")
            ]
            lines.append(_call(f"{stray} = encode_numbers", features, count, *tables, inputs))
        if len(flagged := encoding.flagged):
            column = self._constant("gap_column", flagged)
            lines.append(
                _call("encode_gaps", features, len(flagged), column, f"{inputs} + {count}")
            )
        if len(chosen := encoding.categorical):
            counts = encoding.categories[chosen]
            tables = [
                self._constant("category_column", chosen),
                self._constant("category_count", counts),
                self._constant("category_first_slot", 1 + np.cumsum(counts) - counts),
                self._constant("category_optional", encoding.optional[chosen]),
                stray,
                f"v.slots[{self._row}]",
            ]
            lines.append(_call(f"{stray} = encode_categories", features, len(chosen), *tables))
        return self._each_row(*lines)

    def _operation(self, node: op.Operation) -> list[str]:
        if isinstance(node, op.Dense):
            return self._dense(node)
        if isinstance(node, op.Trees):
            return self._trees(node)
        x, y = self._value(node.sources[0]), self._value(node.name)
        *members, count = self.graph.shapes[node.sources[0]]
        match node:
            case op.Gaps():
                line = _call("gaps", x, count, float_literal(op.GAP_FLOOR), y)
            case op.Anchor():
                gaps, classes = self._value(node.sources[1]), self._widths[node.name]
                line = _call("anchor", x, count, gaps, classes, float_literal(node.slope), y)
            case op.Largest():
                line = _call(f"{y}[0] = largest", x, count)
            case op.Softmax():
                line = _call("softmax", x, count, y)
            case op.HalfSigmoid():
                line = _call("half_sigmoid", x, count, y)
            case op.HalfClamp():
                line = _call("half_clamp", x, count, y)
            case op.Mean() | op.Spread():
                stride = self.rows * self._widths[node.sources[0]]
                first = f"(const float *)v.{node.sources[0]}"
                if self.rows > 1:
                    first += f" + row * {self._widths[node.sources[0]]}"
                kernel = "mean" if isinstance(node, op.Mean) else "spread"
                line = _call(kernel, first, members[0], stride, count, y)
            case _:
                raise DemurError(f"float C has no {type(node).__name__}; choose another format")
        return self._each_row(line)

    def _dense(self, node: op.Dense) -> list[str]:
        outputs, width = node.bias.shape[-1], self._widths[node.name]
        member = "[member]" if node.weights.ndim == 3 else ""

        def table(suffix: str, array: Floats) -> str:
            padding = [(0, 0)] * (array.ndim - 1) + [(0, width - outputs)]
            name = self._constant(f"{node.name}_{suffix}", np.pad(array, padding))
            return f"(const float *){name}{member}"

        steps: list[tuple[Any, ...]] = []
        for source, weights in zip(node.sources, self.graph.weights_by_source(node), strict=True):
            if source == INPUTS and (count := len(self.graph.encoding.categorical)):
                weights, one_hot = np.split(weights, [self._dense_inputs], axis=-2)
                rows = table("by_category", np.insert(one_hot, 0, 0.0, axis=-2))
                steps.append(("look_up", "(const int32_t *)v.slots", count, count, rows))
            if count := weights.shape[-2]:
                x, stride = f"(const float *){self._buffer(source)}", self._widths[source]
                steps.append(("dense", x, stride, count, table(f"from_{source}", weights)))
        y = f"(float *){self._buffer(node.name)}"
        start = (table("bias", node.bias), 0)
        activation = ", ReLU" if node.relu else ""
        lines = [f"/* {node.name}: {node.weights.shape[-2]} -> {outputs}{activation} */"]
        for index, (kernel, *source_arguments) in enumerate(steps, start=1):
            relu = int(node.relu and index == len(steps))
            lines.append(
                _call(kernel, self.rows, *source_arguments, outputs, width, *start, relu, y)
            )
            start = (y, width)
        return lines

    def _trees(self, node: op.Trees) -> list[str]:
        lines, place = [], 0
        for source in node.sources:
            width = self.graph.shapes[source][-1]
            plain = self._dense_inputs if source == INPUTS else width
            lines.append(_call("copy", self._value(source), plain, f"x + {place}"))
            if plain < width:
                slots = f"v.slots[{self._row}]", len(self.graph.encoding.categorical)
                lines.append(_call("one_hot", *slots, width - plain, f"x + {place + plain}"))
            place += width
        bias, *tables = (
            self._constant(f"{node.name}_{field}", getattr(node, field).ravel())
            for field in ("bias", "roots", "first_output", "feature", "threshold", "left", "values")
        )
        y = self._value(node.name)
        lines.append(_call("copy", bias, len(node.bias), y))
        lines.append(_call("trees", "x", len(node.roots), *tables, node.values.shape[1], y))
        title = f"/* {node.name}: {len(node.roots)} trees, {node.depth} deep */"
        return [title, "{", _indented([f"float x[{place}];", *self._each_row(*lines)]), "}"]

    def _decide(self) -> list[str]:
        threshold = self._constant("threshold", np.array([self.graph.threshold]))
        costs = "NULL"
        if self.graph.costs is not None:
            costs = self._constant("costs", self.graph.costs.astype(np.float32).ravel())
        rule = costs, f"{self._value(DOUBT)}[0] > {threshold}[0]", f"v.stray[{self._row}]"
        values = self._value(PROBABILITY), self._value(UNCERTAINTY)
        result = f"&results[{self._row}]"
        return self._each_row(_call("decide", *values, self.graph.classes, *rule, result))

    def hand_out_members(self) -> list[str]:
        if not (count := member_count(self.graph)):
            return ["(void)members;"]
        values = f"(const float *)v.{MEMBER_PROBABILITY}", count * self.graph.classes
        return ["if (members) {", _indented([_call("copy", *values, "members")]), "}"]

    @property
    def _row(self) -> str:
        return "row" if self.rows > 1 else "0"

    def _each_row(self, *lines: str) -> list[str]:
        return _loop("row", self.rows, list(lines)) if self.rows > 1 else list(lines)

    def _buffer(self, name: str) -> str:
        return f"v.{name}[member]" if name in self._kept else f"v.{name}"

    def _value(self, name: str) -> str:
        return f"{self._buffer(name)}[{self._row}]"

    def _constant(self, name: str, array: NDArray[Any]) -> str:
        self.constants[name] = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return f"c->{name}"


def _call(function: str, *arguments: Any) -> str:
    """A statement, wrapped between arguments."""
    lines = [f"{function}("]
    for index, argument in enumerate(arguments, start=1):
        text = f"{argument}{');' if index == len(arguments) else ','}"
        if len(lines[-1]) + len(text) > 88:
            lines.append("   ")
        lines[-1] += text if index == 1 else f" {text}"
    return "\n".join(lines)


def _loop(index: str, count: int, lines: list[str]) -> list[str]:
    return [f"for (int {index} = 0; {index} < {count}; {index}++) {{", _indented(lines), "}"]


def _indented(lines: list[str]) -> str:
    return indent("\n".join(lines), "    ")


def _brackets(shape: tuple[int, ...]) -> str:
    return "".join(f"[{size}]" for size in shape)


def _padded(width: int) -> int:
    return -(-width // _PADDING) * _PADDING


def _read(name: str) -> str:
    return files("demur_runtime.c").joinpath(name).read_text(encoding="utf-8")
