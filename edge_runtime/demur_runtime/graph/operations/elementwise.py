"""Operations that treat each number on its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations.base import Operation
from demur_runtime.graph.quantization import Addition, Multiplier, Operand
from demur_runtime.stored import stored

# NumPy has no erf, so GELU takes the normal distribution's tail from formula 26.2.17 of
# Abramowitz and Stegun, which is good to 7.5e-8. The highest power comes first.
TAIL_RATE = 0.2316419
TAIL_SERIES = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153)


@stored("add", "relu")
@dataclass(frozen=True, eq=False)
class Add(Operation):
    """The sum of two values with equally many axes. An axis of size 1 is broadcast."""

    relu: bool = False

    def apply(self, *values: Floats) -> Floats:
        total: Floats = np.add(*_pair(self, values))
        return np.maximum(total, 0.0, out=total) if self.relu else total

    def addition(self, sources: Sequence[Operand]) -> Addition:
        return Addition.of(sources[0].quantization, sources[1].quantization, self.result)

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        return self.addition(sources).apply(*codes, relu=self.relu)


@stored("multiply")
@dataclass(frozen=True, eq=False)
class Multiply(Operation):
    """The product of two values with equally many axes. An axis of size 1 is broadcast."""

    def apply(self, *values: Floats) -> Floats:
        return np.asarray(np.multiply(*_pair(self, values)))

    def multiplier(self, sources: Sequence[Operand]) -> Multiplier:
        first, second = (source.quantization for source in sources)
        return Multiplier.of(first.scale * second.scale / self.result.scale)

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        first, second = (source.quantization.zero_point for source in sources)
        product = self.multiplier(sources).times((codes[0] - first) * (codes[1] - second))
        return self.result.saturate(product + self.result.zero_point)


@stored("activation", "function", "slope", "table")
@dataclass(frozen=True, eq=False)
class Activation(Operation):
    """On codes it is a table. Without one, `relu` and `relu6` hold the codes between `limits`."""

    function: str  # one of `ACTIVATIONS`
    slope: float = 0.0  # of `leaky_relu` below zero
    table: Integers | None = None  # the result for each 8-bit code, from -128 upwards

    def __post_init__(self) -> None:
        if self.function not in ACTIVATIONS or not math.isfinite(self.slope):
            raise ValueError(f'{self.name}: there is no activation "{self.function}"')

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return ACTIVATIONS[self.function](value, self.slope)

    @property
    def limits(self) -> tuple[int, int]:
        result = self.result
        highest = int(result.codes(6.0)) if self.function == "relu6" else result.highest
        return result.zero_point, highest

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        source = sources[0].quantization
        if self.table is None:
            self._require(source == self.result and self.function in ("relu", "relu6"))
            return np.asarray(codes[0].clip(*self.limits))
        self._require(source.bits == self.result.bits == 8 and self.table.shape == (256,))
        return self.result.saturate(self.table[codes[0] + 128])


def sigmoid(x: Floats) -> Floats:
    return np.asarray(1.0 / (1.0 + np.exp(np.minimum(-x, 80.0))))  # the limit prevents overflow


def _normal_cdf(x: Floats) -> Floats:
    t = 1 / (1 + TAIL_RATE * np.abs(x))
    series = np.polyval(np.array(TAIL_SERIES, t.dtype), t)
    tail = t * series * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return np.asarray(np.where(x < 0, tail, 1 - tail))


ACTIVATIONS: dict[str, Callable[[Floats, float], Floats]] = {
    "relu": lambda x, _: np.maximum(x, 0.0),
    "relu6": lambda x, _: np.clip(x, 0.0, 6.0),
    "leaky_relu": lambda x, slope: np.where(x < 0, slope * x, x),
    "tanh": lambda x, _: np.tanh(x),
    "sigmoid": lambda x, _: sigmoid(x),
    "gelu": lambda x, _: x * _normal_cdf(x),
    "gelu_tanh": lambda x, _: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "swish": lambda x, _: x * sigmoid(x),
    "hard_swish": lambda x, _: x * np.clip(x + 3.0, 0.0, 6.0) / 6.0,
}


def _pair(node: Operation, values: tuple[Floats, ...]) -> tuple[Floats, Floats]:
    first, second = values
    if first.ndim != second.ndim:
        raise ValueError(f"{node.name}: its sources differ in their number of axes")
    return first, second
