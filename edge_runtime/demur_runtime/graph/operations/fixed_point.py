"""The operations that only the fixed-point graphs of FPGA designs hold."""

from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations.base import Operation
from demur_runtime.stored import stored


@stored("round", "fraction", "low", "high")
@dataclass(frozen=True, eq=False)
class Round(Operation):
    """To the nearest multiple of `2 ** -fraction`, ties upwards, saturating at the limits."""

    fraction: int
    low: float
    high: float

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        rounded: Floats = np.clip(round_to_grid(value, self.fraction), self.low, self.high)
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


def round_to_grid(values: Floats, fraction: int) -> Floats:
    steps = np.floor(np.ldexp(values.astype(np.float64), fraction) + 0.5)
    return np.asarray(np.ldexp(steps, -fraction))
