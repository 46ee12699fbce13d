"""Keeps trees from splitting where the rounding of a probability would choose the branch.

Runtimes differ in the last bits of a probability. XGBoost splits exactly at values that occur, and
both libraries split among probabilities so near 1 or 0 that float32 hardly tells them apart.
"""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Trees

# Above this, the other classes' small probabilities say the same with far more precision. On
# MAGIC and Letter, the R² of boosted trees moved by under 0.002 with this cap.
_NEARLY_ONE = np.float32(0.99)
_NEARLY_ZERO = 1e-20  # well above the subnormal numbers, which some runtimes flush
# A probability p is off by about min(p, 1 - p) times its logit's error, plus its own rounding.
_LOGIT_ERROR = 1e-5
_ROUNDING = 4 * np.finfo(np.float32).eps


def coarsened(read: Floats) -> Floats:
    """What trees are fitted on: the same order, with values near 1 and near 0 made equal."""
    capped = np.where((read > _NEARLY_ONE) & (read <= 1), _NEARLY_ONE, read)
    capped[np.abs(read) < _NEARLY_ZERO] = 0
    return capped


def with_clear_thresholds(trees: Trees, read: Floats) -> Trees:
    """For trees fitted on `coarsened(read)`: each threshold midway between two values of `read`.

    Where the two lie within rounding of each other, it moves past the fewest rows to a wider gap.
    """
    threshold, splits = trees.threshold.copy(), trees.left != np.arange(len(trees.left))
    for feature in np.unique(trees.feature[splits]):
        values = np.sort(read[:, feature])
        coarse, size = coarsened(values), np.maximum(np.abs(values[:-1]), np.abs(values[1:]))
        error = _LOGIT_ERROR * np.minimum(size, np.abs(1 - size)) + _ROUNDING * size
        # Each gap is known by the number of rows below it.
        wide = 1 + np.flatnonzero((np.diff(values) > 2 * error) & (np.diff(coarse) > 0))
        nodes = np.flatnonzero(splits & (trees.feature == feature))
        if len(wide):
            rows_below = np.searchsorted(coarse, threshold[nodes])
            nearest = wide[np.searchsorted((wide[:-1] + wide[1:]) / 2, rows_below)]
            threshold[nodes] = (values[nearest - 1] + values[nearest]) / 2
    return replace(trees, threshold=threshold)
