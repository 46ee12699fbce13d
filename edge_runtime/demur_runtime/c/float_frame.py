"""The frame of float C, and the statements that encode a row and decide on it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.c.frame import Frame
from demur_runtime.c.statements import call, indented, loop, ranks, read_source
from demur_runtime.graph import ABSTENTION_SCORE, INPUTS, NOVELTY, Graph
from demur_runtime.graph import operations as op

PADDING = 8  # floats in the widest vector

_WIDE_INPUTS = 32  # from here on, skipping zeros repays the search for them
_NEAR_ZERO = 2.0  # standard deviations; a centre farther out would cost precision if left in


class FloatFrame(Frame):
    alignment = 4 * PADDING

    def __init__(self, graph: Graph, rows: int) -> None:
        outputs = [*graph.answer_values, *graph.scoring_values]
        super().__init__(graph, graph.nodes_for(*outputs), outputs, rows)
        encoding = graph.encoding
        # Dense layers look up one-hot inputs, which are stored only for other readers.
        self.plain_inputs = encoding.width - len(encoding.slot_columns)
        only_dense = all(isinstance(n, op.Dense) for n in self.nodes if INPUTS in n.sources)
        self._stores_one_hot = len(encoding.categorical) > 0 and not only_dense
        # Values whose zeros the dense layers skip. Their padding holds zeros too.
        self.sparse = {node.name for node in self.nodes if isinstance(node, op.Dense) and node.relu}
        width = self.size(INPUTS) if not only_dense else max(self.plain_inputs, 1)
        # For each column, the value whose input is zero. Pixels and counts are mostly 0, which is
        # skipped only if it stays 0. Such columns are not centred, and the biases make up for it.
        self.origin: Floats = encoding.center
        if width >= _WIDE_INPUTS and not encoding.spatial_shape and not self._stores_one_hot:
            self.sparse.add(INPUTS)
            width = padded(width)
            near = np.abs(encoding.center * encoding.gain) <= _NEAR_ZERO
            self.origin = np.where(near & only_dense & ~encoding.optional, 0, encoding.center)
        self.declare(INPUTS, "float", width)

    def constant(self, name: str, array: NDArray[Any]) -> str:
        c_type = np.float32 if array.dtype.kind == "f" else np.int32
        return super().constant(name, array.astype(c_type))

    def local_variables(self) -> list[str]:
        count = len(self.graph.encoding.categorical)
        return [f"int32_t stray[{self.rows}];", *[f"int32_t slots[{self.rows * count}];"][:count]]

    def encode(self) -> list[str]:
        encoding, count = self.graph.encoding, len(self.graph.encoding.numeric)
        features = f"features + row * {encoding.size}" if self.rows > 1 else "features"
        stray, inputs = f"stray[{self.row}]", self.value(INPUTS)
        marks = [len(encoding.marks), "NULL"]
        if encoding.marks:
            marks[1] = self.constant("marks", ranks(encoding.marks))
        if encoding.spatial_shape:
            features, inputs = (f"{each} + position * {count}" for each in (features, inputs))
        lines = self._numbers(features, marks, stray, inputs) if count else []
        if codes := encoding.code_columns:
            given = features, len(codes), self.constant("code_column", np.array(codes))
            lines.append(call(f"{stray} = check_codes", *given, *marks, stray))
        if encoding.spatial_shape:
            lines = loop("position", encoding.size // count, lines)
        if encoding.most_pinned:
            self.require(read_source("pinned.h"))
            most = self.constant("most_pinned", np.array(encoding.most_pinned))
            readings = encoding.spatial_shape[0]
            pinned = f"demur_is_pinned(features + i, {readings}, {count}, {most}[i])"
            lines += loop("i", count, [call(f"{stray} = first_out_of_range", stray, pinned, "i")])
        if len(flagged := encoding.flagged):
            given = features, len(flagged), self.constant("flag_column", flagged)
            is_numeric = self.constant("flag_numeric", encoding.categories[flagged] == 0)
            lines.append(call("flag_missing", *given, is_numeric, *marks, f"{inputs} + {count}"))
        if len(encoding.categorical):
            lines += self._categories(features, stray, inputs)
        if INPUTS in self.sparse and (padding := self.widths[INPUTS] - self.plain_inputs):
            lines.append(call("clear", padding, f"{inputs} + {self.plain_inputs}"))
        if not self.plain_inputs:
            lines.append(f"(void){inputs};")
        return self.each_row(f"{stray} = ALL_IN_RANGE;", *lines)

    def decide(self) -> list[str]:
        graph = self.graph
        threshold = self.constant("threshold", np.array([graph.threshold]))
        given: list[Any] = [*map(self.value, graph.answer_values)]
        for name, each in graph.task.c_arguments.items():
            if isinstance(each, np.ndarray):
                given.append(self.constant(name, each.astype(np.float32).ravel()))
            else:
                given.append("NULL" if each is None else each)
        self.require(read_source(f"{graph.task.name}.h"))
        rule = f"{self.value(ABSTENTION_SCORE)}[0] > {threshold}[0]", f"stray[{self.row}]"
        lines = [call("decide", *given, *rule, f"&results[{self.row}]")]
        if graph.has_novelty:
            lines.append(f"results[{self.row}].novelty = {self.value(NOVELTY)}[0];")
        return self.each_row(*lines)

    def _numbers(self, features: str, marks: list[Any], stray: str, inputs: str) -> list[str]:
        encoding = self.graph.encoding
        numeric, count = encoding.numeric, len(encoding.numeric)
        scaling = [
            "NULL" if numeric[-1] == count - 1 else self.constant("number_column", numeric),
            self.constant("number_low", ranks(encoding.low[numeric])),
            self.constant("number_high", ranks(encoding.high[numeric])),
            self.constant("number_origin", self.origin[numeric]),
            self.constant("number_gain", encoding.gain[numeric]),
        ]
        bounds = zip(("number_lowest", "number_highest"), encoding.bounds, strict=True)
        wide = (self.constant(name, ranks(ends[numeric])) for name, ends in bounds)
        filling = [
            *(wide if encoding.reach else scaling[1:3]),
            self.constant("number_center", ranks(encoding.center[numeric])),
            self.constant("number_optional", encoding.optional[numeric]),
        ]
        arguments = *scaling, *filling, *marks, stray, inputs
        careful = call(f"{stray} = encode_numbers", features, count, *arguments)
        if encoding.marks or encoding.optional[numeric].any():
            return [careful]
        quick = call("if (scale_numbers", features, count, *scaling, inputs)
        return [f"{quick[:-1]}) {{", indented([careful]), "}"]

    def _categories(self, features: str, stray: str, inputs: str) -> list[str]:
        encoding = self.graph.encoding
        chosen = encoding.categorical
        counts, slots = encoding.categories[chosen], f"slots + {self.row} * {len(chosen)}"
        tables = [
            self.constant("category_column", chosen),
            self.constant("category_last", ranks(counts - 1)),
            self.constant("category_first_slot", 1 + np.cumsum(counts) - counts),
            self.constant("category_optional", encoding.optional[chosen]),
        ]
        lines = [call(f"{stray} = encode_categories", features, len(chosen), *tables, stray, slots)]
        if self._stores_one_hot:
            one_hot = f"{inputs} + {self.plain_inputs}"
            lines.append(call("one_hot", slots, len(chosen), counts.sum(), one_hot))
        return lines


def padded(width: int) -> int:
    return width + -width % PADDING
