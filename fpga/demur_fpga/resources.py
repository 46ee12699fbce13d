"""Estimates the logic of a fully parallel design, in milliseconds and with no tool.

The model follows what `logic` builds: each signed digit of a weight is a term of an adder tree,
and trees share common sums. Its constants were fitted to alkaid's adders and Yosys's cells.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat, value_formats
from demur_export.fixed_point.ports import input_limits
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_export.fixed_point.signed_digits import signed_digits
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import DOUBT, INPUTS, LOGITS, PROBABILITY, SCORES, Graph
from demur_runtime.graph import operations as op

METHOD = "demur's estimate for a fully parallel design of adders in 6-input LUTs, with no DSPs"

_DEFAULT = NumberFormat(16, 10, signed=True)  # hls4ml's fixed<16,6>
_ADDER_DELAY = 1.4  # nanoseconds
_COMPARISON_DELAY = 1.9
_REGISTER_TIME = 2.2  # flip-flops for a LUT, times the clock period


class Cost(NamedTuple):
    luts: float
    delay: float  # nanoseconds


def resources(fixed: Graph, exact: Graph, clock_period: float) -> dict[str, Any]:
    """The figures of a fixed-point graph, beside those of the float graph's bare classifier."""
    luts, delay = design_cost(fixed, LOGITS, SCORES, DOUBT)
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
    formats, needed = value_formats(graph), _needed_units(graph, outputs)
    bits = {name: np.full(graph.shapes[name], float(each.bits)) for name, each in formats.items()}
    spans = np.ptp(input_limits(graph), axis=0) / formats[ROUNDED_INPUTS].step
    is_number = np.arange(len(spans)) < len(graph.encoding.numeric)
    bits[ROUNDED_INPUTS] = np.where(is_number, np.ceil(np.log2(spans + 2)), 1)
    luts = 2.0 * is_number.sum() * formats[ROUNDED_INPUTS].bits
    luts += _largest(graph.classes, formats[LOGITS].bits).luts
    ready = {ROUNDED_INPUTS: 2 * _COMPARISON_DELAY}
    for node in graph.nodes_for(*outputs):
        if node.name != ROUNDED_INPUTS:
            read = np.concatenate([bits[source] for source in node.sources])
            cost = _cost(node, read, formats[node.name].bits, needed[node.name])
            luts += cost.luts
            ready[node.name] = cost.delay + max(ready[source] for source in node.sources)
    return Cost(luts, max(ready.values()))


def _needed_units(graph: Graph, outputs: tuple[str, ...]) -> dict[str, Flags]:
    """A hidden unit that only the student reads is no part of the classifier."""
    needed = {name: np.full(shape, name in outputs) for name, shape in graph.shapes.items()}
    for node in reversed(graph.nodes_for(*outputs)):
        wanted = needed[node.name]
        if isinstance(node, op.Dense):
            for source, weights in zip(node.sources, graph.weights_by_source(node), strict=True):
                needed[source] |= weights[:, wanted].any(axis=1)
        else:
            for source in node.sources:
                needed[source] |= wanted if isinstance(node, op.Round) else wanted.any()
    return needed


def _cost(node: op.Operation, read: Floats, bits: int, needed: Flags) -> Cost:
    """`read` has the width of each input, and `bits` is that of the result."""
    units, widest = int(needed.sum()), float(read.max())
    match node:
        case op.Dense():
            return _adders(node.weights[:, needed], read)
        case op.Round():
            return Cost(units * (bits + 2), 1.0)
        case op.Lookup():
            return Cost(units * bits * max(len(node.table) / 128, 1), 2.0)
        case op.Trees():
            splits, leaves = (len(node.left) - len(node.roots)) / 2, node.values.shape[1]
            comparisons = len(np.unique(np.stack([node.feature, node.threshold]), axis=1).T)
            leaf_bits = NumberFormat.holding(node.values).bits
            luts = comparisons * widest / 3 + leaves * (
                splits * leaf_bits / 6 + len(node.roots) * (leaf_bits + 2)
            )
            levels = math.log2(len(node.roots) * leaves / units + 1)
            return Cost(luts, _COMPARISON_DELAY + node.depth / 2 + levels * _ADDER_DELAY)
        case op.Margins():
            top = _largest(len(read), widest)
            return Cost(2.5 * top.luts + units * (widest + 2 * bits), top.delay + 4)
        case op.Anchor():
            return Cost(units * 4 * widest, _COMPARISON_DELAY + 2 * _ADDER_DELAY)
    return _largest(len(read), widest)


def _largest(count: int, bits: float) -> Cost:
    return Cost((count - 1) * 2 * bits, math.ceil(math.log2(count)) * _COMPARISON_DELAY)


def _adders(weights: Floats, input_bits: Floats) -> Cost:
    if not weights.any():
        return Cost(0, 0)
    digits = signed_digits((weights / NumberFormat.holding(weights).step).astype(np.int64))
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
    """The classifier's dense layers, unpruned, with weights and values of 16 bits."""
    luts = 0.0
    for node in graph.nodes_for(PROBABILITY):
        if isinstance(node, op.Dense):
            steps = np.floor(node.weights.astype(np.float64) / _DEFAULT.step)
            has_sign = node.sources == (INPUTS,)  # which a ReLU's result lacks
            bits = np.full(steps.shape[-2], _DEFAULT.bits - 1.0 + has_sign)
            for weights in steps.reshape(-1, *steps.shape[-2:]):
                luts += _adders(weights, bits).luts
            luts += node.relu * node.bias.size * (_DEFAULT.bits - 1)
    return luts
