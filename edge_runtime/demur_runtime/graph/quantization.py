"""Affine quantisation, and the integer arithmetic of TFLite Micro's reference kernels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.stored import stored


@stored("quantization", "scale", "zero_point", "bits")
@dataclass(frozen=True)
class Quantization:
    """A signed code of `bits` bits stands for `scale * (code - zero_point)`."""

    scale: float  # rounded to float32, as a TFLite file holds it
    zero_point: int  # 0 with 16 bits, as TFLite's kernels require
    bits: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", float(np.float32(self.scale)))
        zero_points = {8: range(-128, 128), 16: range(1)}.get(self.bits, ())
        if not 0 < self.scale < math.inf or self.zero_point not in zero_points:
            raise ValueError(f"{self} is malformed")

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1)

    @property
    def highest(self) -> int:
        return (1 << self.bits - 1) - 1

    def codes(self, values: Any) -> Integers:
        """The nearest codes, with ties upwards, saturating."""
        steps = np.asarray(np.divide(values, self.scale, dtype=np.float64))
        steps += 0.5
        return self.saturate(np.floor(steps, out=steps) + self.zero_point)

    def values(self, codes: Any) -> Floats:
        steps = np.asarray(np.subtract(codes, self.zero_point, dtype=np.float64))
        steps *= self.scale
        return steps

    def saturate(self, codes: Any, relu: bool = False) -> Integers:
        lowest = self.zero_point if relu else self.lowest
        return np.asarray(np.clip(codes, lowest, self.highest), np.int64)


class Operand(NamedTuple):
    """What integer arithmetic knows of a source before it runs."""

    quantization: Quantization
    shape: tuple[int, ...]  # without the axes of members and rows


class Multiplier(NamedTuple):
    """A positive factor, or an array of them, as `significand * 2 ** (shift - 31)`."""

    significand: Integers  # from 2**30 to 2**31 - 1, or 0
    shift: Integers

    @classmethod
    def of(cls, factor: Any) -> Self:
        fraction, shift = np.frexp(np.asarray(factor, np.float64))
        significand = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carry = significand >> 31
        significand, shift = significand >> carry, shift + carry
        return cls(np.where(shift < -31, 0, significand), np.where(shift < -31, 0, shift))

    @property
    def short_significand(self) -> Integers:
        """The 15 bits that `times_wide` uses."""
        return np.asarray(np.minimum((self.significand + 2**15) >> 16, 2**15 - 1))

    def times(self, x: Any) -> Integers:
        """For 32-bit numbers. It rounds twice."""
        product = high_product(x, self.significand << np.maximum(self.shift, 0))
        return rounding_shift(product, np.maximum(-self.shift, 0))

    def times_wide(self, x: Any) -> Integers:
        """For the 64-bit sums of a layer on 16-bit codes. It rounds once, with ties upwards."""
        shift = 15 - self.shift
        return np.asarray((x * self.short_significand + (1 << shift - 1)) >> shift)


def high_product(a: Any, b: Any) -> Integers:
    """`a * b / 2**31`, with ties upwards."""
    product = np.asarray(np.asarray(a, np.int64) * b)
    product += 2**30
    product >>= 31
    return product


def rounding_shift(x: Any, shift: Any) -> Integers:
    """`x / 2**shift`, with ties away from zero."""
    half = (np.int64(1) << shift) >> 1
    total = np.asarray(x + half)
    total -= x < np.where(half > 0, 0, np.iinfo(np.int64).min)
    total >>= shift
    return total


def rounding_division(x: Any, divisor: Any) -> Integers:
    """`x / divisor`, with ties away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + divisor // 2) // divisor), np.int64)


class Addition(NamedTuple):
    """TFLite's `ADD`: both terms are brought to one fine scale, and their sum to the result's."""

    left_shift: int
    zero_points: tuple[int, int]
    terms: tuple[Multiplier, Multiplier]
    total: Multiplier
    result: Quantization

    @classmethod
    def of(cls, first: Quantization, second: Quantization, result: Quantization) -> Self:
        left_shift, common = 20 if result.bits == 8 else 15, 2 * max(first.scale, second.scale)
        return cls(
            left_shift,
            (first.zero_point, second.zero_point),
            (Multiplier.of(first.scale / common), Multiplier.of(second.scale / common)),
            Multiplier.of(common / (2**left_shift * result.scale)),
            result,
        )

    def apply(self, *codes: Integers, relu: bool = False) -> Integers:
        first, second = (
            multiplier.times((each - zero_point) << self.left_shift)
            for each, zero_point, multiplier in zip(
                codes, self.zero_points, self.terms, strict=True
            )
        )
        return self.result.saturate(self.total.times(first + second) + self.result.zero_point, relu)
