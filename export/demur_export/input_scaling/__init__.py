"""The C that turns a row in the user's units into the integer inputs of a quantised graph.

The FPGA formats, `c-int` and the integer TFLite files all ship it.
"""

from typing import NamedTuple

import numpy as np

from demur_export.fixed_point.ports import input_limits
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_export.templating import templates
from demur_runtime.graph import Graph
from demur_runtime.graph.operations import Round
from demur_runtime.schema import Schema


class ColumnCodes(NamedTuple):
    """A column's integers. A number's code is its scaled value, and a category's is its index."""

    low: int  # the range guard's limits
    high: int
    usual: int  # stands in for a missing number
    port: int  # the column's input, or its first category's
    flag_port: int  # the input that marks a gap, or -1 if training saw none
    categories: int  # 0 for a numeric column


def input_rounding(graph: Graph) -> Round:
    (node,) = (n for n in graph.nodes if isinstance(n, Round) and n.name == ROUNDED_INPUTS)
    return node


def column_codes(graph: Graph) -> list[ColumnCodes]:
    encoding, one = graph.encoding, 2.0 ** input_rounding(graph).fraction
    (usual,) = graph.values(np.full((1, encoding.columns), np.nan, np.float32), ROUNDED_INPUTS)
    codes = (np.concatenate([input_limits(graph), usual]) * one).astype(int)
    flags = {int(column): len(encoding.numeric) + i for i, column in enumerate(encoding.flagged)}
    columns = []
    for index, count in enumerate(encoding.categories.tolist()):
        inputs = np.flatnonzero(encoding.input_columns == index)
        port = int(inputs[-count])
        low, high, gap = (0, count - 1, -1) if count else codes[:, port].tolist()
        columns.append(ColumnCodes(low, high, gap, port, flags.get(index, -1), count))
    return columns


def scaling_header(
    graph: Graph,
    schema: Schema,
    prefix: str,
    code_type: str = "int32_t",
    guard_in_model: bool = True,
    split: int = 1,
) -> str:
    """A header whose `<prefix>_encode(features, codes)` fills all inputs, and returns `stray`.

    With `guard_in_model`, a number past a limit gets the code just past it. Without, it gets the
    limit's code, and counts as stray; and with a `split` above 1, it has a second input
    for that many finer steps.
    """
    return _render(
        "one_hot_scaling.h",
        graph,
        schema,
        prefix,
        code_type=code_type,
        guarded=guard_in_model,
        split=split,
    )


def column_scaling_header(graph: Graph, schema: Schema, prefix: str) -> str:
    """A header whose `<prefix>_encode(features, codes)` gives one code for each column."""
    return _render("column_scaling.h", graph, schema, prefix)


def _render(template: str, graph: Graph, schema: Schema, prefix: str, **context: object) -> str:
    return (
        templates(__name__)
        .get_template(template)
        .render(
            name=prefix,
            NAME=prefix.upper(),
            schema=schema,
            encoding=graph.encoding,
            codes=column_codes(graph),
            one=2 ** input_rounding(graph).fraction,
            **context,
        )
    )
