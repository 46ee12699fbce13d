"""Pooling over the positions of a value, channel by channel."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations.base import Operation
from demur_runtime.graph.operations.sliding import NO_PADDING, Padding, Pair, taps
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
class MaxPool(Pool):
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


@stored("global_average_pool")
@dataclass(frozen=True, eq=False)
class GlobalAveragePool(Operation):
    """Each channel's mean over all positions, as a flat value."""

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.asarray(value.mean(axis=tuple(range(1, value.ndim - 1))))


@stored("global_max_pool")
@dataclass(frozen=True, eq=False)
class GlobalMaxPool(Operation):
    """Each channel's largest value over all positions, as a flat value."""

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.asarray(value.max(axis=tuple(range(1, value.ndim - 1))))
