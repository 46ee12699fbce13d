"""Chooses what the codes of each value stand for, from the values that training rows reach."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import MARGIN_FLOOR

# With 16 bits there is room for rows far beyond those of training. With 8 there is none.
_HEADROOM = {8: 1.0, 16: 8.0}
_SHARES = np.linspace(1, 0.25, 16)  # of the largest value, as candidates for a range
_LEAST_SHARE = 0.05  # a unit that training hardly stirs may still wake on other rows
_LEAST_REACH = 1e-3
_BAND_RATIO = 4.0  # with more, the next layer's weights for the finest band grow too coarse
_LEAST_INPUT_REACH = 2.0
_NEGLIGIBLE_SCORE = -9.0  # an uncertainty of 0.00006
_ONE_BELOW_THE_TOP = 4  # a flag's code is 2**-4 of the span of codes, as a usual number's is


class Grid(NamedTuple):
    """A code stands for `step * (code - zero)`. Each field has an entry for each unit."""

    step: Floats
    zero: Floats


def uniform_grid(width: int, step: float, zero: float) -> Grid:
    return Grid(np.full(width, step), np.full(width, zero))


def input_fraction(bits: int) -> int:
    return bits - _ONE_BELOW_THE_TOP


def rescaled(encoding: Encoding, inputs: Floats, bits: int, split: int) -> Encoding:
    """The encoding with gains that make each numeric column fill the range of codes."""
    count = len(encoding.numeric)
    reach = np.abs(inputs[:, :count]).max(axis=0) * _HEADROOM[bits]
    limits = np.abs(encoding.inputs(np.stack([encoding.low, encoding.high]))[:, :count]).max(axis=0)
    reach = np.minimum(np.maximum(reach, _LEAST_INPUT_REACH), limits).clip(_LEAST_REACH)
    if bits == 8:
        reach = _least_error_reach(np.abs(inputs[:, :count]), reach, 127 * split)
    gain = encoding.gain.astype(np.float64)
    gain[encoding.numeric] *= (2 ** (bits - 1) - 1) / 2 ** input_fraction(bits) / reach
    return replace(encoding, gain=gain.clip(-3e38, 3e38).astype(np.float32))


def relu_grid(values: Floats, bits: int) -> Grid:
    """Each unit has a step of its own, which the next layer's weights undo."""
    levels, reach = 2**bits - 1, values.max(axis=0)
    if bits == 8:
        reach = _least_error_reach(values, reach.clip(_LEAST_REACH), levels)
    reach = reach.clip(max(_LEAST_SHARE * reach.mean(), _LEAST_REACH)) * _HEADROOM[bits]
    return Grid(reach / levels, np.full(len(reach), -(2.0 ** (bits - 1))))


def in_bands(grid: Grid, bands: int, bits: int) -> tuple[Grid, Floats]:
    """A ReLU's grid cut into bands whose values add up to the unit's, and where each begins.

    The lowest band has the finest step, so rare large values leave the usual ones their precision.
    """
    tops = _BAND_RATIO ** np.arange(1.0 - bands, 1)
    floors = np.append(0, tops[:-1])
    steps = np.outer(tops - floors, grid.step).ravel()
    return Grid(steps, np.tile(grid.zero, bands)), np.outer(floors, grid.step).ravel() * (
        2**bits - 1
    )


def shared_grid(values: Floats, bits: int) -> Grid:
    """One grid for all units, so that their codes compare. TFLite wants int16's zero at 0."""
    low, high = min(values.min(), 0), max(values.max(), _LEAST_REACH)
    if bits == 16:
        return uniform_grid(values.shape[1], max(-low, high) * _HEADROOM[bits] / 32767, 0)
    step = (high - low) / 255
    return uniform_grid(values.shape[1], step, -128 - round(low / step))


def score_grid(scores: Floats, bits: int) -> Grid:
    """Spends no codes on scores whose uncertainty is too small to tell from none."""
    floor = min(_NEGLIGIBLE_SCORE, float(np.median(scores.max(axis=1))) - 1)
    return shared_grid(scores.clip(floor) if bits == 8 else scores, bits)


def logit_grid(logits: Floats, bits: int, share: float) -> Grid:
    """For logits about zero, of which only the gaps count, and the small ones most.

    Zero lies between two codes, so that rounding never makes two classes of a pair tie.
    """
    reach = max(float(np.abs(logits).max()), _LEAST_REACH)
    if bits == 16:
        return uniform_grid(logits.shape[1], reach * _HEADROOM[bits] / 32767, -0.5)

    def odds(values: Floats) -> Floats:
        return np.asarray(np.exp((values - values.max(axis=1, keepdims=True)) / 2))

    steps = np.geomspace(reach, reach / 16, 24) / 127.5
    rounded = (np.clip(np.floor(logits / step), -128, 127) * step for step in steps)
    errors = [np.mean((odds(each) - odds(logits)) ** 2) for each in rounded]
    return uniform_grid(logits.shape[1], share * steps[np.argmin(errors)], -0.5)


def gap_grid(width: int, logit_step: float, bits: int) -> Grid:
    """Gaps saturate at their floor, or where those of the logits' codes end."""
    step = min(logit_step, -MARGIN_FLOOR / (2**bits - 1))
    return uniform_grid(width, step, 2 ** (bits - 1) - 1)


def _least_error_reach(sizes: Floats, largest: Floats, levels: int) -> Floats:
    """For each unit, the range for which saturating and rounding cost least together."""
    active = (sizes > 0).mean(axis=0)
    errors = [
        np.mean(np.maximum(sizes - share * largest, 0) ** 2, axis=0)
        + active * (share * largest / levels) ** 2 / 12
        for share in _SHARES
    ]
    return np.asarray(_SHARES[np.argmin(errors, axis=0)] * largest)
