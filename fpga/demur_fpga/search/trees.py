"""Decision trees in fixed point: leaves on a grid, without idle splits."""

from dataclasses import replace

import numpy as np

from demur_fpga.number_format import tree_nodes
from demur_runtime.graph.operations import Trees, round_to_grid


def with_grid_leaves(trees: Trees, fraction: int) -> Trees:
    """The trees with rounded values. A split whose leaves come out equal becomes a leaf."""
    left, places = trees.left.copy(), np.arange(len(trees.left))
    values = np.where((left == places)[:, None], round_to_grid(trees.values, fraction), 0)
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
        bias=round_to_grid(trees.bias, fraction),
    )
