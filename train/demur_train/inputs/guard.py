"""Learns the range guard's limits for a column, from its own tails and its natural bounds."""

import math
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import pinned_counts

# What loggers and converters write in place of a reading.
_SENTINELS = (-32768, -9999, -999, -127, -99, -1, 999, 9999, 32767, 65535)
_FULL_SCALES = (1, 100, 255, 1023, 4095)  # a share, a percentage, and converters of 8 to 12 bits

# The numbers below are judgements, checked with benchmarks/range_guard.py.
_LEAST_MARGIN, _MOST_MARGIN, _MOST_MARGIN_FOR_FEW_ROWS = 0.1, 1.5, 2.75  # widths of the range
_ROWS_THAT_SHOW_THE_RANGE = 1000
_NEAR = 0.25  # of a margin
_MOST_CODES = 10
_MANY_ROWS, _MANY_SHARE, _FEWEST_ROWS = 20, 0.05, 5  # at an end, to show that it is a bound
_TAIL_ROWS = 10
_MOST_WINDOWS = 20_000
_PINNED_QUANTILE = 0.999  # so that a glitch in training does not switch the guard off
_PINNED_MARGIN = 1 / 16  # of a window, on top of one and a half times that count


class Limits(NamedTuple):
    low: float
    high: float
    codes: bool = False  # a fraction is wrong too


def fit_limits(values: Floats) -> Limits:
    """The limits for finite values that are not all alike."""
    values = np.sort(values.astype(np.float64))
    least, median, most = values[0], values[len(values) // 2], values[-1]
    low = -_beyond(-least, -median, -most, len(values), -1)
    high = _beyond(most, median, least, len(values), 1)
    levels = values[np.append(True, np.diff(values) > 0)]
    whole = bool((np.floor(levels) == levels).all())
    if least >= 0:
        # Zero is a bound, unless a thin tail ends so near it that the next value may cross it.
        tail = values[min(_TAIL_ROWS, len(values) - 1)] - least
        low = max(low, 0 if whole else np.clip(least - 2 * tail, -0.5, 0))
    if most in _FULL_SCALES and _is_piled(values, most):
        high = most
    if not (whole and len(levels) <= _MOST_CODES and len(values) >= _FEWEST_ROWS * len(levels)):
        return Limits(low, high)
    if least in (-1, 0, 1) and most - least <= _MOST_CODES:  # numbered, as 0 and 1, or 1 to 4
        low = least if _is_piled(values, least) else math.floor(low)
        high = most if _is_piled(values, most) else math.ceil(high)
        return Limits(low, high, codes=True)
    # Codes such as 10, 20 and 70 leave numbers out. A coarse sensor's 20 to 24 does not.
    spaced = np.diff(levels).max() > 1 and all(_is_piled(values, level) for level in levels)
    return Limits(math.floor(low), math.ceil(high), True) if spaced else Limits(low, high)


def fit_most_pinned(windows: Floats) -> tuple[int, ...]:
    """For each channel, how many readings may equal a window's highest or its lowest.

    A channel that rests for whole windows in training, as a switch does, may do so later too.
    """
    length = windows.shape[1]
    counts = pinned_counts(windows[:: 1 + len(windows) // _MOST_WINDOWS])
    usual = np.quantile(counts, _PINNED_QUANTILE, axis=0, method="higher")
    most = np.ceil(1.5 * usual + max(2, _PINNED_MARGIN * length)).astype(int)
    return tuple(np.minimum(most, np.maximum(usual, length - 1)).tolist())


def _beyond(end: float, median: float, other_end: float, rows: int, sign: int) -> float:
    """The limit past the upper `end` of values that were multiplied by `sign`.

    The margin is twice the tail from the median, so a skewed column gets much room on its long
    side and little on its short one. Few rows understate a tail, and get up to double.
    """
    width = end - other_end
    margin = np.clip(2 * (end - median), _LEAST_MARGIN * width, _MOST_MARGIN * width)
    margin *= 1 + min(1, _ROWS_THAT_SHOW_THE_RANGE / rows)
    margin = min(margin, _MOST_MARGIN_FOR_FEW_ROWS * width)
    distances = [sign * sentinel - end for sentinel in _SENTINELS]
    return float(end + min([margin, *(0.9 * each for each in distances if each > _NEAR * margin)]))


def _is_piled(values: Floats, level: float) -> bool:
    rows = int(np.count_nonzero(values == level))
    return rows >= min(_MANY_ROWS, max(_FEWEST_ROWS, _MANY_SHARE * len(values)))
