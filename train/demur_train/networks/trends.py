"""A fixed first layer that sums up each channel of a window by its level and its trend.

A quantity such as wear follows slow changes that are small beside the noise of single readings.
A network on the readings themselves learns that noise by heart, and one on a few sums cannot.
"""

import numpy as np
from numpy.polynomial.legendre import legvander

from demur_runtime.graph import INPUTS
from demur_runtime.graph.operations import Conv, Reshape
from demur_train.networks.architecture import Shape
from demur_train.networks.parameters import Nodes

TRENDS = "trends"
_DEGREE = 2  # on validation engines of C-MAPSS, a third degree added nothing
FEWEST_READINGS = _DEGREE + 2


def trend_layer(input_shape: Shape) -> Nodes:
    """From readings × channels to four numbers for each channel, in the flat value `TRENDS`.

    They are the coefficients of a least-squares parabola (level, slope and curvature), and how far
    the last reading lies from it. Each is in the units of the readings.
    """
    readings, channels = input_shape
    polynomials = np.linalg.qr(legvander(np.linspace(-1, 1, readings), _DEGREE))[0]
    polynomials *= np.sign(polynomials[-1])
    last = np.eye(1, readings, readings - 1)[0] - polynomials @ polynomials[-1]
    filters = np.column_stack([polynomials / np.sqrt(readings), last]).astype(np.float32)
    weights = np.tile(filters, channels)[None, :, None, :]
    bias = np.zeros(weights.shape[-1], np.float32)
    return (
        Reshape("signal", (INPUTS,), (1, readings, channels)),
        Conv("trend_filters", ("signal",), weights, bias, False, groups=channels),
        Reshape(TRENDS, ("trend_filters",), bias.shape),
    )
