"""Moves the thresholds of decision trees to where rounded inputs are split as exact ones were."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Trees


def with_grid_thresholds(trees: Trees, seen: Floats, steps: Floats) -> Trees:
    """The trees for inputs that are rounded to `steps`, which is 0 for one that is not.

    All values that round as a threshold does go one way: that of most of them in `seen`.
    """
    threshold = trees.threshold.copy()
    for feature in np.intersect1d(trees.feature, np.flatnonzero(steps)):
        step, splits = steps[feature], trees.feature == feature
        exact = trees.threshold[splits]
        nearest = np.floor(exact / step + 0.5) * step
        column = np.sort(seen[:, feature].astype(np.float32))
        start, middle, end = np.searchsorted(
            column, [nearest - step / 2, exact, nearest + step / 2]
        )
        lead = (middle - start) - (end - middle)
        threshold[splits] = nearest + step * np.where(lead == 0, nearest < exact, lead > 0)
    return replace(trees, threshold=threshold)
