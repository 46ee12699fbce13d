"""The pass that turns a float graph into a fixed-point graph, given its number formats."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat
from demur_runtime import operations as op
from demur_runtime.graph import INPUTS, Graph

ROUNDED_INPUTS = "rounded_inputs"

_SLOPE_FRACTION = 8


@dataclass(frozen=True)
class Precision:
    """Where a graph drops bits. The keys are names of the float graph's values."""

    values: Mapping[str, NumberFormat]  # for the inputs, and each `Dense` and `Anchor`
    weights: Mapping[str, tuple[int, ...]]  # for each `Dense`, the fraction bits by source


def round_graph(graph: Graph, precision: Precision) -> Graph:
    """The fixed-point graph. A rounded value keeps its name, and its exact sum gains `_sum`."""

    def rounding(name: str, source: str, target: NumberFormat) -> op.Round:
        return op.Round(name, (source,), target.fraction, target.low, target.high)

    nodes: list[op.Operation] = [rounding(ROUNDED_INPUTS, INPUTS, precision.values[INPUTS])]
    for node in graph.nodes:
        sources = tuple(ROUNDED_INPUTS if each == INPUTS else each for each in node.sources)
        exact = replace(_with_rounded_constants(graph, node, precision), sources=sources)
        if target := precision.values.get(node.name):
            total = f"{node.name}_sum"
            nodes += [replace(exact, name=total), rounding(node.name, total, target)]
        else:
            nodes.append(exact)
    return replace(graph, nodes=tuple(nodes))


def _with_rounded_constants(graph: Graph, node: op.Operation, precision: Precision) -> op.Operation:
    match node:
        case op.Dense():
            parts = zip(graph.weights_by_source(node), precision.weights[node.name], strict=True)
            weights = np.concatenate([op.round_to_grid(*part) for part in parts], axis=-2)
            # Two more bits keep the bias's error below that of rounding the sum.
            bias = op.round_to_grid(node.bias, precision.values[node.name].fraction + 2)
            return replace(node, weights=weights, bias=bias)
        case op.Anchor():
            slope = op.round_to_grid(np.array(node.slope), _SLOPE_FRACTION)
            return replace(node, slope=float(slope))
    return node
