"""Chooses what the codes of a value stand for, from what it is on the calibration rows."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import MARGIN_FLOOR
from demur_runtime.graph.quantization import Quantization

# The range of a value, over the largest that calibration saw. A row that needs more abstains.
HEADROOM = {8: 1.25, 16: 4.0}
LEAST_REACH = 1e-3

_NEGLIGIBLE_SCORE = -9.0  # an uncertainty of 0.00006


def spanning(low: float, high: float, bits: int) -> Quantization:
    """The finest quantisation that holds these limits and zero."""
    low, high = min(float(low), 0), max(float(high), 0)
    if bits == 16:
        return Quantization(max(-low, high, LEAST_REACH) / 32767, 0, bits)
    scale = max(high - low, LEAST_REACH) / 255
    return Quantization(scale, -128 - round(low / scale), bits)


def with_headroom(values: Floats, bits: int, signed: bool) -> Quantization:
    """A signed value gets room on both sides of zero, even if calibration saw only one."""
    room = max(float(np.abs(values).max()), LEAST_REACH) / 16
    low, high = min(values.min(), -room) * signed, max(values.max(), room)
    return spanning(low * HEADROOM[bits], high * HEADROOM[bits], bits)


def for_scores(scores: Floats, bits: int, threshold: float | None) -> Quantization:
    """For a value that is only reported, or compared with a threshold, so that it may saturate.

    No codes go to scores whose uncertainty is too small to tell from none.
    """
    floor = min(_NEGLIGIBLE_SCORE, float(np.median(scores.max(axis=1))) - 1)
    low, high = max(scores.min(), floor if bits == 8 else 4 * floor), scores.max()
    if threshold is not None:
        low, high = min(low, threshold), max(high, threshold)
    room = (high - low) * (1 / 32 if bits == 8 else 1)
    return spanning(low - room, high + room, bits)


def for_logits(logits: Floats, bits: int, share: float, offsets: Floats) -> Quantization:
    """For logits about zero, of which only the margins count, and the small ones most.

    `offsets` are what the costs of mistakes add to them before the label is chosen.
    """
    reach = max(float(np.abs(logits).max()), LEAST_REACH)
    if bits == 16:
        leading = 0 if logits.shape[1] == 2 else np.abs(np.sort(logits)[:, -2:]).max()
        return spanning(0, 2 * max(leading, -MARGIN_FLOOR), bits)

    def odds(values: Floats) -> Floats:
        return np.asarray(np.exp((values - values.max(axis=1, keepdims=True)) / 2))

    scales, exact = np.geomspace(reach, reach / 16, 24) / 127.5, odds(logits)
    rounded = (np.clip(np.floor(logits / scale), -128, 127) * scale for scale in scales)
    errors = [np.mean((odds(each) - exact) ** 2) for each in rounded]
    scale, boundary = share * scales[np.argmin(errors)], np.ptp(offsets) / 2
    if len(offsets) == 2 and boundary > scale:  # so that the label changes just where a code does
        scale = boundary / (boundary // scale)
    return Quantization(scale, 0, bits)
