"""Lowers a fixed-point graph to alkaid's adders, multiplexers and tables."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from alkaid.trace import FVariable, FVArray, HWConfig, trace

from demur_export.fixed_point.number_format import NumberFormat, unsupported
from demur_export.fixed_point.ports import (
    grid_label_offsets,
    grid_threshold,
    input_format,
    input_limits,
)
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_export.fixed_point.trees import tree_nodes
from demur_runtime.arrays import Floats
from demur_runtime.graph import DOUBT, LOGITS, SCORES, Graph
from demur_runtime.graph import operations as op

Signal = Any  # alkaid's FVariable: a number whose range and step are known
Item = TypeVar("Item")

_HARDWARE = HWConfig(1, 1, -1)
# No sum may be more than two adders deeper than it must be. Trying every split gains little.
_SOLVER = {"hard_dc": 2, "search_all_decompose_dc": False}


def traced_logic(graph: Graph) -> Any:
    """alkaid's `CombLogic` from `encoded` and `stray` to label, logits, scores and abstain."""
    port, numeric = input_format(graph), len(graph.encoding.numeric)
    ports = [FVariable(port.low, port.high, port.step, hwconf=_HARDWARE) for _ in range(numeric)]
    flags = graph.encoding.width - numeric
    ports += [FVariable(0.0, 1.0, 1.0, hwconf=_HARDWARE) for _ in range(flags + 1)]
    alarms, inputs = [ports[-1]], []
    for value, low, high in zip(ports[:-1], *input_limits(graph).tolist(), strict=True):
        alarms += [(value - low).is_negative(), (high - value).is_negative()]
        inputs.append(value.max_of(low).min_of(high))

    values = {ROUNDED_INPUTS: inputs}
    for node in graph.nodes_for(LOGITS, SCORES, DOUBT):
        if node.name != ROUNDED_INPUTS:
            sources = [values[source] for source in node.sources]
            values[node.name] = [_signal(each) for each in _lowered(node, sources)]

    offsets = grid_label_offsets(graph).tolist()
    merits = [logit + offset for logit, offset in zip(values[LOGITS], offsets, strict=True)]
    label = _balanced(_first_larger, [(each, _signal(i)) for i, each in enumerate(merits)])[1]
    alarms.append((grid_threshold(graph) - values[DOUBT][0]).is_negative())
    abstain = _balanced(lambda one, other: one | other, alarms)
    return trace(ports, [label, *values[LOGITS], *values[SCORES], abstain], keep_dead_inputs=True)


def _lowered(node: op.Operation, sources: list[list[Signal]]) -> list[Signal]:
    joined = [signal for source in sources for signal in source]
    match node:
        case op.Dense():
            sums = _weighted_sums(joined, node.weights, node.bias)
            return [each.max_of(0.0) for each in sums] if node.relu else sums
        case op.Round():
            target = NumberFormat.spanning(node.low, node.high, node.fraction)
            return [_rounded(each, target) for each in joined]
        case op.Lookup():
            return [_looked_up(each, node) for each in joined]
        case op.Trees():
            return _tree_sums(node, joined)
        case op.Margins():
            if len(joined) == 2:  # one subtraction serves all three
                lead = joined[0] - joined[1]
                gaps = [lead.min_of(0.0), (-lead).min_of(0.0), lead.min_of(-lead)]
            else:
                top, second = _balanced(_top_two, [(each, None) for each in joined])
                gaps = [(each - top).min_of(0.0) for each in (*joined, second)]
            return [gap.max_of(op.MARGIN_FLOOR) for gap in gaps]
        case op.Anchor():
            offsets, (*gaps, runner_up) = sources
            return [
                offsets[index % len(offsets)] + gap.min_of(runner_up) * node.slope
                for index, gap in enumerate(gaps)
            ]
        case op.Largest():
            return [_balanced(lambda one, other: one.max_of(other), joined)]
    raise unsupported(node)


def _weighted_sums(signals: list[Signal], weights: Floats, bias: Floats) -> list[Signal]:
    fixed = np.array([each.low == each.high for each in signals])
    bias = bias + np.where(fixed, [each.low for each in signals], 0) @ weights
    used = np.flatnonzero(weights.any(axis=1) & ~fixed)
    sums = [_signal(0)] * len(bias)
    if len(used):
        sums = list(FVArray([signals[index] for index in used], _SOLVER) @ weights[used])
    return [total + constant for total, constant in zip(sums, bias.tolist(), strict=True)]


def _rounded(value: Signal, target: NumberFormat) -> Signal:
    if value.low == value.high:
        return float(target.rounding("constant", "constant").apply(np.array(value.low)))
    if value.step < target.step:
        value = value + target.step / 2
        signed, whole, _ = value.kif
        value = value.quantize(signed, max(whole, 1 - target.fraction), target.fraction)
    if target.signed:
        return value.max_of(target.low).min_of(target.high)
    value = value.max_of(0.0)
    if value.high <= target.high or value.low > target.high:
        return value.min_of(target.high)
    # Testing the bits above the format takes less logic than a comparison.
    whole = target.bits - target.fraction
    overflows = value.quantize(0, value.kif[1], -whole).unary_bit_op("any")
    return overflows.msb_mux(target.high, value.quantize(0, whole, target.fraction))


def _looked_up(address: Signal, node: op.Lookup) -> Signal:
    count = round((address.high - address.low) / address.step) + 1
    entries = node.apply(address.low + address.step * np.arange(count))
    return address.lookup(entries) if count > 1 else entries[0]


def _tree_sums(trees: op.Trees, inputs: list[Signal]) -> list[Signal]:
    terms = [[_signal(bias)] for bias in trees.bias]
    for nodes, first in zip(tree_nodes(trees), trees.first_output, strict=True):
        reached: dict[int, list[Signal]] = {}
        for node in nodes[::-1]:
            if (left := trees.left[node]) == node:
                reached[node] = [_signal(value) for value in trees.values[node]]
                continue
            below = (inputs[trees.feature[node]] - float(trees.threshold[node])).is_negative()
            pairs = zip(reached[left], reached[left + 1], strict=True)
            reached[node] = [_chosen(below, *pair) for pair in pairs]
        for output, value in enumerate(reached[nodes[0]], start=first):
            terms[output].append(value)
    return [_balanced(lambda one, other: one + other, each) for each in terms]


def _first_larger(
    one: tuple[Signal, Signal], other: tuple[Signal, Signal]
) -> tuple[Signal, Signal]:
    """Of two values with their indexes."""
    other_wins = (one[0] - other[0]).is_negative()
    return one[0].max_of(other[0]), _chosen(other_wins, other[1], one[1])


def _top_two(one: tuple[Signal, Signal], other: tuple[Signal, Signal]) -> tuple[Signal, Signal]:
    """Of two rankings, each a first and a second or None."""
    seconds = [each for each in (one[1], other[1]) if each is not None]
    seconds.append(one[0].min_of(other[0]))
    return one[0].max_of(other[0]), _balanced(lambda a, b: a.max_of(b), seconds[::-1])


def _chosen(bit: Signal, if_set: Signal, if_clear: Signal) -> Signal:
    if bit.low == bit.high or if_set.low == if_set.high == if_clear.low == if_clear.high:
        return if_set if bit.low else if_clear
    return bit.msb_mux(if_set, if_clear)


def _balanced(combine: Callable[[Item, Item], Item], items: Sequence[Item]) -> Item:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return combine(_balanced(combine, items[:half]), _balanced(combine, items[half:]))


def _signal(value: Any) -> Signal:
    return value if isinstance(value, FVariable) else FVariable.from_const(float(value), _HARDWARE)
