"""Binary fixed-point formats, and the format of each value of a fixed-point graph."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from demur_export.job import UnsuitedError
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, LOGITS, SCORES, Graph
from demur_runtime.graph import operations as op

# Float64 holds such a number exactly, even with half a step added to round it.
_EXACT_BITS = 52
_NO_FRACTION = -64  # of the number 0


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
        fraction = int(fractions_of(constants).max(initial=0))
        return cls.spanning(constants.min(), constants.max(), fraction)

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


class Range(NamedTuple):
    """For each channel of a value, what it can be: multiples of `2 ** -fraction` within limits."""

    low: Floats
    high: Floats
    fraction: Integers

    @property
    def bits(self) -> Floats:
        """0 for a constant."""
        return np.asarray(np.ceil(np.log2(np.ldexp(self.high - self.low, self.fraction) + 1)))

    @property
    def format(self) -> NumberFormat:
        """One that holds all channels."""
        fraction = max(int(self.fraction.max()), 0)
        return NumberFormat.spanning(self.low.min(), self.high.max(), fraction)

    def merged(self, channels: int) -> "Range":
        """The widest range in each of so many channels."""
        low, high, fraction = self.low.min(), self.high.max(), self.fraction.max()
        return Range(*(np.full(channels, each) for each in (low, high, fraction)))


def fractions_of(constants: Floats) -> Integers:
    """The bits below the binary point that each number needs. An even number needs under 0."""
    mantissa, exponent = np.frexp(np.asarray(constants, np.float64))
    digits = np.ldexp(mantissa, 53).astype(np.int64)
    lowest = np.frexp(digits & -digits)[1]
    return np.where(digits == 0, _NO_FRACTION, 54 - exponent - lowest)


def chip_values(graph: Graph) -> tuple[str, ...]:
    """The values behind a design's output ports."""
    return (LOGITS, SCORES, *graph.scoring_values)


def value_ranges(graph: Graph) -> dict[str, Range]:
    """Of each value that the chip computes, on any row."""
    ranges = {INPUTS: input_range(graph)}
    for node in graph.nodes_for(*chip_values(graph)):
        ranges[node.name] = _result_range(graph, node, [ranges[each] for each in node.sources])
    del ranges[INPUTS]
    return ranges


def value_formats(graph: Graph) -> dict[str, NumberFormat]:
    formats = {name: each.format for name, each in value_ranges(graph).items()}
    for name, each in formats.items():
        if each.bits > _EXACT_BITS:
            raise UnsuitedError(
                f'"{name}" needs {each.bits} bits in fixed point, and the limit is '
                f"{_EXACT_BITS}; rescale extreme columns, or export to a float format"
            )
    return formats


def input_range(graph: Graph) -> Range:
    """The range guard's limits on the inputs, before rounding. Flags and categories are 0 or 1."""
    encoding = graph.encoding
    limits = (np.stack([encoding.low, encoding.high]) - encoding.center) * encoding.gain
    is_number = np.arange(encoding.width) < len(encoding.numeric)
    low, high = np.where(is_number, limits[:, encoding.input_columns], [[0.0], [1.0]])
    return Range(low, high, np.where(is_number, _EXACT_BITS, 0))


def _result_range(graph: Graph, node: op.Operation, sources: list[Range]) -> Range:
    """That of a sum also holds each partial sum, in whichever order its terms are added."""
    read, channels = (
        Range(*map(np.concatenate, zip(*sources, strict=True))),
        graph.shapes[node.name][-1],
    )
    match node:
        case op.Round():
            fraction = np.minimum(read.fraction, node.fraction)
            low, high = node.apply(read.low), node.apply(read.high)
            return Range(low, high, np.max([fraction, fractions_of(low), fractions_of(high)], 0))
        case op.Dense() | op.Conv():
            return _sum_range(read, node.weights, node.bias)
        case op.Add():
            return _sum_range(read, np.tile(np.eye(channels), (2, 1)), np.zeros(channels))
        case op.GlobalSum():
            count = math.prod(graph.shapes[node.sources[0]][:-1])
            weights = np.broadcast_to(np.eye(channels) * node.factor, (count, channels, channels))
            return _sum_range(read, weights, np.zeros(channels))
        case op.Anchor():
            both = Range(*map(np.concatenate, zip(*(x.merged(1) for x in sources), strict=True)))
            return _sum_range(both, np.array([[1.0], [node.slope]]), np.zeros(1)).merged(channels)
        case op.Margins():
            widest = max(op.MARGIN_FLOOR, read.low.min() - read.high.max())
            return Range(np.array(widest), np.array(0.0), read.fraction.clip(0)).merged(channels)
        case op.Lookup():
            return Range(node.table, node.table, fractions_of(node.table)).merged(channels)
        case op.Trees():
            return _trees_range(node)
        case op.Concatenate() | op.MaxPool() | op.GlobalMaxPool():
            return read
        case op.Reshape() if channels % len(read.low) == 0:
            return Range._make(np.resize(each, channels) for each in read)
        case op.Reshape() | op.Largest():
            return read.merged(channels)
    raise unsupported(node)


def _sum_range(read: Range, weights: Floats, bias: Floats) -> Range:
    """The weights' last axes are inputs × outputs."""
    ends = np.stack([weights * read.low[:, None], weights * read.high[:, None]])
    low, high = (
        part.reshape(-1, len(bias)).sum(axis=0)
        for part in (ends.min(axis=0).clip(max=0), ends.max(axis=0).clip(min=0))
    )
    products = (fractions_of(weights) + read.fraction[:, None]).reshape(-1, len(bias))
    fraction = np.maximum(products.max(axis=0), fractions_of(bias))
    return Range(low + bias.clip(max=0), high + bias.clip(min=0), fraction)


def _trees_range(node: op.Trees) -> Range:
    low, high = np.minimum(node.bias, 0), np.maximum(node.bias, 0)
    for nodes, first in zip(tree_nodes(node), node.first_output, strict=True):
        values = node.values[nodes]
        low[first : first + values.shape[1]] += values.min(axis=0, initial=0)
        high[first : first + values.shape[1]] += values.max(axis=0, initial=0)
    return Range(low, high, fractions_of(np.append(node.values, node.bias))).merged(len(low))


def tree_nodes(trees: op.Trees) -> list[Integers]:
    """The nodes of each tree, in rising order, so that parents come before their children."""
    owner = np.full(len(trees.left), -1)
    owner[trees.roots] = np.arange(len(trees.roots))
    level = trees.roots
    while len(parents := level[trees.left[level] != level]):
        level = np.concatenate([trees.left[parents], trees.left[parents] + 1])
        owner[level] = np.tile(owner[parents], 2)
    order = np.argsort(owner, kind="stable")
    return [*np.split(order, np.searchsorted(owner[order], np.arange(len(trees.roots))))[1:]]


def unsupported(node: op.Operation, kind: str = "") -> UnsuitedError:
    what = f"{'quantised ' if node.quantization else ''}{type(node).__name__} {kind}".strip()
    return UnsuitedError(
        f'"{node.name}" is a {what}, an operation that this FPGA format lacks; '
        "export this model to another format"
    )
