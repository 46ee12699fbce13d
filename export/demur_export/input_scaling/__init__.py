"""The C that turns a row in the user's units into the integer inputs of a quantised graph.

The FPGA formats, `c-int` and the integer TFLite files all ship it.
"""

from typing import NamedTuple

import numpy as np

from demur_export.templating import templates
from demur_runtime.arrays import Floats, Integers
from demur_runtime.c.statements import ranks
from demur_runtime.graph import Graph
from demur_runtime.graph.decisions import INPUT_CODES, input_quantizer
from demur_runtime.graph.operations import Round
from demur_runtime.schema import Schema


class ColumnCodes(NamedTuple):
    """A column's integers. A number's code is its scaled value, and a category's is its index."""

    low: int  # the range guard's limits
    high: int
    usual: int  # stands in for a missing number
    port: int  # the column's input, or its first category's
    flag_port: int  # the input that marks a missing value, or -1 if training saw none
    categories: int  # 0 for a numeric column


def input_rounding(graph: Graph) -> Round:
    (node,) = (n for n in graph.nodes if isinstance(n, Round) and n.name == "rounded_inputs")
    return node


def input_one(graph: Graph) -> float:
    """The code of an input of 1, without the zero point. It is an `int` if it is whole."""
    is_affine = INPUT_CODES in graph.shapes
    one = input_quantizer(graph).one if is_affine else 2.0 ** input_rounding(graph).fraction
    return int(one) if one.is_integer() else one


def column_codes(graph: Graph) -> list[ColumnCodes]:
    encoding = graph.encoding
    codes = _number_codes(graph, _landmarks(graph))
    flags = {int(column): len(encoding.numeric) + i for i, column in enumerate(encoding.flagged)}
    columns = []
    for index, count in enumerate(encoding.categories.tolist()):
        inputs = np.flatnonzero(encoding.input_columns == index)
        port = int(inputs[-count])
        low, high, usual = (0, count - 1, -1) if count else codes[:, port].tolist()
        columns.append(ColumnCodes(low, high, usual, port, flags.get(index, -1), count))
    return columns


def scaling_header(graph: Graph, schema: Schema, prefix: str) -> str:
    """A header whose `<prefix>_encode(features, codes)` fills all inputs, and returns `stray`."""
    ports = {"code_type": "int32_t", "guarded": True, "split": 1, "zero_point": 0}
    set_code = int(input_one(graph))
    if INPUT_CODES in graph.shapes:
        node = input_quantizer(graph)
        set_code = int(node.result.codes(1))
        ports = {"code_type": f"int{node.result.bits}_t", "guarded": False, "split": node.split}
        ports["zero_point"] = node.result.zero_point
    return _render("one_hot_scaling.h", graph, schema, prefix, set_code=set_code, **ports)


def column_scaling_header(graph: Graph, schema: Schema, prefix: str, ending: str) -> str:
    """A header whose `<prefix>_encode(features, codes)` gives one code for each feature."""
    return _render("column_scaling.h", graph, schema, prefix, guarded=False, ending=ending)


def _landmarks(graph: Graph) -> Floats:
    """The numeric inputs at the guard's lower and upper limits, and at the centre."""
    encoding = graph.encoding
    values = np.stack([encoding.low, encoding.high, encoding.center])
    values = values.clip(encoding.low, encoding.high)
    return np.asarray(((values - encoding.center) * encoding.gain)[:, encoding.numeric])


def _number_codes(graph: Graph, inputs: Floats) -> Integers:
    if INPUT_CODES in graph.shapes:
        return input_quantizer(graph).steps(inputs)
    return np.asarray(input_rounding(graph).apply(inputs) * input_one(graph), np.int64)


def _render(template: str, graph: Graph, schema: Schema, prefix: str, **context: object) -> str:
    one, landmarks = input_one(graph), _landmarks(graph)
    saturates = (np.abs(_number_codes(graph, landmarks) - landmarks * one) > 0.5).any()
    context |= {"name": prefix, "NAME": prefix.upper(), "schema": schema, "ranks": ranks}
    context |= {"encoding": graph.encoding, "codes": column_codes(graph), "one": one}
    if (encoding := graph.encoding).reach:
        ends = np.array(encoding.bounds)
        codes = _number_codes(graph, (ends - encoding.center) * encoding.gain)
        context["bounds"] = np.concatenate([ranks(ends), codes]).T
    return templates(__name__).get_template(template).render(context, saturates=saturates)
