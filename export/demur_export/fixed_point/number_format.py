"""Binary fixed-point formats, and the format of each value of a fixed-point graph."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from demur_export.fixed_point.trees import tree_nodes
from demur_export.job import UnsuitedError
from demur_runtime.arrays import Floats
from demur_runtime.graph import DOUBT, LOGITS, SCORES, Graph
from demur_runtime.graph import operations as op

# Float64 holds such a number exactly, even with half a step added to round it.
_EXACT_BITS = 52


@dataclass(frozen=True)
class NumberFormat:
    """An integer of `bits` bits, in two's complement if signed, times `2 ** -fraction`."""

    bits: int
    fraction: int
    signed: bool

    @classmethod
    def spanning(cls, low: float, high: float, fraction: int) -> Self:
        """The narrowest format with this fraction that reaches both limits."""
        lowest = math.floor(math.ldexp(low, fraction))
        highest = max(math.ceil(math.ldexp(high, fraction)), 1)
        if lowest >= 0:
            return cls(highest.bit_length(), fraction, signed=False)
        return cls(max(highest, -lowest - 1).bit_length() + 1, fraction, signed=True)

    @classmethod
    def holding(cls, constants: Floats) -> Self:
        """The narrowest format that holds each of these numbers exactly."""
        finest = max(float(each).as_integer_ratio()[1] for each in np.unique(constants))
        return cls.spanning(constants.min(), constants.max(), finest.bit_length() - 1)

    @classmethod
    def covering(cls, *formats: "NumberFormat") -> Self:
        """The narrowest format that holds every number of the given ones."""
        return cls.spanning(
            min(each.low for each in formats),
            max(each.high for each in formats),
            max(each.fraction for each in formats),
        )

    @property
    def step(self) -> float:
        return math.ldexp(1, -self.fraction)

    @property
    def low(self) -> float:
        return -math.ldexp(self.step, self.bits - 1) if self.signed else 0.0

    @property
    def high(self) -> float:
        return self.low + math.ldexp(self.step, self.bits) - self.step

    def rounding(self, name: str, source: str) -> op.Round:
        """The operation that brings a value into this format."""
        return op.Round(name, (source,), self.fraction, self.low, self.high)

    def __str__(self) -> str:
        """The width and the integer bits, as hls4ml writes them."""
        return f"{'' if self.signed else 'u'}fixed<{self.bits},{self.bits - self.fraction}>"


def value_formats(graph: Graph) -> dict[str, NumberFormat]:
    """For each value up to the logits, scores and doubt, a format that holds it on any row."""
    formats: dict[str, NumberFormat] = {}
    for node in graph.nodes_for(LOGITS, SCORES, DOUBT):
        formats[node.name] = _result_format(graph, node, formats)
        if formats[node.name].bits > _EXACT_BITS:
            raise UnsuitedError(
                f'"{node.name}" needs {formats[node.name].bits} bits in fixed point, and the '
                f"limit is {_EXACT_BITS}; rescale extreme columns, or export to a float format"
            )
    return formats


def _result_format(
    graph: Graph, node: op.Operation, formats: dict[str, NumberFormat]
) -> NumberFormat:
    if isinstance(node, op.Round):
        return NumberFormat.spanning(node.low, node.high, node.fraction)
    sources = [formats[source] for source in node.sources]
    match node:
        case op.Dense():
            terms = zip(sources, graph.weights_by_source(node), strict=True)
            return _sum_format(list(terms), node.bias)
        case op.Margins():
            widest = max(op.MARGIN_FLOOR, sources[0].low - sources[0].high)
            return NumberFormat.spanning(widest, 0, sources[0].fraction)
        case op.Lookup():
            return NumberFormat.holding(node.table)
        case op.Trees():
            return _trees_format(node)
        case op.Anchor():
            factors = [np.array([[1.0]]), np.array([[node.slope]])]
            return _sum_format(list(zip(sources, factors, strict=True)), np.zeros(1))
        case op.Largest():
            return sources[0]
    raise unsupported(node)


def _sum_format(terms: list[tuple[NumberFormat, Floats]], bias: Floats) -> NumberFormat:
    """Holds every product and every partial sum, in whichever order they are added."""
    low, high = np.minimum(bias, 0), np.maximum(bias, 0)
    fraction = NumberFormat.holding(bias).fraction
    for source, weights in terms:
        ends = np.stack([weights * source.low, weights * source.high])
        low = low + ends.min(axis=0).sum(axis=-2)
        high = high + ends.max(axis=0).sum(axis=-2)
        fraction = max(fraction, source.fraction + NumberFormat.holding(weights).fraction)
    return NumberFormat.spanning(low.min(), high.max(), fraction)


def _trees_format(node: op.Trees) -> NumberFormat:
    """Holds every leaf and every partial sum."""
    leaves = NumberFormat.holding(np.append(node.values, node.bias))
    low, high = np.minimum(node.bias, 0), np.maximum(node.bias, 0)
    for nodes, first in zip(tree_nodes(node), node.first_output, strict=True):
        values = node.values[nodes]
        low[first : first + values.shape[1]] += values.min(axis=0, initial=0)
        high[first : first + values.shape[1]] += values.max(axis=0, initial=0)
    return NumberFormat.spanning(low.min(), high.max(), leaves.fraction)


def unsupported(node: op.Operation) -> UnsuitedError:
    return UnsuitedError(
        f'"{node.name}" is a {type(node).__name__} operation, which has no fixed-point form; '
        "export this model to a float format"
    )
