"""What TFLite's integer kernels compute, as operations of a graph whose values are codes.

Runtimes round a product in different ways, so now and then a code of theirs differs by one.
"""

from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.backends.tflite_integer import split_codes
from demur_runtime.graph.operations import Operation, softmax


@dataclass(frozen=True, eq=False)
class CodedDense(Operation):
    """A dense layer on codes. Saturation at the lowest code serves as its ReLU."""

    weights: Floats  # inputs × outputs; whole numbers from -127 to 127
    bias: Floats  # outputs; whole numbers
    multiplier: Floats  # outputs, float32
    bits: int

    def apply(self, *values: Floats) -> Floats:
        total = np.concatenate(values, axis=-1) @ self.weights + self.bias
        reach = 2 ** (self.bits - 1)
        return np.asarray(np.clip(np.floor(total * self.multiplier + 0.5), -reach, reach - 1))


@dataclass(frozen=True, eq=False)
class Top(Operation):
    """The largest code of its sources, with width 1."""

    def apply(self, *values: Floats) -> Floats:
        return np.asarray(np.concatenate(values, axis=-1).max(axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class RunnerUp(Operation):
    """The second largest code, with width 1."""

    def apply(self, *values: Floats) -> Floats:
        return np.sort(values[0], axis=-1)[..., [-2]]


@dataclass(frozen=True, eq=False)
class Smaller(Operation):
    """Each code of the first source, or the one code of the second if that is smaller."""

    def apply(self, *values: Floats) -> Floats:
        return np.asarray(np.minimum(*values))


@dataclass(frozen=True, eq=False)
class CodedSoftmax(Operation):
    """Probabilities on the grid that TFLite fixes for them, from logits with the step `step`."""

    step: float
    bits: int

    @property
    def grid(self) -> tuple[float, int]:
        """The step and the zero of the result."""
        return (2.0**-8, -128) if self.bits == 8 else (2.0**-15, 0)

    def apply(self, *values: Floats) -> Floats:
        step, zero = self.grid
        codes = np.floor(softmax(values[0] * self.step) / step + 0.5) + zero
        return np.asarray(np.minimum(codes, 2 ** (self.bits - 1) - 1))


@dataclass(frozen=True, eq=False)
class Steps(Operation):
    """The rounded inputs, counted in steps of their grid, and split as `split_codes` does."""

    fraction: int
    numbers: int
    split: int

    def apply(self, *values: Floats) -> Floats:
        return split_codes(np.ldexp(values[0], self.fraction), self.numbers, self.split)


@dataclass(frozen=True, eq=False)
class Decode(Operation):
    """The value that codes stand for: `step * (code - zero)`."""

    step: float
    zero: float

    def apply(self, *values: Floats) -> Floats:
        return (values[0] - self.zero) * self.step
