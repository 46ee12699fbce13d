"""What every operation has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.stored import stored


@stored(None, "name", "sources")
@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """Computes the value `name` from the values named in `sources`."""

    name: str
    sources: tuple[str, ...]

    @abstractmethod
    def apply(self, *values: Floats) -> Floats:
        """The definition, on values of rows × shape. Sources that do not fit are a `ValueError`."""

    @property
    def macs(self) -> int:
        """Multiply-adds for one position of the result."""
        return 0


@stored(None, "weights", "bias", "relu", "members")
@dataclass(frozen=True, eq=False)
class Layer(Operation):
    """An operation with weights. With `members`, its arrays and values have that first axis."""

    weights: Floats  # the outputs are the last axis
    bias: Floats  # outputs
    relu: bool
    members: int = field(default=0, kw_only=True)

    def member(self, index: int) -> Self:
        """The plain layer of one member."""
        if not self.members:
            return self
        return replace(self, weights=self.weights[index], bias=self.bias[index], members=0)

    @property
    def macs(self) -> int:
        return self.weights.size

    def _require_weights(self, axes: int) -> None:
        first = (self.members,) if self.members else ()
        shape = self.weights.shape
        if shape[:-axes] != first or len(shape) < axes or self.bias.shape != (*first, shape[-1]):
            raise ValueError(f"{self.name}: weights and bias differ in shape")
        if not (np.isfinite(self.weights).all() and np.isfinite(self.bias).all()):
            raise ValueError(f"{self.name}: weights must be finite")
