"""A fixed first layer that sums up each channel of a window by its level and its trend.

A quantity such as wear follows slow changes that are small beside the noise of single readings.
A network on the readings themselves learns that noise by heart, and one on a few sums cannot.
"""

import numpy as np
from numpy.polynomial.legendre import legvander

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_runtime.graph.operations import Affine, Conv, Reshape
from demur_train.networks.parameters import Nodes

TRENDS = "trends"
_DEGREE = 2  # on validation engines of C-MAPSS, a third degree added nothing
FEWEST_READINGS = _DEGREE + 2
_MOST_GAIN = 16  # a judgement


def trend_layer(windows: Floats) -> Nodes:
    """From windows like these, of readings × channels, to four numbers a channel in `TRENDS`.

    They are the coefficients of a least-squares parabola (level, slope and curvature), and how far
    the last reading lies from it. Each is in the units of the readings.
    """
    _, readings, channels = windows.shape
    polynomials = np.linalg.qr(legvander(np.linspace(-1, 1, readings), _DEGREE))[0]
    polynomials *= np.sign(polynomials[-1])
    last = np.eye(1, readings, readings - 1)[0] - polynomials @ polynomials[-1]
    filters = np.column_stack([polynomials / np.sqrt(readings), last]).astype(np.float32)
    # An integer format has one scale for all four, on which a slope would take only a few codes.
    # So each is stretched to the range of the readings, and the next layer takes that back.
    peaks = np.abs(windows.swapaxes(1, 2) @ filters).max(axis=0).ravel()
    gains = 1 / np.maximum(peaks / (peaks.max() or 1), 1 / _MOST_GAIN).astype(np.float32)
    weights = (np.tile(filters, channels) * gains)[None, :, None, :]
    return (
        Reshape("signal", (INPUTS,), (1, readings, channels)),
        Conv("trend_filters", ("signal",), weights, 0 * gains, False, groups=channels),
        Reshape("stretched_trends", ("trend_filters",), gains.shape),
        Affine(TRENDS, ("stretched_trends",), 1 / gains, 0 * gains),
    )
