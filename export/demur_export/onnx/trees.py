"""Trees as the attributes of ONNX's `TreeEnsembleRegressor`."""

from typing import Any

import numpy as np

from demur_runtime.graph.operations import Trees


def tree_attributes(trees: Trees) -> dict[str, Any]:
    """ONNX lists each tree's nodes together, root first, and numbers them within the tree."""
    left = trees.left.tolist()
    tree_of, number, place, child = [], [], [], []
    for tree, root in enumerate(trees.roots.tolist()):
        reached = [root]
        for index, node in enumerate(reached):  # which grows as children are found
            splits = left[node] != node
            tree_of.append(tree)
            number.append(index)
            place.append(node)
            child.append(len(reached) if splits else 0)
            if splits:
                reached += [left[node], left[node] + 1]
    width = trees.values.shape[1]
    leaves = np.repeat(np.flatnonzero(np.equal(child, 0)), width)
    outputs = np.resize(np.arange(width), len(leaves))
    leaf_trees = np.take(tree_of, leaves)
    return {
        "n_targets": len(trees.bias),
        "nodes_treeids": tree_of,
        "nodes_nodeids": number,
        "nodes_modes": ["BRANCH_LT" if each else "LEAF" for each in child],
        "nodes_featureids": trees.feature[place].tolist(),
        "nodes_values": trees.threshold[place].tolist(),
        "nodes_truenodeids": child,
        "nodes_falsenodeids": [each + 1 if each else 0 for each in child],
        "target_treeids": leaf_trees.tolist(),
        "target_nodeids": np.take(number, leaves).tolist(),
        "target_ids": (trees.first_output[leaf_trees] + outputs).tolist(),
        "target_weights": trees.values[np.take(place, leaves), outputs].astype(float).tolist(),
    }
