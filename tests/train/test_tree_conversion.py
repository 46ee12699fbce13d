import numpy as np
import pytest
import xgboost
from sklearn.tree import DecisionTreeRegressor

from demur_train.students.tree_conversion import from_scikit_learn, from_xgboost


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    rows = (random.normal(size=(600, 4)) * [1, 1e-3, 1e4, 1]).astype(np.float32)
    rows[:, 3] = rows[:, 3] > 0
    targets = np.sin(rows[:, :3] / rows[:, :3].std(axis=0)) + rows[:, 3:]
    return rows, targets.astype(np.float32)


def rows_at_each_split(trees, rows):
    """For each split, rows that reach it, set to its threshold and the floats on either side."""
    edges = []
    waiting = [(root, rows) for root in trees.roots]
    while waiting:
        node, reaching = waiting.pop()
        if trees.left[node] == node:
            continue
        feature, threshold = trees.feature[node], trees.threshold[node]
        below = reaching[:, feature] < threshold
        waiting += [(trees.left[node], reaching[below]), (trees.left[node] + 1, reaching[~below])]
        lower = np.nextafter(threshold, np.float32(-np.inf))
        values = np.nextafter(
            np.float32([lower, threshold] * 2), np.float32([-1e9, -1e9, 1e9, 1e9])
        )
        edges.append(np.tile(reaching[0], (4, 1)))
        edges[-1][:, feature] = values
    return np.concatenate(edges)


@pytest.mark.parametrize("joint", [True, False])
def test_cart_answers_as_scikit_learn_at_each_threshold_and_beside_it(table, joint):
    rows, targets = table
    groups = [targets] if joint else targets.T
    fitted = [DecisionTreeRegressor(random_state=0).fit(rows, group) for group in groups]
    trees = from_scikit_learn(fitted)
    edges = rows_at_each_split(trees, rows)
    expected = np.column_stack([each.predict(edges) for each in fitted]).astype(np.float32)
    assert len(edges) > 2000
    np.testing.assert_array_equal(trees.apply(edges), expected)


def test_a_split_at_0_sends_0_left_with_no_subnormal_threshold():
    trees = from_scikit_learn([DecisionTreeRegressor().fit([[-1], [1]], [3, 5])])
    assert trees.apply(np.float32([[0], [2e-38]])).ravel().tolist() == [3, 5]
    assert trees.threshold[0] >= 2.0**-126


def boosted(rows, targets, strategy, **parameters):
    parameters |= {"multi_strategy": strategy, "max_depth": 5, "nthread": 1}
    return xgboost.train(parameters, xgboost.DMatrix(rows, targets), 8)


@pytest.mark.parametrize(
    ("outputs", "strategy", "parameters"),
    [
        (1, "one_output_per_tree", {"gamma": 0.5, "tree_method": "exact"}),  # prunes its trees
        (3, "one_output_per_tree", {"alpha": 1}),
        (3, "multi_output_tree", {}),
    ],
)
def test_boosted_trees_answer_as_xgboost_at_each_threshold_and_beside_it(
    table, outputs, strategy, parameters
):
    rows, targets = table
    booster = boosted(rows, targets[:, :outputs], strategy, **parameters)
    trees = from_xgboost(booster)
    edges = rows_at_each_split(trees, rows)
    expected = booster.predict(xgboost.DMatrix(edges)).reshape(len(edges), -1)
    assert len(edges) > 200
    np.testing.assert_allclose(trees.apply(edges), expected, atol=1e-6)


def test_a_node_of_cart_holds_the_mean_target_of_its_rows(table):
    rows, targets = table
    trees = from_scikit_learn([DecisionTreeRegressor(max_depth=4).fit(rows, targets)])
    below = rows[:, trees.feature[0]] < trees.threshold[0]
    means = [targets[chosen].mean(axis=0) for chosen in (below | ~below, below, ~below)]
    np.testing.assert_allclose(trees.values[:3], means, atol=1e-5)


def test_the_roots_of_boosted_trees_add_up_to_the_base_of_xgboosts_contributions(table):
    rows, targets = table
    booster = boosted(rows, targets[:, 0], "one_output_per_tree", alpha=5, base_score=3)
    trees = from_xgboost(booster)
    base = booster.predict(xgboost.DMatrix(rows[:1]), pred_contribs=True)[0, -1]
    assert trees.bias + trees.values[trees.roots].sum() == pytest.approx(base, abs=1e-5)
