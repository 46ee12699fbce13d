"""The operations that only the fixed-point graphs of FPGA designs hold."""

from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations.base import Operation
from demur_runtime.stored import stored


@stored("round", "fraction", "low", "high")
@dataclass(frozen=True, eq=False)
class Round(Operation):
    """To the nearest multiple of `2 ** -fraction`, ties upwards, saturating at the limits.

    Each field is one number, or one for each channel.
    """

    fraction: int | Integers
    low: float | Floats
    high: float | Floats

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        rounded: Floats = np.clip(round_to_fraction(value, self.fraction), self.low, self.high)
        return rounded


@stored("lookup", "fraction", "low", "table")
@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """A function as a table, with an entry for each number that a `Round` before it can give."""

    fraction: int
    low: float
    table: Floats  # from `low` upwards, in steps of `2 ** -fraction`

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.asarray(self.table[np.ldexp(value - self.low, self.fraction).astype(int)])


@stored("global_sum", "factor")
@dataclass(frozen=True, eq=False)
class GlobalSum(Operation):
    """Each channel's sum over all positions, times a factor: a mean that needs no division."""

    factor: float

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.asarray(value.sum(axis=tuple(range(1, value.ndim - 1))) * self.factor)


def round_to_fraction(values: Floats, fraction: int | Integers) -> Floats:
    steps = np.floor(np.ldexp(values.astype(np.float64), fraction) + 0.5)
    return np.asarray(np.ldexp(steps, -fraction))
