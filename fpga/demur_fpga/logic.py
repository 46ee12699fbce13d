"""Lowers a fixed-point graph to alkaid's adders, multiplexers and tables."""

from collections.abc import Callable, Sequence
from operator import add
from typing import Any, TypeVar

import numpy as np
from alkaid.trace import FVariable, FVArray, HWConfig, trace

from demur_fpga.number_format import (
    NumberFormat,
    chip_values,
    tree_nodes,
    unsupported,
    value_ranges,
)
from demur_fpga.ports import (
    ROUNDED_INPUTS,
    fixed_label_offsets,
    fixed_threshold,
    guard_range,
    input_count,
    input_format,
)
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, NOVELTY, SCORES, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.operations.sliding import taps

Signal = Any  # alkaid's FVariable: a number whose range and step are known
Item = TypeVar("Item")

_HARDWARE = HWConfig(1, 1, -1)
# No sum may be more than two adders deeper than it must be. Trying every split gains little.
_SOLVER = {"hard_dc": 2, "search_all_decompose_dc": False}


def traced_logic(graph: Graph) -> Any:
    """alkaid's `CombLogic` from `encoded` and `stray` to the output ports."""
    encoding, port, guard = graph.encoding, input_format(graph), guard_range(graph)
    kept = value_ranges(graph)[ROUNDED_INPUTS]
    ports, inputs, alarms = [], [], []
    for place in range(input_count(graph)):
        if (channel := place % encoding.width) < len(encoding.numeric):
            step = 2.0 ** -int(guard.fraction[channel])
            value = FVariable(port.low, port.high // step * step, step, hwconf=_HARDWARE)
        else:
            value = FVariable(0.0, 1.0, 1.0, hwconf=_HARDWARE)
        low, high = float(guard.low[channel]), float(guard.high[channel])
        ports.append(value)
        alarms += [(value - low).is_negative(), (high - value).is_negative()]
        inputs.append(value.max_of(float(kept.low[channel])).min_of(float(kept.high[channel])))
    ports.append(FVariable(0.0, 1.0, 1.0, hwconf=_HARDWARE))
    alarms.append(ports[-1])

    values = {ROUNDED_INPUTS: inputs}  # each in row-major order
    for node in graph.nodes_for(*chip_values(graph)):
        if node.name != ROUNDED_INPUTS:
            sources = [values[source] for source in node.sources]
            values[node.name] = [_signal(each) for each in _lowered(graph, node, sources)]

    offsets = fixed_label_offsets(graph).tolist()
    merits = [logit + offset for logit, offset in zip(values[LOGITS], offsets, strict=True)]
    label = _balanced(_first_larger, [(each, _signal(i)) for i, each in enumerate(merits)])[1]
    alarms.append((fixed_threshold(graph) - values[ABSTENTION_SCORE][0]).is_negative())
    abstain = _balanced(lambda one, other: one | other, alarms)
    outputs = [label, *values[LOGITS], *values[SCORES], abstain, *values.get(NOVELTY, ())]
    return trace(ports, outputs, keep_dead_inputs=True)


def _lowered(graph: Graph, node: op.Operation, sources: list[list[Signal]]) -> list[Signal]:
    joined = [signal for source in sources for signal in source]
    shape, channels = graph.shapes[node.sources[0]], graph.shapes[node.name][-1]
    match node:
        case op.Dense():
            sums = _weighted_sums(joined, node.weights, node.bias)
            return [each.max_of(0.0) for each in sums] if node.relu else sums
        case op.Conv():
            weights, padded = node.weights.reshape(-1, channels), [*joined, _signal(0)]
            return [
                total
                for window in _windows(node, shape)
                for total in _weighted_sums([padded[i] for i in window.flat], weights, node.bias)
            ]
        case op.MaxPool():
            windows = _windows(node, shape).swapaxes(1, 2).reshape(-1, np.prod(node.size))
            return [_largest([joined[i] for i in window if i >= 0]) for window in windows]
        case op.GlobalMaxPool():
            return [_largest(joined[channel::channels]) for channel in range(channels)]
        case op.GlobalSum():
            totals = [_balanced(add, joined[channel::channels]) for channel in range(channels)]
            return _weighted_sums(totals, np.eye(channels) * node.factor, np.zeros(channels))
        case op.Add():
            return list(map(add, *sources))
        case op.Reshape():
            return joined
        case op.Concatenate():
            sizes = [graph.shapes[source][-1] for source in node.sources]
            return [
                signal
                for position in range(len(joined) // channels)
                for source, size in zip(sources, sizes, strict=True)
                for signal in source[position * size : (position + 1) * size]
            ]
        case op.Round():
            limits = (
                np.resize(x, len(joined)).tolist() for x in (node.low, node.high, node.fraction)
            )
            return list(map(_rounded, joined, map(NumberFormat.spanning, *limits)))
        case op.Lookup():
            return [_looked_up(each, node) for each in joined]
        case op.Trees():
            return _tree_sums(node, joined)
        case op.Margins():
            if len(joined) == 2:  # one subtraction serves all three
                lead = joined[0] - joined[1]
                margins = [lead.min_of(0.0), (-lead).min_of(0.0), lead.min_of(-lead)]
            else:
                top, second = _balanced(_top_two, [(each, None) for each in joined])
                margins = [(each - top).min_of(0.0) for each in (*joined, second)]
            return [margin.max_of(op.MARGIN_FLOOR) for margin in margins]
        case op.Anchor():
            offsets, (*margins, runner_up) = sources
            if len(margins) == 2:  # the lesser of two margins is the runner-up's
                trailing = runner_up * node.slope
                return [offset + trailing for offset in offsets] * (2 // len(offsets))
            return [
                offsets[index % len(offsets)] + margin.min_of(runner_up) * node.slope
                for index, margin in enumerate(margins)
            ]
        case op.Largest():
            return [_largest(joined)]
    raise unsupported(node)


def _windows(node: op.Conv | op.MaxPool, shape: tuple[int, ...]) -> Integers:
    """Positions × taps × channels: the places in the source that a kernel reads, or -1."""
    places = np.arange(np.prod(shape), dtype=float).reshape(1, *shape)
    read = np.stack(taps(places, node.size, node.stride, node.padding, fill=-1), axis=-2)
    return read.reshape(-1, *read.shape[-2:]).astype(int)


def _largest(signals: list[Signal]) -> Signal:
    return _balanced(lambda one, other: one if one is other else one.max_of(other), signals)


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
    return [_balanced(add, each) for each in terms]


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
    return one[0].max_of(other[0]), _largest(seconds[::-1])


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
