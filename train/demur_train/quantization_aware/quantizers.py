"""Quantisers whose precision is learned by gradient descent.

They follow HGQ (Sun et al., 2024). A rounding error is about proportional to the step, so its
derivative by the step's base-2 logarithm is taken as `ln 2` times the error itself.
"""

import math
from typing import NamedTuple

from demur_train.differentiable import straight_through_round
from demur_train.quiet_tensorflow import Tensor, tf

_MOST_DIGITS = 5  # which hold a weight to about one part in 10,000
_HALF_MANTISSA, _SIGN_AND_EXPONENT = 1 << 22, -(1 << 23)  # of a float32's bits


class Digits(NamedTuple):
    weights: Tensor
    count: Tensor  # of powers of two in each weight, with no gradient


class Widths(NamedTuple):
    """A format for each channel, or one for all. Both numbers are whole, with a gradient of 1."""

    fraction: Tensor
    integer: Tensor  # bits above the binary point, without the sign
    signed: Tensor  # 0 or 1

    @classmethod
    def nearest(cls, fraction: Tensor, integer: Tensor, signed: Tensor) -> "Widths":
        integer = straight_through_round(integer, 0)
        return cls(tf.maximum(straight_through_round(fraction, 0), 1 - integer), integer, signed)

    @property
    def bits(self) -> Tensor:
        return self.fraction + self.integer + self.signed


def few_digits(weights: Tensor, log_tolerance: Tensor) -> Digits:
    """Each weight as a sum of powers of two, added until it is within `2 ** log_tolerance`.

    Each power is an adder in logic. A weight within the tolerance of zero is pruned.
    """
    tolerance, exact = tf.stop_gradient(power_of_two(log_tolerance)), tf.stop_gradient(weights)
    rest, count = exact, tf.zeros_like(exact)
    for _ in range(_MOST_DIGITS):
        nearest = (tf.bitcast(rest, tf.int32) + _HALF_MANTISSA) & _SIGN_AND_EXPONENT
        taken = tf.cast(tf.abs(rest) > tolerance, tf.float32)
        rest, count = rest - taken * tf.bitcast(nearest, tf.float32), count + taken
    change = (weights - exact) - math.log(2) * rest * _change(log_tolerance)
    return Digits((exact - rest) + change, count)


def rounded(value: Tensor, widths: Widths, wanted_fraction: Tensor) -> Tensor:
    """The value in a format, saturating. `wanted_fraction` is the fraction before it was rounded.

    The gradient is that of the error which the wanted fraction would give. So that fraction comes
    to rest where a bit is worth its price, and does not hover between two widths.
    """
    step = tf.stop_gradient(_exact_power(-widths.fraction))
    top = tf.stop_gradient(_exact_power(widths.integer))
    top *= 1 + math.log(2) * _change(widths.integer)
    low, high = -widths.signed * top, top - step
    held = tf.where(value <= low, low, tf.where(value > high, high, value))
    exact = tf.stop_gradient(held)
    nearest = tf.floor(exact / step + 0.5) * step
    scale = tf.stop_gradient(power_of_two(2 * (widths.fraction - wanted_fraction)))
    by_fraction = -math.log(2) * tf.minimum(scale, 2.0) * _change(wanted_fraction)
    return nearest + (held - exact) + (nearest - exact) * by_fraction


def power_of_two(exponent: Tensor) -> Tensor:
    return tf.exp(math.log(2) * exponent)


def _exact_power(whole: Tensor) -> Tensor:
    return tf.bitcast((tf.cast(whole, tf.int32) + 127) * (1 << 23), tf.float32)


def _change(parameter: Tensor) -> Tensor:
    """Zero, with a gradient of 1."""
    return parameter - tf.stop_gradient(parameter)
