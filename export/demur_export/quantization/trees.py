"""Moves the thresholds of decision trees to where rounded inputs are split as exact ones were."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Trees


def with_matched_thresholds(trees: Trees, exact: Floats, rounded: Floats, scales: Floats) -> Trees:
    """Each split sends about as many of these rows left as before, and moves no more than it must.

    That takes up the bias of an integer softmax, whose probabilities never quite reach 0 or 1.
    """
    threshold = trees.threshold.astype(np.float64)
    for feature in np.unique(trees.feature):
        splits, scale = trees.feature == feature, scales[feature]
        wanted = np.searchsorted(np.sort(exact[:, feature].astype(np.float32)), threshold[splits])
        levels, counts = np.unique(np.round(rounded[:, feature] / scale), return_counts=True)
        # A cut before level `i` sends `before[i]` rows left.
        before = np.append(0, np.cumsum(counts))
        cut = np.searchsorted((before[:-1] + before[1:]) / 2, wanted)
        bounds = np.concatenate([[-np.inf], levels, [np.inf]])
        first_right = np.round(threshold[splits] / scale + 0.5).clip(
            bounds[cut] + 1, bounds[cut + 1]
        )
        threshold[splits] = (first_right - 0.5) * scale
    return replace(trees, threshold=threshold.astype(np.float32))
