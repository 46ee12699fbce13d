"""The pass that puts roundings into a float graph, given the formats of its values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur_export.fixed_point.gradients import Values, joined
from demur_export.fixed_point.number_format import NumberFormat
from demur_export.fixed_point.trees import with_grid_leaves, with_grid_thresholds
from demur_runtime.graph import INPUTS, Graph
from demur_runtime.graph import operations as op

ROUNDED_INPUTS = "rounded_inputs"

_SLOPE_FRACTION = 8


def sum_name(layer: str) -> str:
    """The name of a value before it is rounded."""
    return f"{layer}_sum"


def with_roundings(graph: Graph, formats: Mapping[str, NumberFormat], seen: Values) -> Graph:
    """The graph with the named values rounded, and trees to match. Weights stay as they are.

    `seen` holds the float graph's values on some rows. The inputs and a softmax keep their names
    and are read as `rounded_NAME`. Any other value's name passes to its rounding.
    """
    nodes: list[op.Operation] = []
    read_as: dict[str, str] = {}

    def round_beside(name: str) -> None:
        read_as[name] = f"rounded_{name}"
        nodes.append(formats[name].rounding(read_as[name], name))

    if INPUTS in formats:
        round_beside(INPUTS)
    for node in graph.nodes:
        if isinstance(node, op.Trees):
            steps = [formats[each].step if each in formats else 0 for each in node.sources]
            widths = [graph.shapes[each][-1] for each in node.sources]
            node = with_grid_thresholds(node, joined(node, seen), np.repeat(steps, widths))
        node = replace(node, sources=tuple(read_as.get(each, each) for each in node.sources))
        if (target := formats.get(node.name)) is None:
            nodes.append(node)
        elif isinstance(node, op.Trees):
            nodes.append(with_grid_leaves(node, target.fraction))
        elif isinstance(node, op.Softmax):
            nodes.append(node)
            round_beside(node.name)
        else:
            if isinstance(node, op.Anchor):
                slope = op.round_to_grid(np.array(node.slope), _SLOPE_FRACTION)
                node = replace(node, slope=float(slope))
            total = sum_name(node.name)
            nodes += [replace(node, name=total), target.rounding(node.name, total)]
    return replace(graph, nodes=tuple(nodes))
