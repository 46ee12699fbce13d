"""Exact steps on tensors of codes, from the operators that every TFLite Micro computes rightly.

Arduino's and ESP32's `FULLY_CONNECTED` ignore all weight scales but the first, and CMSIS-NN's
refuses them with int16. So all arithmetic with weights is a `CONV_2D`, which they all get right.

In LiteRT, XNNPACK takes no int8 `MINIMUM` or `MAXIMUM`, and each break in its run of operators
costs as much as several of them. So with 8 bits, saturation does the work of those two.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from demur_export.tflite.flatbuffer import ROWS, Flatbuffer, Tensor
from demur_runtime.graph import operations as op
from demur_runtime.graph.quantization import Quantization

Shape = tuple[int, ...]  # without the rows

POINTWISE = op.Conv("pointwise", (), np.ones((1, 1, 1, 1)), np.zeros(1), relu=False)


def quantization_of(x: Tensor) -> Quantization:
    return Quantization(x.scale[0], x.zero_point, 8 * x.dtype.itemsize)


def as_image(shape: Shape) -> Shape:
    """With the three axes that convolutions and pools need."""
    return (*(1,) * (3 - len(shape)), *shape)


def size_of(x: Tensor) -> int:
    return math.prod(x.shape[1:])


class CodeBuilder:
    """A tensor keeps whatever shape its operator gave it, and is reshaped when another needs it."""

    def __init__(self) -> None:
        self.file = Flatbuffer()
        self._views: dict[tuple[Tensor, Shape], Tensor] = {}
        self._viewed: dict[Tensor, Tensor] = {}
        self._count = 0

    def tensor(self, shape: Shape, codes: Quantization) -> Tensor:
        dtype = np.dtype(f"int{codes.bits}")
        return Tensor(self._name(), (ROWS, *shape), dtype, None, (codes.scale,), codes.zero_point)

    def constant(self, values: Any, codes: Quantization) -> Tensor:
        array = np.array(values, f"int{codes.bits}", ndmin=4)
        scale = (codes.scale,)
        return Tensor(self._name(), array.shape, array.dtype, array, scale, codes.zero_point)

    def view(self, x: Tensor, shape: Shape) -> Tensor:
        x = self._viewed.get(x, x)
        if (x, shape) not in self._views:
            self._views[x, shape] = self.file.reshape(x, (ROWS, *shape))
            self._viewed[self._views[x, shape]] = x
        return self._views[x, shape]

    def column(self, x: Tensor) -> Tensor:
        """With one channel, so that pools and one-weight convolutions run along its numbers."""
        return self.view(x, (1, size_of(x), 1))

    def elementwise(
        self, name: str, *inputs: Tensor, result: Quantization | None = None, **options: Any
    ) -> Tensor:
        """An operator whose inputs broadcast. By default it keeps their quantisation."""
        result = result or quantization_of(inputs[0])
        if name in ("ADD", "SUB"):
            # Otherwise LiteRT takes another kernel for scales that are powers of two.
            wide = {"ADD": 4, "SUB": 5}[name]
            options |= {"potScaleInt16": False, "version": wide if result.bits == 16 else 2}
        shape = np.broadcast_shapes(*(each.shape[1:] for each in inputs))
        return self.file.operator(name, inputs, self.tensor(shape, result), **options)

    def layer_constants(
        self, x: Tensor, weights: Any, bias: Any, scales: Any
    ) -> tuple[Tensor, Tensor]:
        scales = np.atleast_1d(scales).astype(np.float64)
        arrays = np.asarray(weights, np.int8), np.asarray(bias, f"int{32 * x.dtype.itemsize}")
        first, second = (
            Tensor(self._name(), array.shape, array.dtype, array, each.tolist())
            for array, each in zip(arrays, (scales, scales * x.scale[0]), strict=True)
        )
        return first, second

    def mapped(self, x: Tensor, result: Quantization, sign: int = 1, offset: int = 0) -> Tensor:
        """The codes `sign * code + offset`, saturated, under any quantisation."""
        x = x if x.shape[-1] == 1 and len(x.shape) == 4 else self.view(x, _one_channel(x))
        # A multiplier just below 1 would lose its last bit with int16.
        scale = np.nextafter(np.float32(result.scale / x.scale[0]), np.float32(np.inf))
        bias = offset + sign * x.zero_point - result.zero_point
        constants = self.layer_constants(x, np.full((1, 1, 1, 1), sign), [bias], scale)
        return self.file.convolve(x, POINTWISE, *constants, self.tensor(x.shape[1:], result))

    def relabelled(self, x: Tensor, result: Quantization) -> Tensor:
        """The same codes under another quantisation."""
        if (own := quantization_of(x)) == result:
            return x
        if own.zero_point != result.zero_point or own.bits == 16:
            return self.mapped(x, result)
        # Much quicker than a convolution of one channel.
        factor = self.constant(1, Quantization(result.scale / own.scale, 0, 8))
        return self.elementwise("MUL", x, factor, result=result)

    def smaller(self, a: Tensor, b: Tensor) -> Tensor:
        """Of two tensors with one quantisation, as `a - max(a - b, 0)`."""
        if (codes := quantization_of(a)).bits == 16:
            return self.elementwise("MINIMUM", a, b)
        excess = self.elementwise("SUB", a, b, result=replace(codes, zero_point=codes.lowest))
        return self.elementwise("SUB", a, excess)

    def masked(self, x: Tensor, kept: Any) -> Tensor:
        """The codes where `kept`, and the lowest code elsewhere."""
        codes = quantization_of(x)
        mask = np.where(kept, codes.highest, codes.lowest)
        if codes.bits == 16:
            return self.elementwise("MINIMUM", x, self.constant(mask, codes))
        below_zero = replace(codes, zero_point=codes.highest)
        return self.elementwise("ADD", x, self.constant(mask, below_zero))

    def side_by_side(self, parts: Sequence[Tensor]) -> Tensor:
        """Flat values as channels, with their own codes.

        `CONCATENATION` needs one quantisation: the first one's scale, and the widest's zero point.
        """
        zero_point = max(parts, key=size_of).zero_point
        common, runs = replace(quantization_of(parts[0]), zero_point=zero_point), []
        for _, run in groupby(parts, quantization_of):
            joined = self.file.concatenate([self.view(x, (1, 1, size_of(x))) for x in run])
            runs.append(self.view(self.relabelled(joined, common), joined.shape[1:]))
        return self.file.concatenate(runs)

    def pool(
        self, name: str, x: Tensor, size: Shape, stride: Shape = (1, 1), **options: Any
    ) -> Tensor:
        """Without padding."""
        if size == stride == (1, 1):
            return x
        sizes = ((x.shape[1 + i] - size[i]) // stride[i] + 1 for i in (0, 1))
        windows = op.MaxPool("windows", (), (size[0], size[1]), (stride[0], stride[1]))
        return self.file.pool(name, x, windows, (ROWS, *sizes, x.shape[3]), **options)

    def largest(self, x: Tensor) -> Tensor:
        """Of a whole row. TFLite Micro has no `REDUCE_MAX` for int16, so this pools."""
        if len(x.shape) == 4:
            x = self.pool("MAX_POOL_2D", x, x.shape[1:3])
        return self.pool("MAX_POOL_2D", self.column(x), (1, size_of(x)))

    def runner_up(self, x: Tensor) -> Tensor:
        """Each bit of the index halves the row, and some bit parts the two largest codes."""
        width = size_of(x)
        is_set = np.arange(width) >> np.arange((width - 1).bit_length())[:, None] & 1 == 1
        halves = (self.masked(self.column(x), half[..., None]) for half in (is_set, ~is_set))
        return self.largest(
            self.smaller(*(self.pool("MAX_POOL_2D", x, (1, width)) for x in halves))
        )

    def part(self, x: Tensor, heights: range, widths: range) -> Tensor:
        shape = (ROWS, len(heights), len(widths), x.shape[3])
        if shape == x.shape:
            return x
        bounds = (self.file.integers(each) for each in ((0, heights[0], widths[0], 0), shape))
        version = 2 if x.dtype == np.int8 else 4
        return self.file.operator("SLICE", [x, *bounds], self.file.like(x, shape), version=version)

    def _name(self) -> str:
        self._count += 1
        return f"codes{self._count}"


def _one_channel(x: Tensor) -> Shape:
    return (size_of(x) // x.shape[-1], x.shape[-1], 1)
