"""Operations that move numbers without changing them."""

import math
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations.base import Selection
from demur_runtime.stored import stored


@stored("concatenate")
@dataclass(frozen=True, eq=False)
class Concatenate(Selection):
    """The channels of its sources, side by side."""

    def apply(self, *values: Floats) -> Floats:
        return np.concatenate(values, axis=-1)


@stored("reshape", "shape")
@dataclass(frozen=True, eq=False)
class Reshape(Selection):
    """The same numbers in row-major order, in another shape."""

    shape: tuple[int, ...]

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        if min(self.shape) < 1 or math.prod(self.shape) != math.prod(value.shape[1:]):
            raise ValueError(f"{self.name}: {value.shape[1:]} does not fill {self.shape}")
        return value.reshape(len(value), *self.shape)


@stored("pad", "padding")
@dataclass(frozen=True, eq=False)
class Pad(Selection):
    """Zeros around a value."""

    padding: tuple[tuple[int, int], ...]  # before and after, for each axis of the shape

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.pad(value, ((0, 0), *self.padding))
