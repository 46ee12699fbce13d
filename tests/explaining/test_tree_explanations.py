from dataclasses import replace

import numpy as np
import pytest
import xgboost
from sklearn.tree import DecisionTreeRegressor

import demur
import synthetic
from demur_export.reference_rows import ordinary_rows
from demur_runtime.graph.operations import Trees
from demur_train.students.tree_conversion import from_scikit_learn, from_xgboost
from synthetic_teachers import untrained

GRAPH = synthetic.paper_graph()
ROWS = ordinary_rows(GRAPH.encoding, 800, seed=2)
READ = np.hstack(GRAPH.values(ROWS, "inputs", "probability")).astype(np.float32)
TARGETS = np.outer(0.1 * (READ[:, 0] > 0) + 0.2 * READ[:, 7] + 0.1 * READ[:, -1], [1, 0.5, 0.25])


def model_with(trees):
    nodes = tuple(trees if isinstance(node, Trees) else node for node in GRAPH.nodes)
    return demur.Model(synthetic.schema_for(GRAPH), replace(GRAPH, nodes=nodes), None)


def test_contributions_are_xgboosts_own_summed_by_column():
    data = xgboost.DMatrix(READ, TARGETS)
    booster = xgboost.train({"max_depth": 3, "nthread": 1}, data, 8)
    why = demur.explain_student(model_with(from_xgboost(booster)), ROWS)
    parts = booster.predict(data, pred_contribs=True, approx_contribs=True)
    parts = parts[range(len(ROWS)), READ[:, -3:].argmax(axis=1)]
    np.testing.assert_allclose(why.base, parts[:, -1], atol=1e-6)
    np.testing.assert_allclose(why.contributions[:, 0], parts[:, 0], atol=1e-6)
    np.testing.assert_allclose(why.contributions[:, 1], parts[:, [4, 6, 7, 8]].sum(1), atol=1e-6)
    np.testing.assert_allclose(why.contributions[:, -3:], parts[:, -4:-1], atol=1e-6)
    assert why.names[-1] == "probability of class2"
    with pytest.raises(demur.DemurError, match="only a cart student has one path"):
        why.path(0)


def test_a_path_is_scikit_learns_in_the_users_words():
    tree = DecisionTreeRegressor(max_depth=2).fit(READ, TARGETS)
    why = demur.explain_student(model_with(from_scikit_learn([tree])), ROWS)
    for row in range(30):
        nodes = tree.decision_path(READ[[row]]).indices[1:]
        first, second = why.path(row)
        expected = tree.tree_.value[nodes, why.explained[row], 0]
        assert [first.estimate, second.estimate] == pytest.approx(expected, abs=1e-6)
        assert (first.test, first.holds) == ("column2 is kind1", ROWS[row, 1] == 1)
        name, limit = second.test.split(" < ")
        assert (name, second.holds) == ("column1", ROWS[row, 0] < float(limit))


@pytest.mark.parametrize(
    ("student", "classes", "outputs"),
    [("cart", 2, "all"), ("cart", 3, "each"), ("cart", 3, "top"), ("xgboost", 3, "all")],
)
def test_the_parts_add_up_to_the_models_uncertainty(student, classes, outputs):
    settings = {"student_data": "real", "student_epochs": 1, "tree_rounds": 5, "tree_depth": 4}
    teacher = untrained("ensemble", classes=classes)
    model = demur.distill(teacher, ROWS, student=student, student_outputs=outputs, **settings)
    why = demur.explain_student(model, ROWS)
    expected = model.graph.run(ROWS).uncertainty[range(len(ROWS)), why.explained]
    total = why.base + why.contributions.sum(axis=1)
    np.testing.assert_allclose(np.clip(total, 0, 0.5), expected, atol=1e-6)
    if student == "cart":
        assert why.path(5)[-1].estimate == pytest.approx(total[5])


def test_a_head_has_no_splits_to_show():
    graph = synthetic.head_graph()
    with pytest.raises(demur.DemurError, match="--student cart"):
        demur.explain_student(demur.Model(synthetic.schema_for(graph), graph, None), ROWS)
