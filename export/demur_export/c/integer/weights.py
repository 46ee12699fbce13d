"""Arranges a layer's weights in the order and the form in which its kernel reads them.

A table is made of 32-bit words. Each word holds the weights of two inputs, which the Cortex-M4's
`SMLAD` multiplies at once, and outputs go through a kernel in tiles of two. There are three forms:

- `wide`: each weight has 16 bits, and is shifted left beforehand for its rescaling.
- `packed`: a halfword is `256 * first + second` for the two outputs of a tile. The kernel sums the
  products with the halfwords and with their low bytes; the difference is 256 times the first sum.
- `long`: the same, but the first of those sums has 64 bits, as 16-bit inputs need.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from demur_export.c.integer.rescaling import Rescaling, Sums
from demur_runtime.arrays import Integers
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.quantization import Multiplier


class Matrix(NamedTuple):
    """A layer as `codes @ weights + start`. The outputs of all members lie side by side."""

    weights: Integers  # inputs × outputs
    bias: Integers  # goes with `code - zero point`
    start: Integers  # goes with the codes themselves
    least: Integers  # of each output's codes, for any input
    most: Integers
    sums: Sums

    @classmethod
    def of(cls, graph: Graph, node: op.Layer) -> Self:
        operands = graph.operands(node)
        weights, bias, multiplier = node.integers(operands)
        by_member = weights.reshape(max(node.members, 1), -1, bias.shape[-1])
        weights, bias = np.concatenate(by_member, axis=1), bias.ravel()
        ranges = [(q.zero_point, q.lowest, q.highest) for q, _ in operands]
        counts = [shape[-1] for _, shape in operands] if len(operands) > 1 else len(weights)
        zero, lowest, highest = np.repeat(ranges, counts, axis=0).T[..., None]
        ends = weights * (lowest - zero), weights * (highest - zero)
        least, most = (bias + end(*ends).sum(axis=0) for end in (np.minimum, np.maximum))
        significand, shift = (each.ravel() for each in multiplier)
        result, factors = node.result, Multiplier(significand, shift)
        times = factors.times if result.bits == 8 else factors.times_wide
        low, high = result.saturate(times(np.array([least, most])) + result.zero_point, node.relu)
        # A constant output often has a tiny multiplier, which would hold back the whole layer.
        # It gets no weights, and a power of two near the others' multipliers.
        fixed = low == high
        usual = int(np.clip(np.median(shift[~fixed]), -9, -2)) if not fixed.all() else -2
        weights = weights * ~fixed
        bias = np.where(fixed, (low - result.zero_point) << 1 - usual, bias)
        reach = np.where(fixed, np.abs(bias), np.maximum(-least, most))
        factors = Multiplier(np.where(fixed, 2**30, significand), np.where(fixed, usual, shift))
        start = bias - (weights * zero).sum(axis=0)
        return cls(weights, bias, start, low, high, Sums(factors, reach, result, node.relu))

    def wide(self) -> Rescaling | None:
        return next(self.sums.rescalings_in_weights(np.abs(self.weights).max(axis=0)), None)

    def form(self, may_be_wide: bool) -> tuple[str, Rescaling] | None:
        """The quickest form that holds the layer, if any does."""
        if may_be_wide and (rescaling := self.wide()):
            return "wide", rescaling
        if self.weights.min() == -128:
            return None
        if self.sums.result.bits == 8 and (rescaling := self.sums.rescaling(8)):
            return "packed", rescaling
        return ("long", rescaling) if (rescaling := self.sums.rescaling()) else None

    def reordered(self, order: Integers) -> Self:
        """With the inputs in this order, where -1 stands for padding."""
        return self._replace(weights=self.weights[order] * (order >= 0)[:, None])

    def tiles(self, form: str, rescaling: Rescaling, outputs: Integers) -> list[Integers]:
        """For tiles × 2 outputs: the words that start the sums, the weights, and the records."""
        start, weights = self.start[outputs], self.weights.T[outputs]
        records = rescaling.records()[outputs].reshape(len(outputs), -1)
        if form == "wide":
            left = rescaling.left[outputs]
            words = paired(weights << left[..., None]).swapaxes(1, 2).reshape(len(outputs), -1)
            return [start << left, words, records]
        both = 256 * start[:, 0] + start[:, 1]
        starts = [both, both >> 32, start[:, 1]] if form == "long" else [both, start[:, 1]]
        return [np.column_stack(starts), paired(256 * weights[:, 0] + weights[:, 1]), records]


def paired(halfwords: Integers) -> Integers:
    """Neighbours along the last axis as one word, with the first in the low half."""
    return (halfwords[..., 0::2] & 0xFFFF) + (halfwords[..., 1::2] << 16)


def widened_order(count: int, in_fours: int) -> Integers:
    """The order in which `widen` writes codes. The first `in_fours` go as 0, 2, 1, 3."""
    order = np.arange(count + count % 2)
    order[:in_fours] = order[:in_fours].reshape(-1, 2, 2).swapaxes(1, 2).ravel()
    return np.where(order < count, order, -1)


def ending(sums: Sums, rescaling: Rescaling) -> dict[str, Any]:
    """What a kernel's template needs to turn sums into codes."""
    return {
        "bits": sums.result.bits,
        "lowest": sums.lowest,
        "shift": rescaling.shared_shift,
        "offset": rescaling.shared_offset,
        "nudge": rescaling.nudge,
    }
