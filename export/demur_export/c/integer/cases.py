"""Integer C for each operation. Each case gives the very codes of its `apply_codes`."""

import numpy as np

from demur_export.c.integer import layers
from demur_export.c.integer.frame import IntegerFrame
from demur_export.c.integer.rescaling import Sums
from demur_export.job import UnsuitedError
from demur_runtime.arrays import Integers
from demur_runtime.c.selections import Selection, elementwise, selection, with_window
from demur_runtime.c.statements import call, indented, loop
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.graph.integer_softmax import LOG2_TABLE, exponent_multiplier, softmax_tables
from demur_runtime.graph.quantization import Addition, Multiplier

_TABULATED_ADDITION = 2048  # values; fewer do not repay the 1 kB of a table


def integer_case(frame: IntegerFrame, node: op.Operation) -> list[str]:
    lines = [] if node.name == INPUT_CODES else _case(frame, node)
    if node.name in frame.watched:
        least, _ = op.Saturation.inner_codes(node.result)
        rectified = isinstance(node, op.Layer | op.Add) and node.relu
        sides = "TOP" if rectified or least == node.result.lowest else "TOP_OR_BOTTOM"
        frame.include("saturation.h", bits=node.result.bits)
        given = frame.value(node.name), frame.size(node.name), sides
        shared = frame.shared if frame.positions(node.name) == 1 else ""
        lines.append(call(f"saturated |= {shared}at_limit{node.result.bits}", *given))
    return lines


def _case(frame: IntegerFrame, node: op.Operation) -> list[str]:
    match node:
        case _ if not node.quantization:
            raise _lacking(node)
        case op.Dense():
            return layers.dense(frame, node)
        case op.Conv():
            return layers.convolution(frame, node)
        case op.Add() | op.Multiply() | op.Activation() | op.Quantize() | op.Logarithm():
            return _elementwise(frame, node)
        case op.AveragePool() | op.GlobalAveragePool():
            return _average(frame, node)
        case op.Trees():
            return _trees(frame, node)
        case _ if isinstance(node, Selection):
            return selection(frame, node, zero_point=str(node.result.zero_point))
    return _decision(frame, node)


def _decision(frame: IntegerFrame, node: op.Operation) -> list[str]:
    frame.declare(node.name, frame.code_type(node.name))
    source, bits, operands = node.sources[0], node.result.bits, frame.graph.operands(node)
    x, y, count = frame.value(source), frame.value(node.name), frame.size(source)
    frame.include("margins.h", bits=bits)
    match node:
        case op.Largest():
            return [call(f"{y}[0] = largest{bits}", x, count)]
        case op.Margins():
            return [call(f"margins{bits}", x, count, node.result.zero_point, node.floor_code, y)]
        case op.Anchor():
            margins, classes = frame.value(node.sources[1]), frame.size(node.name)
            offset = f"{x}[{'i' if count > 1 else 0}]"
            nearest = f"smaller({margins}[i], {margins}[{classes}])"
            total = _sum(node.addition(operands), offset, nearest)
            return loop("i", classes, [f"{y}[i] = {_code(node, total)};"])
        case op.Softmax() if bits == 16:
            frame.include("softmax.h", tables=softmax_tables())
            scale = operands[0].quantization.scale
            return [call("softmax", x, count, *exponent_multiplier(scale), y)]
        case op.Mean() | op.Spread() if bits == 16:
            frame.include("members.h")
            kernel = "mean" if isinstance(node, op.Mean) else "spread"
            return [call(kernel, frame.whole(source), frame.graph.members[source], count, y)]
    raise _lacking(node)


def _elementwise(
    frame: IntegerFrame, node: op.Add | op.Multiply | op.Activation | op.Quantize | op.Logarithm
) -> list[str]:
    c_type, operands = frame.code_type(node.name), frame.graph.operands(node)
    zeros = [each.quantization.zero_point for each in operands]
    frame.in_place(node, c_type)

    def expression(*x: str) -> str:
        steps = [_plus(code, -zero) for code, zero in zip(x, zeros, strict=True)]
        match node:
            case op.Add():
                return _addition(frame, node, *x)
            case op.Multiply():
                product = f"({steps[0]}) * ({steps[1]})"
                return _code(node, _times(product, node.multiplier(operands)))
            case op.Quantize():
                return _code(node, _times(steps[0], node.multiplier(operands)))
            case op.Logarithm():
                frame.include("logarithm.h", table=LOG2_TABLE)
                return f"logarithm({x[0]})"
        if node.table is None:
            return f"({c_type})clamp({x[0]}, {node.limits[0]}, {node.limits[1]})"
        table = frame.table(node, "table", node.result.saturate(node.table), np.int8)
        return f"{table}[{x[0]} + 128]"

    return elementwise(frame, node, expression)


def _addition(frame: IntegerFrame, node: op.Add, *x: str) -> str:
    addition = node.addition(frame.graph.operands(node))
    if node.result.bits == 8 and frame.size(node.name) >= _TABULATED_ADDITION:
        terms = [
            multiplier.times((np.arange(-128, 128) - zero) << addition.left_shift)
            for zero, multiplier in zip(addition.zero_points, addition.terms, strict=True)
        ]
        total = Multiplier(*np.reshape(addition.total, (2, 1)))
        sums = Sums(total, np.abs(terms).max(axis=1).sum(keepdims=True), node.result, node.relu)
        if found := sums.rescaling():
            first, second = (
                _term(frame, node, f"term{i + 1}", terms[i] << found.left, x[i]) for i in (0, 1)
            )
            numbers = *found.multiplier, *found.offset, *found.shift, found.nudge, sums.lowest
            return f"rescale8({first} + {second},\n    {', '.join(map(str, numbers))})"
    return _code(node, _sum(addition, *x), node.relu)


def _term(frame: IntegerFrame, node: op.Add, use: str, values: Integers, code: str) -> str:
    """The value for a code. The term with the larger scale is a plain multiple of it."""
    if np.ptp(steps := np.diff(values)) == 0:
        return _plus(f"{code} * {steps[0]}", int(values[128]))
    return f"{frame.table(node, use, values)}[{code} + 128]"


def _average(frame: IntegerFrame, node: op.AveragePool | op.GlobalAveragePool) -> list[str]:
    frame.declare(node.name, frame.code_type(node.name))
    (source,), (operand,) = node.sources, frame.graph.operands(node)
    x, y, bits = frame.value(source), frame.value(node.name), operand.quantization.bits
    positions, channels = frame.positions(source), operand.shape[-1]
    if isinstance(node, op.GlobalAveragePool):
        steps = _plus("sums[i]", -positions * operand.quantization.zero_point)
        mean = _code(node, _times(steps, node.multiplier([operand])))
    elif frame.positions(node.name) == 1 and node.counts(operand.shape).item() == positions:
        mean = f"({frame.code_type(node.name)})divide(sums[i], {positions})"
    else:
        lines = with_window(frame, node, call(f"average_pool{bits}", x, "&shape", y))
        frame.include("average_pool.h", bits=bits)
        return lines
    frame.include("channel_sums.h", bits=bits)
    four = [
        "int32_t sums[4];",
        f"const int count = smaller({channels} - first, 4);",
        call(f"channel_sums{bits}", f"{x} + first", positions, channels, "count", "sums"),
        *loop("i", "count", [f"{y}[first + i] = {mean};"]),
    ]
    return [f"for (int first = 0; first < {channels}; first += 4) {{", indented(four), "}"]


def _trees(frame: IntegerFrame, node: op.Trees) -> list[str]:
    c_type, trees = frame.code_type(node.name), node.integers(frame.graph.operands(node))
    frame.declare(node.name, c_type)
    x = frame.scratch(node, "joined", "int16_t", sum(map(frame.size, node.sources)))
    lines, place = [], 0
    for source in node.sources:
        lines += loop("i", frame.size(source), [f"{x}[{place} + i] = {frame.value(source)}[i];"])
        place += frame.size(source)
    names = "bias", "roots", "first_output", "feature", "left", "threshold", "values"
    bias, *tables = (frame.table(node, name, getattr(trees, name)) for name in names)
    outputs, result = len(node.bias), node.result
    total = f"({c_type})clamp(sums[i], {result.lowest}, {result.highest})"
    frame.include("trees.h")
    block = [
        f"int32_t sums[{outputs}];",
        *loop("i", outputs, [f"sums[i] = {bias}[i];"]),
        call("trees", x, len(node.roots), *tables, node.values.shape[1], "sums"),
        *loop("i", outputs, [f"{frame.value(node.name)}[i] = {total};"]),
    ]
    return [*lines, "{", indented(block), "}"]


def _sum(addition: Addition, *x: str) -> str:
    first, second = (
        _times(f"({_plus(code, -zero)}) * {1 << addition.left_shift}", multiplier)
        for code, zero, multiplier in zip(x, addition.zero_points, addition.terms, strict=True)
    )
    return _times(f"\n    {first} +\n    {second}", addition.total)


def _times(number: str, multiplier: Multiplier) -> str:
    return f"times({number}, {multiplier.significand}, {multiplier.shift})"


def _code(node: op.Operation, steps: str, relu: bool = False) -> str:
    """The code that lies so many steps from the zero point, or the nearest that there is."""
    result = node.result
    limits = f"{result.zero_point if relu else result.lowest}, {result.highest}"
    return f"(int{result.bits}_t)clamp({_plus(steps, result.zero_point)}, {limits})"


def _plus(expression: str, number: int) -> str:
    return f"{expression} {'+-'[number < 0]} {abs(number)}" if number else expression


def _lacking(node: op.Operation) -> UnsuitedError:
    width = f" of {node.result.bits} bits" if node.quantization else ""
    return UnsuitedError(f"c-int has no {type(node).__name__}{width}; choose another format")
