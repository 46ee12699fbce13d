"""The operations that hold a network's weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations.base import Layer, Operation
from demur_runtime.graph.operations.sliding import NO_PADDING, Padding, Pair, patches, taps
from demur_runtime.graph.quantization import Operand
from demur_runtime.stored import stored

_PATCH_VALUES = 1 << 17  # that are copied out at once, and so stay in the cache


def _rectified(total: Floats) -> Floats:
    """ReLU in place. NumPy vectorises `clip`, and not `maximum` against a scalar."""
    return total.clip(0.0, np.inf, out=total)


@stored("dense")
@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """A dense layer over its flat sources, side by side. The weights are inputs × outputs."""

    def __post_init__(self) -> None:
        self._require_weights(axes=2)

    def apply(self, *values: Floats) -> Floats:
        joined = values[0] if len(values) == 1 else np.concatenate(values, axis=-1)
        total: Floats = joined @ self.weights
        total += self.bias[..., None, :]
        return _rectified(total) if self.relu else total

    def products(self, value: Floats, weights: Floats) -> Floats:
        return value @ weights

    def sum_scales(self, sources: Sequence[Operand]) -> Floats:
        """With one scale for all outputs, TFLite's `FULLY_CONNECTED` multiplies in float32."""
        scales = super().sum_scales(sources)
        return scales.astype(np.float32).astype(float) if self.has_one_scale else scales

    @property
    def has_one_scale(self) -> bool:
        return self.weight_scales is not None and self.weight_scales.ndim == 0


@stored("conv", "stride", "dilation", "padding", "groups")
@dataclass(frozen=True, eq=False)
class Conv(Layer):
    """A convolution of height × width × channels, padded with zeros. A 1-D one has a height of 1.

    The weights are height × width × the inputs of one group × outputs. Group `g` reads the `g`-th
    run of input channels and gives the `g`-th run of outputs. A depthwise convolution has a group
    for each input channel.
    """

    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING
    groups: int = 1

    def __post_init__(self) -> None:
        self._require_weights(axes=4)
        if self.groups < 1 or self.bias.shape[-1] % self.groups:
            raise ValueError(f"{self.name}: the groups do not divide the outputs")

    @property
    def size(self) -> Pair:
        """The kernel's height and width."""
        return self.weights.shape[-4], self.weights.shape[-3]

    def apply(self, *values: Floats) -> Floats:
        (image,) = values
        if self.members:
            return np.stack([self.member(i).apply(image[i]) for i in range(self.members)])
        total = self.products(image, self.weights)
        total += self.bias
        return _rectified(total) if self.relu else total

    def products(self, value: Floats, weights: Floats) -> Floats:
        inputs, outputs = weights.shape[-2:]
        if value.shape[-1] != inputs * self.groups:
            raise ValueError(f"{self.name}: the weights do not fit {value.shape[-1]} channels")
        geometry = self.size, self.stride, self.padding, self.dilation
        if self.groups == 1:
            seen, kernel = patches(value, *geometry), weights.reshape(-1, outputs)
            total = np.empty((*seen.shape[:3], outputs), np.result_type(seen, kernel))
            step = max(_PATCH_VALUES // math.prod(seen.shape[1:]), 1)
            for at in range(0, len(seen), step):
                part, out = seen[at : at + step], total[at : at + step]
                np.matmul(part.reshape(-1, len(kernel)), kernel, out=out.reshape(-1, outputs))
            return total
        read = taps(value, *geometry)
        shape = (*read[0].shape[:-1], outputs)
        if inputs == 1 and outputs == self.groups:  # depthwise, with long runs for NumPy's loops
            rows = np.tile(weights.reshape(len(read), 1, outputs), (shape[2], 1))
            total = read[0] * rows[0]
            for tap, row in zip(read[1:], rows[1:], strict=True):
                total += tap * row
            return np.asarray(total)
        kernels = weights.reshape(len(read), inputs, self.groups, -1)
        parts = (
            np.einsum("...gi,igo->...go", tap.reshape(*shape[:-1], self.groups, inputs), kernel)
            for tap, kernel in zip(read, kernels, strict=True)
        )
        return np.asarray(reduce(np.add, parts)).reshape(shape)


@stored("affine", "gain", "offset")
@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """`x * gain + offset` for each channel, such as a batch normalisation that cannot be folded."""

    gain: Floats  # channels
    offset: Floats  # channels

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        if not self.gain.shape == self.offset.shape == value.shape[-1:]:
            raise ValueError(f"{self.name}: needs a gain and an offset for each channel")
        return value * self.gain + self.offset
