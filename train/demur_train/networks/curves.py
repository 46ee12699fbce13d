"""Curves as straight pieces, which dense layers with ReLUs compute in every format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Dense

_LEAST_PIECE = 0.01  # of all pieces together; a shorter one would be too steep for 8-bit weights


def layer(name: str, sources: Sequence[str], weights: Any, bias: Any, relu: bool = False) -> Dense:
    """A dense layer from plain numbers. A vector of weights makes one output."""
    matrix = np.array(weights, dtype=np.float32)
    matrix = matrix.reshape(len(matrix), -1)
    biases = np.broadcast_to(np.float32(bias), matrix.shape[1]).copy()
    return Dense(name, tuple(sources), matrix, biases, relu)


def bends(knots: Floats, values: Floats) -> Floats:
    """The weights of ReLUs at all but the last knot that join these points, up to a constant."""
    return np.diff(np.diff(values) / np.diff(knots), prepend=0)


def upper_quantiles(scores: Floats, tails: Floats) -> tuple[Floats, Floats]:
    """Two or more rising knots, each with the share of the scores above it, of falling `tails`.

    Of knots that nearly coincide, as tied scores make them, only the highest is kept.
    """
    knots = np.quantile(scores, 1 - tails)
    least = max(_LEAST_PIECE * (knots[-1] - knots[0]), 1e-4)
    kept = [len(knots) - 1]
    for index in reversed(range(len(knots) - 1)):
        if knots[kept[0]] - knots[index] >= least:
            kept.insert(0, index)
    if len(kept) == 1:
        return knots[-1] + np.array([0.0, 1.0]), tails[[0, -1]]
    return knots[kept], tails[kept]
