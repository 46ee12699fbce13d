"""The C that turns a row in the user's units into the integer inputs of a quantised graph.

`c-int` and the integer TFLite files ship it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demur_export.quantization.equalizing import FEWEST_ALIKE
from demur_export.templating import templates
from demur_runtime.arrays import Floats
from demur_runtime.c.statements import ranks
from demur_runtime.graph import Graph
from demur_runtime.graph.decisions import input_quantizer
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Schema


class ColumnCodes(NamedTuple):
    """A column's integers. A number's code is its scaled value, and a category's is its index."""

    low: int  # the range guard's limits
    high: int
    usual: int  # stands in for a missing number
    port: int  # the column's input, or its first category's
    flag_port: int  # the input that marks a missing value, or -1 if training saw none
    categories: int  # 0 for a numeric column


def column_ports(encoding: Encoding) -> Iterator[tuple[int, int, int]]:
    """For each column: its `port`, `flag_port` and `categories`, as in `ColumnCodes`."""
    flags = {int(column): len(encoding.numeric) + i for i, column in enumerate(encoding.flagged)}
    for index, count in enumerate(encoding.categories.tolist()):
        inputs = np.flatnonzero(encoding.input_columns == index)
        yield int(inputs[-count]), flags.get(index, -1), count


def column_codes(graph: Graph) -> list[ColumnCodes]:
    codes, columns = input_quantizer(graph).steps(_landmarks(graph)), []
    for port, flag_port, count in column_ports(graph.encoding):
        low, high, usual = (0, count - 1, -1) if count else codes[:, port].tolist()
        columns.append(ColumnCodes(low, high, usual, port, flag_port, count))
    return columns


def scaling_header(graph: Graph, schema: Schema, prefix: str) -> str:
    """A header whose `<prefix>_encode(features, codes)` fills all inputs, and returns `stray`."""
    node = input_quantizer(graph)
    codes = node.result
    ports = {"code_type": f"int{codes.bits}_t", "split": node.split, "zero_point": codes.zero_point}
    set_code = int(codes.codes(1))
    return _render("one_hot_scaling.h", graph, schema, prefix, set_code=set_code, **ports)


def column_scaling_header(graph: Graph, schema: Schema, prefix: str, ending: str) -> str:
    """A header whose `<prefix>_encode(features, codes)` gives one code for each feature."""
    return _render("column_scaling.h", graph, schema, prefix, ending=ending)


def _landmarks(graph: Graph) -> Floats:
    """The numeric inputs at the guard's lower and upper limits, and at the centre."""
    encoding = graph.encoding
    values = np.stack([encoding.low, encoding.high, encoding.center])
    values = values.clip(encoding.low, encoding.high)
    return np.asarray(((values - encoding.center) * encoding.gain)[:, encoding.numeric])


def _listing(graph: Graph) -> dict[str, list[int]]:
    """The columns in the C's table, and each column's entry there if many are alike."""
    encoding = graph.encoding
    constants = encoding.low, encoding.high, encoding.center, encoding.gain
    rows = np.column_stack([*constants, encoding.categories, encoding.whole])
    _, firsts, entries = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    if 2 * len(firsts) > encoding.columns or encoding.columns < FEWEST_ALIKE:
        return {"listed": list(range(encoding.columns)), "entries": []}
    return {"listed": firsts.tolist(), "entries": entries.ravel().tolist()}


def _render(template: str, graph: Graph, schema: Schema, prefix: str, **context: object) -> str:
    one, landmarks = input_quantizer(graph).one, _landmarks(graph)
    saturates = (np.abs(input_quantizer(graph).steps(landmarks) - landmarks * one) > 0.5).any()
    context |= {"name": prefix, "NAME": prefix.upper(), "schema": schema, "ranks": ranks}
    context |= {"encoding": graph.encoding, "codes": column_codes(graph), "one": one}
    context |= _listing(graph)
    if (encoding := graph.encoding).reach:
        ends = np.array(encoding.bounds)
        codes = input_quantizer(graph).steps((ends - encoding.center) * encoding.gain)
        context["bounds"] = np.concatenate([ranks(ends), codes]).T
    return templates(__name__).get_template(template).render(context, saturates=saturates)
