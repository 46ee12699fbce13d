"""TFLite Micro's softmax on codes, and a logarithm that undoes it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from demur_runtime.arrays import Integers
from demur_runtime.graph.quantization import Multiplier, Quantization, high_product, rounding_shift

# TFLite fixes the quantisation of probabilities, for each number of bits.
PROBABILITIES = {8: Quantization(2.0**-8, -128, 8), 16: Quantization(2.0**-15, 0, 16)}
LOGARITHMS = Quantization(math.log(2) / 2048, 0, 16)
LOG2_TABLE = np.round(2048 * np.log2(1 + np.arange(33) / 32)).astype(np.int64)

_ONE = 2**31  # with 31 bits of fraction


def softmax_codes(logits: Integers, source: Quantization) -> Integers:
    behind = logits - logits.max(axis=-1, keepdims=True)
    return (_softmax_8 if source.bits == 8 else _softmax_16)(behind, source.scale)


def logarithm_codes(probabilities: Integers) -> Integers:
    """Of 16-bit probabilities: the leading bit's place, and the rest interpolated in a table."""
    length = _bit_length(np.maximum(probabilities, 1))
    normal = np.maximum(probabilities, 1) << 16 - length
    index, rest = normal >> 10 & 31, normal & 1023
    between = (np.diff(LOG2_TABLE)[index] * rest + 512) >> 10
    return np.asarray((length - 16) * 2048 + LOG2_TABLE[index] + between)


def exponent_multiplier(scale: float) -> Multiplier:
    """Takes a difference of 16-bit logits to the exponential's table, which spans -10 to 0."""
    return Multiplier.of(scale / (10 / 65535))


@cache
def softmax_tables() -> tuple[Integers, Integers]:
    """513 samples each of `exp(x)` from -10 to 0, and of `1 / (1 + x)` from 0 to 1."""
    return _table(np.exp, -10, 0), _table(lambda x: 1 / (1 + x), 0, 1)


def _softmax_16(behind: Integers, scale: float) -> Integers:
    exponentials, reciprocals = softmax_tables()
    powers = _interpolate(exponentials, exponent_multiplier(scale).times(behind) + 32767)
    total = powers.sum(axis=-1, keepdims=True)
    length = _bit_length(total)
    reciprocal = _interpolate(reciprocals, (((total << 31 - length) + 2**13) >> 14) - 3 * 2**15)
    return PROBABILITIES[16].saturate((powers * reciprocal + (1 << length - 2)) >> length - 1, True)


def _table(function: Callable[[Any], Any], low: float, high: float) -> Integers:
    """Each sample is moved by half the error that interpolation makes just after it.

    TFLite Micro works this out in float32, which decides two entries.
    """
    exact = function(np.linspace(low, high, 1025)).astype(np.float32) * np.float32(2**15)
    samples, middles = (np.floor(exact[first::2].astype(np.float64) + 0.5) for first in (0, 1))
    between = (exact[2::2] + samples[:-1].astype(np.float32)).astype(np.float64) / 2
    errors = np.floor(between + 0.5) - middles
    samples[:-1] -= rounding_shift(errors.astype(np.int64), 1)
    return PROBABILITIES[16].saturate(samples)


def _interpolate(table: Integers, x: Integers) -> Integers:
    x = PROBABILITIES[16].saturate(x)
    index = 256 + (x >> 7)
    return np.asarray(table[index] + ((np.diff(table)[index] * (x & 127) + 64) >> 7))


def _softmax_8(behind: Integers, scale: float) -> Integers:
    """In gemmlowp's fixed point: differences have 26 bits of fraction, and their sum 19."""
    multiplier = Multiplier.of(min(scale * 2**26, _ONE - 1))
    differences = -np.arange(256)
    counted = -differences <= (31 * 2**26) >> multiplier.shift
    powers = (_exponential(multiplier.times(differences * counted)) * counted)[-behind]
    total = rounding_shift(powers, 12).sum(axis=-1, keepdims=True)
    length = _bit_length(total)
    shares = high_product(_reciprocal(total << 32 - length), powers)
    return PROBABILITIES[8].saturate(rounding_shift(shares, length + 3) - 128)


def _exponential(x: Integers) -> Integers:
    """A Taylor series about -1/8 for the last quarter, and a factor for each higher bit."""
    last = (x & 2**24 - 1) - 2**24
    y = (last << 5) + 2**28
    square = high_product(y, y)
    higher = rounding_shift(high_product(square, square), 2) + high_product(square, y)
    series = y + rounding_shift(high_product(higher, round(_ONE / 3)) + square, 1)
    middle = round(math.exp(-1 / 8) * _ONE)
    result = middle + high_product(middle, series)
    for power in range(-2, 5):
        factor = round(math.exp(-(2.0**power)) * _ONE)
        result = np.where((last - x) >> 26 + power & 1, high_product(result, factor), result)
    return np.where(x == 0, _ONE - 1, result)


def _reciprocal(x: Integers) -> Integers:
    """Of numbers from 1 to 2, by three steps of Newton's method."""
    half = x >> 1
    estimate = round(48 / 17 * 2**29) + high_product(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate = estimate + (high_product(estimate, 2**29 - high_product(half, estimate)) << 2)
    return np.asarray(np.minimum(estimate << 1, _ONE - 1))


def _bit_length(x: Integers) -> Integers:
    return np.asarray(np.frexp(x)[1], np.int64)
