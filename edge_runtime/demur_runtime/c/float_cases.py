"""Float C for each operation."""

from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.c.float_frame import FloatFrame, padded
from demur_runtime.c.selections import Selection, elementwise, selection, with_window
from demur_runtime.c.statements import call, float_literal, read_source
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import INPUTS, NEVER
from demur_runtime.graph import operations as op

_PATCH_ROWS = 4  # the most that convolution.h takes at once
_FEW_INPUTS = 16  # up to here, a search for zeros takes longer than the products that it saves


def float_case(frame: FloatFrame, node: op.Operation) -> list[str]:
    if node.quantization:
        raise UnavailableError(f'float C cannot hold the integer value "{node.name}"; use c-int')
    match node:
        case op.Dense():
            return _dense(frame, node)
        case op.Conv():
            return _convolution(frame, node)
        case op.Trees():
            return _trees(frame, node)
        case op.Add() | op.Multiply() | op.Activation() | op.Affine():
            return _elementwise(frame, node)
        case _ if isinstance(node, Selection):
            return selection(frame, node, zero_point="0.0f")
    frame.declare(node.name, "float")
    source = node.sources[0]
    x, y, count = frame.value(source), frame.value(node.name), frame.size(source)
    match node:
        case op.AveragePool() | op.GlobalAveragePool():
            lines = with_window(frame, node, call("average_pool", x, "&shape", y))
            frame.require(read_source("convolution.h"))
            return frame.each_row(*lines)
        case op.Margins():
            line = call("margins", x, count, float_literal(op.MARGIN_FLOOR), y)
        case op.Anchor():
            margins, classes = frame.value(node.sources[1]), frame.size(node.name)
            line = call("anchor", x, count, margins, classes, float_literal(node.slope), y)
        case op.Largest():
            line = call(f"{y}[0] = largest", x, count)
        case op.Softmax():
            line = call("softmax", x, count, y)
        case op.HalfSigmoid():
            line = call("half_sigmoid", x, count, y)
        case op.Exponential():
            limit = float_literal(op.LARGEST_EXPONENT)
            line = f"{y}[0] = exponential(larger(smaller({x}[{node.channel}], {limit}), -{limit}));"
        case op.HalfClamp():
            line = call("half_clamp", x, count, y)
        case op.Mean() | op.Spread():
            first = f"{frame.whole(source)} + {frame.row} * {frame.widths[source]}"
            members, stride = frame.graph.members[source], frame.rows * frame.widths[source]
            kernel = "mean" if isinstance(node, op.Mean) else "spread"
            line = call(kernel, first, members, stride, count, y)
        case _:
            raise UnavailableError(f"float C has no {type(node).__name__}; choose another format")
    return frame.each_row(line)


def _elementwise(
    frame: FloatFrame, node: op.Add | op.Multiply | op.Activation | op.Affine
) -> list[str]:
    frame.in_place(node, "float")
    match node:
        case op.Add():
            return elementwise(
                frame, node, ("larger({} + {}, 0.0f)" if node.relu else "{} + {}").format
            )
        case op.Multiply():
            return elementwise(frame, node, "{} * {}".format)
        case op.Activation():
            frame.require(read_source("activations.h"))
            slope = f", {float_literal(node.slope)}" * (node.function == "leaky_relu")
            return elementwise(frame, node, lambda x: f"activate_{node.function}({x}{slope})")
    gain = frame.constant(f"{node.name}_gain", node.gain)
    offset = frame.constant(f"{node.name}_offset", node.offset)
    x, y, channels = frame.value(node.sources[0]), frame.value(node.name), len(node.gain)
    positions = frame.size(node.name) // channels
    return frame.each_row(call("affine", x, positions, channels, gain, offset, y))


def _table(frame: FloatFrame, node: op.Layer, use: str, array: Floats, width: int) -> str:
    """A layer's constant for the current member, with its outputs padded to `width`."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])]
    name = frame.constant(f"{node.name}_{use}", np.pad(array, padding))
    return f"(const float *){name}{'[member]' if node.members else ''}"


def _dense(frame: FloatFrame, node: op.Dense) -> list[str]:
    encoding, outputs = frame.graph.encoding, node.bias.shape[-1]
    width = padded(outputs)
    frame.declare(node.name, "float", width)
    bias = node.bias.astype(np.float64)
    steps: list[tuple[Any, ...]] = []
    for source, weights in zip(node.sources, frame.graph.weights_by_source(node), strict=True):
        if source == INPUTS:
            shift = (frame.origin.astype(np.float64) - encoding.center) * encoding.gain
            bias += shift[encoding.numeric] @ weights[..., : len(encoding.numeric), :]
            weights, one_hot = np.split(weights, [frame.plain_inputs], axis=-2)
            if count := len(encoding.categorical):
                rows = _table(frame, node, "by_category", np.insert(one_hot, 0, 0, axis=-2), width)
                steps.append(("look_up", "slots", count, rows))
        if count := weights.shape[-2]:
            x, stride = frame.buffer(source), frame.widths[source]
            zeros = "SPARSE" if source in frame.sparse and count > _FEW_INPUTS else "FULL"
            table = _table(frame, node, f"weights{len(steps) + 1}", weights, width)
            steps.append(("dense", x, stride, count, zeros, table))
    y = frame.buffer(node.name)
    start, lines = (_table(frame, node, "bias", bias, width), 0), []
    for index, (kernel, *source_arguments) in enumerate(steps, start=1):
        activation = "RELU" if node.relu and index == len(steps) else "LINEAR"
        lines.append(call(kernel, frame.rows, *source_arguments, outputs, *start, activation, y))
        start = (y, width)
    return lines


def _convolution(frame: FloatFrame, node: op.Conv) -> list[str]:
    frame.declare(node.name, "float")
    x, y = frame.value(node.sources[0]), frame.value(node.name)
    members, channels = node.bias.shape[:-1], node.bias.shape[-1]
    activation = "RELU" if node.relu else "LINEAR"
    if node.groups == channels and node.weights.shape[-2] == 1:
        weights = node.weights.reshape(*members, -1, channels)
        tables = [
            _table(frame, node, "weights", weights, channels),
            _table(frame, node, "bias", node.bias, channels),
        ]
        line = call("depthwise", x, "&shape", *tables, activation, y)
    else:
        outputs = channels // node.groups
        weights = node.weights.reshape(*members, -1, node.groups, outputs).swapaxes(-3, -2)
        bias, width = node.bias.reshape(*members, node.groups, outputs), padded(outputs)
        arguments = [
            _table(frame, node, "weights", weights, width),
            _table(frame, node, "bias", bias, width),
            *(outputs, width, activation),
            frame.scratch(node, "patches", "float", _PATCH_ROWS * weights.shape[-2]),
            frame.scratch(node, "sums", "float", _PATCH_ROWS * width),
        ]
        line = call("convolve", x, "&shape", node.groups, *arguments, y)
    lines = with_window(frame, node, line)
    frame.require(read_source("convolution.h"))
    return frame.each_row(*lines)


def _trees(frame: FloatFrame, node: op.Trees) -> list[str]:
    frame.declare(node.name, "float")
    x = frame.scratch(node, "joined", "float", sum(map(frame.size, node.sources)))
    lines, place = [], 0
    for source in node.sources:
        lines.append(call("copy", frame.value(source), frame.size(source), f"{x} + {place}"))
        place += frame.size(source)
    leaf = node.left == np.arange(len(node.left))
    arrays = {
        "bias": node.bias,
        "roots": node.roots,
        "first_output": node.first_output,
        "feature": node.feature,
        "threshold": np.where(leaf, NEVER, node.threshold),
        "left": node.left,
        "values": node.values.ravel(),
    }
    bias, *tables = (frame.constant(f"{node.name}_{name}", each) for name, each in arrays.items())
    y = frame.value(node.name)
    lines.append(call("copy", bias, len(node.bias), y))
    lines.append(call("trees", x, len(node.roots), *tables, node.values.shape[1], y))
    return frame.each_row(*lines)
