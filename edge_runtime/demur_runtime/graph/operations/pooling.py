"""Pooling over the positions of a value, channel by channel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations.base import Operation, Selection
from demur_runtime.graph.operations.sliding import NO_PADDING, Padding, Pair, taps
from demur_runtime.graph.quantization import Multiplier, Operand, rounding_division
from demur_runtime.stored import stored


@stored(None, "size", "stride", "padding")
@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """Over windows of height × width × channels. The padding is left out of each window."""

    size: Pair
    stride: Pair
    padding: Padding = NO_PADDING

    def __post_init__(self) -> None:
        if any(max(ends) >= size for ends, size in zip(self.padding, self.size, strict=True)):
            raise ValueError(f"{self.name}: a window would hold nothing but padding")

    def sums(self, image: Floats) -> Floats:
        return np.asarray(reduce(np.add, taps(image, self.size, self.stride, self.padding)))

    def counts(self, shape: tuple[int, ...]) -> Floats:
        """Height × width × 1: how many values of a source of this shape each window holds."""
        return np.asarray(self.sums(np.ones((1, *shape[:2], 1), np.float32))[0])


@stored("max_pool")
@dataclass(frozen=True, eq=False)
class MaxPool(Pool, Selection):
    def apply(self, *values: Floats) -> Floats:
        (image,) = values
        read = taps(image, self.size, self.stride, self.padding, fill=-np.inf)
        return np.asarray(reduce(np.maximum, read))


@stored("average_pool")
@dataclass(frozen=True, eq=False)
class AveragePool(Pool):
    def apply(self, *values: Floats) -> Floats:
        (image,) = values
        return self.sums(image) / self.counts(image.shape[1:])

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        """The mean of the codes themselves, zero point and all."""
        self._require(sources[0].quantization == self.result)
        sums = self.sums(codes[0].astype(np.float64))
        return rounding_division(sums, self.counts(sources[0].shape))


@stored("global_average_pool")
@dataclass(frozen=True, eq=False)
class GlobalAveragePool(Operation):
    """Each channel's mean over all positions, as a flat value."""

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        positions = math.prod(value.shape[1:-1])
        by_position = value.reshape(len(value), positions, value.shape[-1])
        return np.asarray(np.einsum("rpc->rc", by_position) / positions)  # `mean` is far slower

    def multiplier(self, sources: Sequence[Operand]) -> Multiplier:
        """For the sum of `code - zero point`, with the division folded in as `MEAN` does it."""
        count = math.prod(sources[0].shape[:-1])
        significand, shift = Multiplier.of(sources[0].quantization.scale / self.result.scale)
        room = min(count.bit_length() - 1, 31 + int(shift))
        return Multiplier((significand << room) // count, shift - room)

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        steps = codes[0] - sources[0].quantization.zero_point
        mean = self.multiplier(sources).times(steps.sum(axis=tuple(range(1, steps.ndim - 1))))
        return self.result.saturate(mean + self.result.zero_point)


@stored("global_max_pool")
@dataclass(frozen=True, eq=False)
class GlobalMaxPool(Selection):
    """Each channel's largest value over all positions, as a flat value."""

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.asarray(value.max(axis=tuple(range(1, value.ndim - 1))))
