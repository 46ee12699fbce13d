"""Quantisers whose precision is learned by gradient descent.

They follow HGQ (Sun et al., 2024). A rounding error is about proportional to the step, so its
derivative by the step's base-2 logarithm is taken as `ln 2` times the error itself.
"""

import math
from typing import NamedTuple

from demur_train.training.differentiable import straight_through_round
from demur_train.training.quiet_tensorflow import Tensor, tf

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


class Format(NamedTuple):
    """Limits and a step, with the gradients of the widths that they come from."""

    low: Tensor
    high: Tensor
    step: Tensor
    error_gain: Tensor  # zero, with the gradient by which the fraction scales a rounding error

    @classmethod
    def of(cls, widths: Widths, wanted_fraction: Tensor) -> "Format":
        """The gradient is that of the error which the fraction before its rounding would give.

        So it comes to rest where a bit is worth its price, and does not hover between two widths.
        """
        step = tf.stop_gradient(_exact_power(-widths.fraction))
        top = tf.stop_gradient(_exact_power(widths.integer))
        top *= 1 + math.log(2) * _change(widths.integer)
        scale = tf.stop_gradient(power_of_two(2 * (widths.fraction - wanted_fraction)))
        gain = -math.log(2) * tf.minimum(scale, 2.0) * _change(wanted_fraction)
        return cls(-widths.signed * top, top - step, step, gain)

    def round(self, value: Tensor) -> Tensor:
        held = tf.where(value <= self.low, self.low, tf.where(value > self.high, self.high, value))
        exact = tf.stop_gradient(held)
        nearest = tf.floor(exact / self.step + 0.5) * self.step
        return nearest + (held - exact) + (nearest - exact) * self.error_gain


def power_of_two(exponent: Tensor) -> Tensor:
    return tf.exp(math.log(2) * exponent)


def _exact_power(whole: Tensor) -> Tensor:
    return tf.bitcast((tf.cast(whole, tf.int32) + 127) * (1 << 23), tf.float32)


def _change(parameter: Tensor) -> Tensor:
    """Zero, with a gradient of 1."""
    return parameter - tf.stop_gradient(parameter)
