"""The C that turns a row in the user's units into a design's ports `encoded` and `stray`."""

from typing import NamedTuple

import numpy as np

from demur_export.input_scaling import column_ports
from demur_fpga.ports import guard_range, input_format
from demur_runtime.graph import Graph


class ColumnCodes(NamedTuple):
    """A number's code is its input in steps of that column. A category's is its index."""

    low: int  # the range guard's limits
    high: int
    fraction: int  # a step is `2 ** -fraction`
    port_steps: int  # how many steps of the port that is
    port: int  # the column's input, or its first category's
    flag_port: int  # the input that marks a missing value, or -1 if training saw none


def column_codes(graph: Graph) -> list[ColumnCodes]:
    low, high, fractions = guard_range(graph)
    finest, columns = input_format(graph).fraction, []
    for port, flag_port, count in column_ports(graph.encoding):
        fraction = int(fractions[port])
        first, last = (0, count - 1) if count else np.ldexp([low[port], high[port]], fraction)
        steps = 2 ** (finest - fraction)
        columns.append(ColumnCodes(int(first), int(last), fraction, steps, port, flag_port))
    return columns
