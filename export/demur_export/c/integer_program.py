"""Writes the body of the C function that runs a fixed-point graph, and gathers its constants.

A value lives as `int16_t` for the fast dense kernel, as `total` for all others, or as both.
"""

from collections.abc import Iterator
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat, unsupported, value_formats
from demur_export.fixed_point.ports import grid_label_offsets, grid_threshold
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, LOGITS, SCORES, Graph
from demur_runtime.graph import operations as op

_BLOCK = 4  # inputs and outputs that the dense kernel takes at once
_SHORT, _LONG = 2**15 - 1, 2**31 - 1


class Constant(NamedTuple):
    type: str
    name: str
    values: Integers


class IntegerProgram:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._formats = graph, value_formats(graph)
        self.logit_fraction = self._formats[LOGITS].fraction
        self.score_fraction = self._formats[SCORES].fraction
        if max(_signed_bits(self._formats[name]) for name in (LOGITS, SCORES)) > 32:
            raise _too_wide("the model's outputs")
        self.constants: list[Constant] = []
        self.lines: list[str] = []
        self._buffers: dict[str, tuple[str, int]] = {}
        self._short: dict[str, str] = {}
        self._wide: dict[str, str] = {}
        self._bits = max(map(_signed_bits, self._formats.values()))

        self._guard()
        self._nodes = [
            n for n in graph.nodes_for(LOGITS, SCORES, DOUBT) if n.name != ROUNDED_INPUTS
        ]
        self._rectified = {n.name for n in self._nodes if isinstance(n, op.Dense) and n.relu}
        for node, following in zip(self._nodes, [*self._nodes[1:], None], strict=True):
            if isinstance(node, op.Dense):
                self._dense(
                    node, isinstance(following, op.Round) and self._readers(node) == [following]
                )
            else:
                self._operation(node)
        self._decide()

    @property
    def total_bits(self) -> int:
        return 32 if self._bits <= 32 else 64

    @property
    def input_type(self) -> str:
        return "int16_t" if self._is_short(ROUNDED_INPUTS) else "total"

    @property
    def fields(self) -> list[str]:
        """The members of the struct `v`."""
        return [
            f"{kind} {name}[{size}]{' PAIRED' if kind == 'int16_t' else ''};"
            for name, (kind, size) in self._buffers.items()
        ]

    def _guard(self) -> None:
        encoding = self._graph.encoding
        self._plain = len(encoding.numeric) + len(encoding.flagged)
        self._categorical = len(encoding.categorical)
        inputs = self._buffer("inputs", self.input_type, _padded(max(self._plain, 1)))
        slots = self._buffer("slots", "int32_t", max(self._categorical, 1))
        arguments = "codes", "columns", encoding.columns, self._plain, inputs, slots
        self._call("result->stray_column = guard", *arguments)
        self._short[ROUNDED_INPUTS] = inputs

    def _dense(self, node: op.Dense, only_rounded: bool) -> None:
        fraction, outputs = self._formats[node.name].fraction, len(node.bias)
        padded = _padded(outputs)
        activation = ", ReLU" if node.relu else ""
        self.lines += ["", f"/* {node.name}: {len(node.weights)} -> {outputs}{activation} */"]
        # Sums that are rounded at once share one buffer.
        sums = self._buffer("sums" if only_rounded else f"{node.name}_wide", "total", padded)
        bias = np.pad(_codes(node.bias, fraction), (0, padded - outputs))
        start = self._constant("total", f"{node.name}_bias", bias)
        parts = zip(node.sources, self._graph.weights_by_source(node), strict=True)
        for place, (source, weights) in enumerate(parts, start=1):
            for call in self._products(f"{node.name}_weights{place}", source, weights, fraction):
                self._call(*call, start, sums)
                start = sums
        if start != sums:
            self._call("copy", start, outputs, sums)
        if node.relu and not only_rounded:
            self._call("round_wide", sums, outputs, 0, 0, self._limits(node.name)[1], sums)
        self._wide[node.name] = sums

    def _products(
        self, name: str, source: str, weights: Floats, fraction: int
    ) -> Iterator[tuple[Any, ...]]:
        """The calls that add one source to a layer's sums, each without its last two arguments."""
        if not weights.any():
            return
        own, given = NumberFormat.holding(weights).fraction, self._formats[source].fraction
        codes, factor = _codes(weights, own), 2 ** (fraction - given - own)
        codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % _BLOCK)])
        outputs = codes.shape[1]
        count = self._plain if source == ROUNDED_INPUTS else len(codes)
        plain, one_hot = np.pad(codes[:count], [(0, -count % _BLOCK), (0, 0)]), codes[count:]
        run = _safe_run(np.abs(plain) * max(map(abs, self._limits(source))))
        if not (run and self._is_short(source) and np.abs(codes).max() <= _SHORT):
            table = self._constant("total", name, codes.T * factor)
            yield "wide_dense", self._as_wide(source), len(codes), table, outputs
            return
        for first in range(0, len(plain), run):
            part = plain[first : first + run]
            blocks = part.reshape(-1, 2, outputs // _BLOCK, _BLOCK).transpose(2, 0, 3, 1)
            table = self._constant("int16_t", f"{name}_from{first}" if first else name, blocks)
            x = self._as_short(source) + (f" + {first}" if first else "")
            yield "dense", x, len(part), table, outputs, factor
        if one_hot.any():
            table = self._constant("int16_t", f"{name}_slots", np.pad(one_hot, [(1, 0), (0, 0)]))
            yield "look_up", "v.slots", self._categorical, table, outputs, factor << given

    def _operation(self, node: op.Operation) -> None:
        source, name = node.sources[0], node.name
        count, fraction = self._width(source), self._formats[name].fraction
        if isinstance(node, op.Round):
            self._round(node)
            return
        self.lines += ["", f"/* {name} */"]
        if isinstance(node, op.Trees):
            self._trees(node)
            return
        x, y = self._as_wide(source), self._new_wide(name)
        match node:
            case op.Margins():
                self._bits = max(self._bits, _signed_bits(self._formats[source]) + 1)
                floor = max(int(np.ldexp(op.MARGIN_FLOOR, fraction)), self._limits(name)[0])
                self._call("gaps", x, count, floor, y)
            case op.Anchor():
                gaps = node.sources[1]
                factor = 2 ** (fraction - self._formats[source].fraction)
                slope = int(np.ldexp(node.slope, fraction - self._formats[gaps].fraction))
                self._call(
                    "anchor", x, count, factor, self._as_wide(gaps), self._width(name), slope, y
                )
            case op.Largest():
                self._call("largest", x, count, y)
            case op.Lookup():
                table = self._constant("int32_t", f"{name}_table", _codes(node.table, fraction))
                self._call("tabulated", x, count, int(np.ldexp(node.low, node.fraction)), table, y)
            case _:
                raise unsupported(node)

    def _round(self, node: op.Round) -> None:
        (source,), name = node.sources, node.name
        dropped = self._formats[source].fraction - node.fraction
        widened = _signed_bits(self._formats[source]) + (-dropped if dropped <= 0 else 1)
        self._bits = max(self._bits, widened, abs(dropped) + 2)
        low, high = _codes(np.array([node.low, node.high]), node.fraction).tolist()
        low = max(low, 0) if source in self._rectified else low
        arguments = self._as_wide(source), self._width(name), dropped, low, high
        if self._is_short(name) and any(isinstance(n, op.Dense) for n in self._readers(node)):
            self._call("round_short", *arguments, self._new_short(name))
        else:
            self._call("round_wide", *arguments, self._new_wide(name))

    def _trees(self, node: op.Trees) -> None:
        widths = [self._width(source) for source in node.sources]
        x, place = self._buffer(f"{node.name}_given", "total", sum(widths)), 0
        for source, width in zip(node.sources, widths, strict=True):
            self._call("copy", self._as_wide(source), width, f"{x} + {place}")
            place += width
        grids = np.repeat([self._formats[source].fraction for source in node.sources], widths)
        threshold = np.ceil(np.ldexp(node.threshold.astype(np.float64), grids[node.feature]))
        fraction, y = self._formats[node.name].fraction, self._new_wide(node.name)
        arrays = {
            name: getattr(node, name) for name in ("roots", "first_output", "feature", "left")
        }
        arrays["threshold"] = threshold.clip(-_LONG, _LONG).astype(np.int64)
        arrays["values"] = _codes(node.values, fraction)
        tables = [self._constant("int32_t", f"{node.name}_{k}", v) for k, v in arrays.items()]
        bias = self._constant("total", f"{node.name}_bias", _codes(node.bias, fraction))
        self._call("copy", bias, len(node.bias), y)
        self._call("trees", x, len(node.roots), *tables, node.values.shape[1], y)

    def _decide(self) -> None:
        self.lines.append("")
        offsets = _codes(grid_label_offsets(self._graph), self.logit_fraction)
        threshold = int(grid_threshold(self._graph) / self._formats[DOUBT].step)
        lowest = min(self._limits(LOGITS)[0] + int(offsets.min()), threshold)
        self._bits = max(self._bits, lowest.bit_length() + 1)
        table = self._constant("total", "label_offsets", offsets)
        logits, scores, doubt = map(self._as_wide, (LOGITS, SCORES, DOUBT))
        doubtful = f"{doubt}[0] > {threshold}"
        self._call("decide", logits, table, scores, self._graph.classes, doubtful, "result")

    def _as_wide(self, name: str) -> str:
        if name not in self._wide:
            x, y = self._short[name], self._new_wide(name)
            count = self._plain if name == ROUNDED_INPUTS else self._width(name)
            self._call("widen" if self._is_short(name) else "copy", x, count, y)
            if slots := self._width(name) - count:
                self._call("one_hot", "v.slots", self._categorical, slots, f"{y} + {count}")
        return self._wide[name]

    def _as_short(self, name: str) -> str:
        if name not in self._short:
            x, y = self._wide[name], self._new_short(name)
            self._call("round_short", x, self._width(name), 0, *self._limits(name), y)
        return self._short[name]

    def _new_wide(self, name: str) -> str:
        self._wide[name] = self._buffer(f"{name}_wide", "total", self._width(name))
        return self._wide[name]

    def _new_short(self, name: str) -> str:
        self._short[name] = self._buffer(f"{name}_short", "int16_t", _padded(self._width(name)))
        return self._short[name]

    def _buffer(self, name: str, kind: str, size: int) -> str:
        self._buffers[name] = kind, max(size, self._buffers.get(name, (kind, 0))[1])
        return f"v.{name}"

    def _constant(self, kind: str, name: str, values: Integers) -> str:
        if kind == "int32_t" and np.abs(values).max() > _LONG:
            raise _too_wide(f'the constants of "{name}"')
        for other in self.constants:
            if other.type == kind and np.array_equal(other.values, values):
                return other.name
        self.constants.append(Constant(kind, name, values))
        return name

    def _call(self, function: str, *arguments: Any) -> None:
        statement = f"{function}({', '.join(map(str, arguments))});"
        self.lines.append(fill(statement, 96, subsequent_indent="    ", break_long_words=False))

    def _readers(self, node: op.Operation) -> list[op.Operation | None]:
        """`None` stands for the caller."""
        readers = [each for each in self._nodes if node.name in each.sources]
        return [*readers, None] if node.name in (LOGITS, SCORES, DOUBT) else [*readers]

    def _width(self, name: str) -> int:
        return self._graph.shapes[name][-1]

    def _limits(self, name: str) -> tuple[int, int]:
        format_ = self._formats[name]
        return int(format_.low / format_.step), int(format_.high / format_.step)

    def _is_short(self, name: str) -> bool:
        return _signed_bits(self._formats[name]) <= 16


def _safe_run(products: Integers) -> int:
    """How many inputs in a row may be summed in 32 bits, given each product's largest size."""
    blocks = max(len(products) // _BLOCK, 1)
    while blocks and len(products):
        sums = np.add.reduceat(products, range(0, len(products), blocks * _BLOCK))
        if sums.max() <= _LONG:
            break
        blocks = (blocks + 1) // 2 if blocks > 1 else 0
    return blocks * _BLOCK


def _codes(values: Floats, fraction: int) -> Integers:
    return np.asarray(np.ldexp(values.astype(np.float64), fraction)).astype(np.int64)


def _signed_bits(format_: NumberFormat) -> int:
    return format_.bits + (not format_.signed)


def _padded(count: int) -> int:
    return count + -count % _BLOCK


def _too_wide(what: str) -> DemurError:
    return DemurError(f"{what} need more than the 32 bits of c-int; export to c instead")
