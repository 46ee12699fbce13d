"""Estimates the logic of a fully parallel design, in milliseconds and with no tool.

The model follows what `logic` builds: each signed digit of a weight is a term of an adder tree,
and trees share common sums. Its constants were fitted to alkaid's adders and Yosys's cells.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from demur_fpga.number_format import (
    NumberFormat,
    Range,
    chip_values,
    fractions_of,
    unsupported,
    value_ranges,
)
from demur_fpga.ports import ROUNDED_INPUTS, input_format
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import INPUTS, LOGITS, Graph
from demur_runtime.graph import operations as op

METHOD = "demur's estimate for a fully parallel design of adders in 6-input LUTs, with no DSPs"

_DEFAULT = NumberFormat(16, 10, signed=True)  # hls4ml's fixed<16,6>
_ADDER_DELAY = 1.4  # nanoseconds
_COMPARISON_DELAY = 1.9
_REGISTER_TIME = 2.2  # flip-flops for a LUT, times the clock period
_GUARD_LUTS, _CLAMP_LUTS = 0.5, 1.5  # for a bit of an input's port, and of its clamped value
_ROUNDING_LUTS = 1.5  # to find that a value overflows

_CHANNEL_BY_CHANNEL = (op.Round, op.Add, op.Concatenate, op.MaxPool, op.GlobalMaxPool, op.GlobalSum)


class Cost(NamedTuple):
    luts: float
    delay: float  # nanoseconds


def resources(fixed: Graph, exact: Graph, clock_period: float) -> dict[str, Any]:
    """The figures of a fixed-point graph, beside those of the float graph's bare classifier."""
    luts, delay = design_cost(fixed, *chip_values(fixed))
    return {
        "method": METHOD,
        "luts": round(luts),
        "classifier_luts": round(design_cost(fixed, LOGITS).luts),
        "default_luts": round(_default_luts(exact)),
        "flip_flops": round(luts * min(_REGISTER_TIME / clock_period, 1)),
        "latency_cycles": math.ceil(delay / clock_period) + 1,
    }


def design_cost(graph: Graph, *outputs: str) -> Cost:
    """Of the range guard, the label and all that the named values need."""
    ranges, needed = value_ranges(graph), _needed_channels(graph, outputs)
    numbers = slice(len(graph.encoding.numeric))
    clamps = (ranges[ROUNDED_INPUTS].bits * needed[ROUNDED_INPUTS])[numbers]
    guard = _GUARD_LUTS * input_format(graph).bits * len(clamps) + _CLAMP_LUTS * clamps.sum()
    luts = guard * math.prod(graph.encoding.spatial_shape)
    luts += _largest(int(np.count_nonzero(ranges[LOGITS].bits)), ranges[LOGITS].format.bits).luts
    ready = {ROUNDED_INPUTS: 2 * _COMPARISON_DELAY}
    for node in graph.nodes_for(*outputs):
        if node.name != ROUNDED_INPUTS:
            read = np.concatenate([ranges[source].bits for source in node.sources])
            positions = math.prod(graph.shapes[node.sources[0]][:-1])
            cost = _cost(node, read, positions, ranges[node.name], needed[node.name])
            luts += cost.luts * math.prod(graph.shapes[node.name][:-1])
            ready[node.name] = cost.delay + max(ready[source] for source in node.sources)
    return Cost(float(luts), max(ready.values()))


def signed_digits(numbers: Integers) -> Integers:
    """The fewest powers of two, added or subtracted, that give each number."""
    size = np.abs(numbers)
    return np.asarray(np.bitwise_count(3 * size ^ size), dtype=np.int64)


def _needed_channels(graph: Graph, outputs: tuple[str, ...]) -> dict[str, Flags]:
    """A hidden unit that only the student reads is no part of the classifier."""
    needed = {name: np.full(shape[-1], name in outputs) for name, shape in graph.shapes.items()}
    for node in reversed(graph.nodes_for(*outputs)):
        wanted, sizes = needed[node.name], [len(needed[source]) for source in node.sources]
        if isinstance(node, op.Layer):
            used = np.count_nonzero(node.weights[..., wanted], axis=-1)
            wanted = used.reshape(-1, sum(sizes)).sum(axis=0) > 0
        elif not isinstance(node, _CHANNEL_BY_CHANNEL):
            wanted = np.full(sum(sizes), wanted.any())
        parts = np.split(np.resize(wanted, sum(sizes)), np.cumsum(sizes)[:-1])
        for source, part in zip(node.sources, parts, strict=True):
            needed[source] |= part
    return needed


def _cost(node: op.Operation, read: Floats, positions: int, result: Range, needed: Flags) -> Cost:
    """For one position of the result. `read` has the width of each channel of the sources."""
    units, widest, bits = int(needed.sum()), float(read.max()), float(result.bits[needed].sum())
    match node:
        case op.Dense() | op.Conv():
            weights = node.weights.reshape(-1, len(needed))[:, needed]
            return _adders(weights, np.resize(read, len(weights)))
        case op.Add():
            return Cost(bits, _ADDER_DELAY)
        case op.GlobalSum():
            adders = positions * (read[needed] + 2).sum() + 2 * bits
            return Cost(adders, _ADDER_DELAY * (math.log2(positions) + 2))
        case op.Round():
            return Cost(bits + _ROUNDING_LUTS * np.count_nonzero(result.bits[needed]), 1.0)
        case op.Lookup():
            return Cost(bits * max(len(node.table) / 128, 1), 2.0)
        case op.Trees():
            splits, leaves = (len(node.left) - len(node.roots)) / 2, node.values.shape[1]
            comparisons = len(np.unique(np.stack([node.feature, node.threshold]), axis=1).T)
            leaf_bits = NumberFormat.holding(node.values).bits
            luts = comparisons * widest / 3 + leaves * (
                splits * leaf_bits / 6 + len(node.roots) * (leaf_bits + 2)
            )
            levels = math.log2(len(node.roots) * leaves / max(units, 1) + 1)
            return Cost(luts, _COMPARISON_DELAY + node.depth / 2 + levels * _ADDER_DELAY)
        case op.Margins() if len(read) == 2:
            return Cost(bits + widest, _COMPARISON_DELAY + 1)
        case op.Margins():
            top = _largest(len(read), widest)
            return Cost(2.5 * top.luts + units * widest + 2 * bits, top.delay + 4)
        case op.Anchor():
            distinct = 1 if len(read) == 4 else 2 * units  # of two classes, both have one score
            return Cost(distinct * 2 * widest, _COMPARISON_DELAY + 2 * _ADDER_DELAY)
        case op.Largest():
            return _largest(len(read), widest)
        case op.MaxPool() | op.GlobalMaxPool():
            count = math.prod(node.size) if isinstance(node, op.MaxPool) else positions
            return _largest(count, bits)
        case op.Reshape() | op.Concatenate():
            return Cost(0, 0)
    raise unsupported(node)


def _largest(count: int, bits: float) -> Cost:
    count = max(count, 1)
    return Cost((count - 1) * 2 * bits, math.ceil(math.log2(count)) * _COMPARISON_DELAY)


def _adders(weights: Floats, input_bits: Floats) -> Cost:
    weights, input_bits = weights[input_bits > 0], input_bits[input_bits > 0]
    if not weights.any():
        return Cost(0, 0)
    digits = signed_digits(np.ldexp(weights, fractions_of(weights)).astype(np.int64))
    delay = _ADDER_DELAY * (math.log2(digits.sum(axis=0).max()) + 0.5)
    # Six one-bit inputs share a table and an adder, whatever their digits.
    is_flag = input_bits == 1
    luts = 3.0 * np.count_nonzero(weights[is_flag])
    digits, input_bits = digits[~is_flag], input_bits[~is_flag]
    if terms := digits.sum():
        each = terms / np.count_nonzero(digits)
        unshared = min(max(1.2 * terms**-0.07 * each**-0.33, 0.4), 1)
        widths = input_bits + 1.2 + 1.15 * each
        adders = unshared * (terms - np.count_nonzero(digits.any(axis=0)))
        luts += adders * float(np.average(widths, weights=digits.sum(axis=1)))
    return Cost(luts, delay)


def _default_luts(graph: Graph) -> float:
    """The classifier's layers, unpruned, with weights and values of 16 bits."""
    luts = 0.0
    for node in graph.nodes_for(graph.answer_values[0]):
        if isinstance(node, op.Layer):
            steps = np.floor(node.weights.astype(np.float64) / _DEFAULT.step)
            has_sign = node.sources == (INPUTS,)  # which a ReLU's result lacks
            each = node.relu * node.bias.size * (_DEFAULT.bits - 1.0)
            for weights in steps.reshape(node.members or 1, -1, steps.shape[-1]):
                each += _adders(weights, np.full(len(weights), _DEFAULT.bits - 1.0 + has_sign)).luts
            luts += each * math.prod(graph.shapes[node.name][:-1])
    return luts
