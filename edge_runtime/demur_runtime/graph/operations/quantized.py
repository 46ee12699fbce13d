"""The operations that only integer graphs hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.integer_softmax import LOGARITHMS, PROBABILITIES, logarithm_codes
from demur_runtime.graph.operations.base import Operation
from demur_runtime.graph.quantization import Multiplier, Operand, Quantization
from demur_runtime.stored import stored


@stored("quantize", "split", "numbers")
@dataclass(frozen=True, eq=False)
class Quantize(Operation):
    """Real numbers to codes, or codes to those of another quantisation.

    With a `split` above 1, the first `numbers` channels each get a second one at the end. It holds
    what the first rounded away, in steps that are `split` times finer.
    """

    split: int = 1
    numbers: int = 0

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.concatenate([value, 0 * value[..., : self.numbers]], axis=-1)

    @property
    def one(self) -> float:
        """What a real number is multiplied by, in float32, before it is rounded.

        It is an `int` if it is whole, so that generated files write it as one.
        """
        one = float(np.float32(self.split / self.result.scale))
        return int(one) if one.is_integer() else one

    def steps(self, value: Floats) -> Integers:
        """`value * one`, rounded with ties upwards, and saturated."""
        result = self.result
        steps = np.floor((value * self.one).astype(np.float32).astype(np.float64) + 0.5)
        highest = (result.highest - result.zero_point) * self.split
        lowest = -highest if self.split > 1 else result.lowest - result.zero_point
        return np.asarray(np.minimum(np.maximum(steps, lowest), highest), np.int64)

    def quantize(self, value: Floats) -> Integers:
        """The codes of real numbers."""
        fine = self.steps(value)
        if self.split == 1:
            return fine + self.result.zero_point
        coarse = (fine + self.split // 2) // self.split
        return np.concatenate([coarse, (fine - self.split * coarse)[..., : self.numbers]], axis=-1)

    def multiplier(self, sources: Sequence[Operand]) -> Multiplier:
        return Multiplier.of(sources[0].quantization.scale / self.result.scale)

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        steps = self.multiplier(sources).times(codes[0] - sources[0].quantization.zero_point)
        return self.result.saturate(steps + self.result.zero_point)


@stored("saturation")
@dataclass(frozen=True, eq=False)
class Saturation(Operation):
    """With width 1: the code 1 if any code of its sources lies outside `inner_codes`, else 0."""

    @staticmethod
    def inner_codes(source: Quantization) -> tuple[int, int]:
        """The least and the most. A lowest code that stands for zero is a ReLU's, and is exact."""
        return source.lowest + (source.zero_point > source.lowest), source.highest - 1

    def apply(self, *values: Floats) -> Floats:
        return np.zeros((len(values[0]), 1))

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        found = np.zeros((len(codes[0]), 1), np.int64)
        for source, each in zip(sources, codes, strict=True):
            least, most = self.inner_codes(source.quantization)
            outside = (each < least) | (each > most)
            found[:, 0] |= outside.any(axis=tuple(range(1, each.ndim)))
        return found


@stored("logarithm")
@dataclass(frozen=True, eq=False)
class Logarithm(Operation):
    """Probabilities to logits, for sampled members' mean."""

    def apply(self, *values: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(values[0], PROBABILITIES[16].scale)))

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        self._require(sources[0].quantization == PROBABILITIES[16] and self.result == LOGARITHMS)
        return logarithm_codes(codes[0])
