"""scikit-learn's and XGBoost's regression trees as the `Trees` operation, split for split."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, PROBABILITY, SCORES
from demur_runtime.graph.operations import Trees

SOURCES = (INPUTS, PROBABILITY)  # what the paper's students read


class _Tree(NamedTuple):
    """One tree in its library's numbering, with the root at 0."""

    left: Integers  # negative at a leaf
    right: Integers
    feature: Integers
    threshold: Floats  # float32; an input below it goes left
    values: Floats  # nodes × outputs, read at the leaves only
    rows: Floats  # how many training rows reached each node
    first_output: int


def from_scikit_learn(regressors: Sequence[Any]) -> Trees:
    """Fitted `DecisionTreeRegressor`s, with their outputs side by side."""
    width = regressors[0].n_outputs_
    trees = [
        _Tree(
            tree.children_left,
            tree.children_right,
            tree.feature,
            _first_float_above(tree.threshold),
            tree.value[:, :, 0],
            tree.weighted_n_node_samples,
            number * width,
        )
        for number, tree in enumerate(regressor.tree_ for regressor in regressors)
    ]
    return _joined(trees, np.zeros(len(trees) * width, np.float32))


def from_xgboost(booster: Any) -> Trees:
    """A `Booster` trained on squared error, with one output in each leaf or all of them."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    model = learner["gradient_booster"]["model"]
    trees = []
    for tree, output in zip(model["trees"], model["tree_info"], strict=True):
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        conditions = np.array(tree["split_conditions"], np.float32)
        width = int(tree["tree_param"]["size_leaf_vector"])
        if width == 1:
            values = conditions[:, None]
        else:  # a leaf's right child is its place in a table of leaves
            values = np.reshape(tree["leaf_weights"], (-1, width))[np.where(left < 0, right, 0)]
        feature, rows = np.array(tree["split_indices"]), np.array(tree["sum_hessian"])
        trees.append(_Tree(left, right, feature, conditions, values, rows, output))
    bias = json.loads(learner["learner_model_param"]["base_score"])
    return _joined(trees, np.array(bias, np.float32))


def _first_float_above(thresholds: Floats) -> Floats:
    """scikit-learn sends a float32 left if it is at most a float64, and `Trees` if it is below."""
    nearest = thresholds.astype(np.float32)
    above = np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))
    # The float after 0 is subnormal, and a runtime that flushes it would send 0 to the right.
    return np.where(thresholds == 0, np.finfo(np.float32).smallest_normal, above)


def _joined(trees: Sequence[_Tree], bias: Floats) -> Trees:
    roots, parts = [0], []
    for tree in trees:
        order, left = _level_order(tree)
        split = tree.left[order] >= 0
        feature, threshold = tree.feature[order] * split, np.where(split, tree.threshold[order], 0)
        values = _with_inner_means(tree.values[order], left, tree.rows[order])
        parts.append((feature, threshold, roots[-1] + left, values))
        roots.append(roots[-1] + len(order))
    feature, threshold, left, values = map(np.concatenate, zip(*parts, strict=True))
    outputs = np.array([tree.first_output for tree in trees])
    return Trees(
        SCORES, SOURCES, np.array(roots[:-1]), outputs, feature, threshold, left, values, bias
    )


def _level_order(tree: _Tree) -> tuple[Integers, Integers]:
    """The nodes in an order that puts siblings side by side, and each one's `left` in it."""
    order, left = [0], []
    for place, node in enumerate(order):  # `order` grows as the walk goes
        if tree.left[node] < 0:
            left.append(place)
        else:
            left.append(len(order))
            order += [tree.left[node], tree.right[node]]
    return np.array(order), np.array(left)


def _with_inner_means(values: Floats, left: Integers, rows: Floats) -> Floats:
    """An inner node gets the mean answer of its training rows, from which explanations start."""
    means = values.astype(np.float64)
    for node in np.flatnonzero(left != np.arange(len(left)))[::-1]:
        children = slice(left[node], left[node] + 2)
        means[node] = rows[children] @ means[children] / rows[children].sum()
    return means.astype(np.float32)
