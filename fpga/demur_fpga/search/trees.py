"""Decision trees in fixed point: rounded thresholds and leaves, without idle splits."""

from dataclasses import replace

import numpy as np

from demur_fpga.number_format import tree_nodes
from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Trees, round_to_fraction


def with_fixed_thresholds(trees: Trees, seen: Floats, steps: Floats) -> Trees:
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


def with_fixed_leaves(trees: Trees, fraction: int) -> Trees:
    """The trees with rounded values. A split whose leaves come out equal becomes a leaf."""
    left, places = trees.left.copy(), np.arange(len(trees.left))
    values = np.where((left == places)[:, None], round_to_fraction(trees.values, fraction), 0)
    for _ in range(trees.depth):
        splits = places[left != places]
        one, other = left[splits], left[splits] + 1
        idle = (left[one] == one) & (left[other] == other) & (values[one] == values[other]).all(1)
        values[splits[idle]] = values[one[idle]]
        left[splits[idle]] = splits[idle]
    kept = np.sort(np.concatenate(tree_nodes(replace(trees, left=left))))
    return replace(
        trees,
        roots=np.searchsorted(kept, trees.roots),
        feature=trees.feature[kept],
        threshold=trees.threshold[kept],
        left=np.searchsorted(kept, left[kept]),
        values=values[kept],
        bias=round_to_fraction(trees.bias, fraction),
    )
