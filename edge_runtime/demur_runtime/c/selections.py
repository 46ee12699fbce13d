"""The cases that are the same for floats and codes, and the loops over a value's elements."""

import math
from collections.abc import Callable, Sequence
from string import Template

from demur_runtime.c.frame import Frame
from demur_runtime.c.statements import call, indented, loop, read_source
from demur_runtime.graph import operations as op
from demur_runtime.graph.operations.sliding import NO_PADDING

Selection = op.Reshape | op.Concatenate | op.Pad | op.MaxPool | op.GlobalMaxPool


def selection(frame: Frame, node: Selection, zero_point: str) -> list[str]:
    """An operation that only moves or picks numbers. `zero_point` is what it pads with."""
    source, shapes = node.sources[0], frame.graph.shapes
    c_type, shape = frame.types[source], shapes[node.name]
    if isinstance(node, op.Reshape) and frame.share(node.name, source, overwrites=False):
        return []
    frame.declare(node.name, c_type)
    x, y = frame.value(source), frame.value(node.name)

    def placed(name: str, start: int) -> list[str]:
        views = _strides(shapes[name]), _strides(shape)
        to, x = f"({y} + {start})" if start else y, frame.value(name)
        return _loops(shapes[name], views, lambda i, j: f"{to}[{j}] = {x}[{i}];")

    match node:
        case op.Reshape():
            lines = loop("i", frame.size(source), [f"{y}[i] = {x}[i];"])
        case op.Concatenate():
            lines, start = [], 0
            for name in node.sources:
                lines += placed(name, start)
                start += shapes[name][-1]
        case op.Pad():
            start = sum(s * ends[0] for s, ends in zip(_strides(shape), node.padding, strict=True))
            lines = loop("i", frame.size(node.name), [f"{y}[i] = {zero_point};"]) + placed(
                source, start
            )
        case op.MaxPool() | op.GlobalMaxPool():
            frame.require(read_source("window.h"))
            frame.require(Template(read_source("max_pool.h")).substitute(type=c_type))
            lines = with_window(frame, node, call(f"max_pool_{c_type}", x, "&shape", y))
    return frame.each_row(*lines)


def elementwise(frame: Frame, node: op.Operation, expression: Callable[..., str]) -> list[str]:
    """Each number of a declared value from its sources' numbers, which are broadcast."""
    names = node.name, *node.sources

    def statement(*indices: str) -> str:
        y, *x = (f"{frame.value(name)}[{i}]" for name, i in zip(names, indices, strict=True))
        return f"{y} = {expression(*x)};"

    views = [_strides(frame.graph.shapes[name]) for name in names]
    return frame.each_row(*_loops(frame.graph.shapes[node.name], views, statement))


def with_window(frame: Frame, node: op.Operation, *lines: str) -> list[str]:
    """The lines in a block, where `shape` is the `window` of a convolution or a pooling."""
    frame.require(read_source("window.h"))
    *positions, channels = frame.graph.shapes[node.sources[0]]
    if isinstance(node, op.Conv | op.Pool):
        outputs, size = frame.graph.shapes[node.name][:2], node.size
        stride, padding = node.stride, node.padding
    else:
        positions = [1, math.prod(positions)]
        outputs, size, stride, padding = (1, 1), (1, positions[1]), (1, 1), NO_PADDING
    dilation = node.dilation if isinstance(node, op.Conv) else (1, 1)
    fields = *positions, channels, *outputs, *size, *stride, *dilation, padding[0][0], padding[1][0]
    declaration = f"static const window shape = {{{', '.join(map(str, fields))}}};"
    return ["{", indented([declaration, *lines]), "}"]


def _strides(shape: Sequence[int]) -> list[int]:
    """Of a row-major array, with 0 for an axis that is broadcast."""
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]


def _loops(
    shape: Sequence[int], views: Sequence[Sequence[int]], statement: Callable[..., str]
) -> list[str]:
    """As few loops as visit `shape`, around a statement that takes an index into each view."""
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(shape):
        strides = [view[axis] for view in views]
        if axes and axes[-1][1] == [stride * size for stride in strides]:
            axes[-1] = axes[-1][0] * size, strides
        elif size > 1:
            axes.append((size, strides))
    indices = [
        " + ".join(
            f"i{depth}" if strides[view] == 1 else f"i{depth} * {strides[view]}"
            for depth, (_, strides) in enumerate(axes)
            if strides[view]
        )
        for view in range(len(views))
    ]
    lines = [statement(*(index or "0" for index in indices))]
    for depth in reversed(range(len(axes))):
        lines = loop(f"i{depth}", axes[depth][0], lines)
    return lines
