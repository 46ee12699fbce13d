import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import r2_score

import synthetic
from demur_export import c as c_project
from demur_export.onnx import writer as onnx_file
from demur_export.reference_rows import ordinary_rows
from demur_export.tflite import float_file as tflite_file
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.operations import Trees
from demur_runtime.schema import Column
from demur_train.progress import silent
from demur_train.settings import StudentSettings
from demur_train.students.distilling import distill_graph
from demur_train.students.mlp import fit_mlp
from demur_train.students.paper_students import fit_regressor, real_distillation_set
from demur_train.students.tree_rules import has_rules, rules_text
from demur_train.students.trees import fit_cart, fit_xgboost
from synthetic_teachers import dropout

REGRESSORS = {"cart": fit_cart, "xgboost": fit_xgboost, "mlp": fit_mlp}


def taught(classes):
    random = np.random.default_rng(0)
    encoding = synthetic.encoding(categories=(0, 0, 3, 0), optional=[False, True, True, False])
    network = tuple(synthetic.classifier(random, encoding.width, (12,), classes))
    teacher = dropout(network, (0.2, 0.2))
    training, test = (ordinary_rows(encoding, rows, seed=rows) for rows in (3000, 400))
    training[::7, 1:3] = test[::7, 1:3] = np.nan
    return SimpleNamespace(
        teacher=teacher,
        encoding=encoding,
        training=training,
        labelled=real_distillation_set(teacher, encoding.inputs(training), random, silent),
        test=test,
        spread=teacher.moments(encoding.inputs(test), 1000, seed=1)[1],
    )


@pytest.fixture(scope="module")
def case():
    return taught(classes=3)


def fitted(case, student, **settings):
    settings = StudentSettings(**{"tree_rounds": 30, "student_epochs": 15} | settings)
    network, random = case.teacher.central_network, np.random.default_rng(0)
    nodes = fit_regressor(REGRESSORS[student], network, case.labelled, settings, random, silent)
    return Graph(case.encoding, nodes)


def trees_of(graph):
    return next(node for node in graph.nodes if isinstance(node, Trees))


@pytest.fixture(
    scope="module",
    params=[(student, outputs) for student in REGRESSORS for outputs in ("all", "each", "top")],
    ids="-".join,
)
def model(request, case):
    student, outputs = request.param
    graph = fitted(case, student, student_outputs=outputs)
    return SimpleNamespace(student=student, outputs=outputs, graph=graph)


def test_uncertainty_follows_the_sampled_spread(case, model):
    probability, uncertainty, *_ = model.graph.run(case.test)
    spread = case.spread
    if model.outputs == "top":
        spread = np.take_along_axis(spread, probability.argmax(axis=1)[:, None], 1).repeat(3, 1)
    least = {"cart": 0.87, "xgboost": 0.96, "mlp": 0.965}[model.student]
    assert r2_score(spread.ravel(), uncertainty.ravel()) > least


def test_uncertainty_stays_between_0_and_a_half_far_from_the_data(case, model):
    uncertainty = model.graph.run(case.test * 1e6).uncertainty
    assert 0 <= uncertainty.min() <= uncertainty.max() <= 0.5


@pytest.mark.parametrize("format_", [onnx_file, tflite_file])
def test_a_student_passes_the_check_of_each_file_format(model, format_, tmp_path):
    job = synthetic.export_job(synthetic.with_rate(model.graph))
    assert format_.export(job, tmp_path / "out").largest_error < 1e-5


@synthetic.needs("cc")
def test_boosted_trees_for_the_top_class_pass_the_check_of_c(case, tmp_path):
    graph = synthetic.with_rate(fitted(case, "xgboost", student_outputs="top"))
    assert c_project.export(synthetic.export_job(graph), tmp_path / "c").largest_error < 1e-5


@pytest.mark.parametrize(("outputs", "count"), [("all", 4), ("each", 12), ("top", 4)])
def test_settings_fix_the_number_and_depth_of_trees(case, outputs, count):
    trees = trees_of(fitted(case, "xgboost", student_outputs=outputs, tree_rounds=4, tree_depth=2))
    assert (len(trees.roots), trees.depth) == (count, 2)


def test_a_tree_with_no_limits_learns_its_rows_by_heart(case):
    graph = fitted(case, "cart", tree_depth=0, tree_leaf_rows=1)
    differences = np.abs(graph.run(case.training).uncertainty - case.labelled.spread)
    assert np.quantile(differences, 0.99) < 1e-6


@pytest.mark.parametrize("data", ["mixed", "real"])
def test_two_classes_share_one_model_and_the_classifier_learns_the_mean(data):
    case = taught(classes=2)
    settings = StudentSettings(
        student="cart", student_outputs="each", student_data=data, student_rows=4000
    )
    graph = distill_graph(case.teacher, case.encoding, case.training, settings=settings, seed=0)
    probability, uncertainty, *_ = graph.run(case.test)
    mean, _ = case.teacher.moments(case.encoding.inputs(case.test), 1000, seed=1)
    undistilled = fitted(case, "cart").run(case.test).probability
    assert len(trees_of(graph).roots) == 1
    assert r2_score(case.spread.ravel(), uncertainty.ravel()) > 0.8
    assert np.abs(probability - mean).mean() < np.abs(undistilled - mean).mean()


def holds(test, row):
    """A printed test, read as a person would."""
    if found := re.fullmatch(r"(.+) < (\S+)( or is missing)?", test):
        name, limit, or_missing = found.groups()
        return row[name] < float(limit) or (bool(or_missing) and np.isnan(row[name]))
    name, state = test.split(" is ")
    return np.isnan(row[name]) if state == "missing" else f"kind{row[name]:.0f}" == state


def follow(lines, row):
    """The answer that the printed rules give a row."""
    depth, skipping = 1, False
    for line in lines:
        if len(line) - len(line.lstrip()) == 2 * depth:
            test, _, answer = line.strip().partition(":")
            skipping = test != "else" and not holds(test.removeprefix("if "), row)
            if answer and not skipping:
                return answer
            depth += not skipping
    raise AssertionError("the rules give no answer")


def test_the_printed_rules_give_the_models_answers_in_the_users_units(case):
    graph = fitted(case, "cart", tree_depth=10, tree_leaf_rows=3)
    schema = synthetic.schema_for(graph)
    text = rules_text(schema, graph)
    assert all(words in text for words in ("or is missing", "3 is kind", "3 is missing"))
    names = [*schema.names, *(f"probability of {label}" for label in schema.classes)]
    probability, uncertainty, *_ = graph.run(case.test)
    for row, expected in zip(np.hstack([case.test, probability]), uncertainty, strict=True):
        answer = follow(text.splitlines(), dict(zip(names, row, strict=True)))
        printed = dict(part.split() for part in answer.split(","))
        assert [float(printed[label]) for label in schema.classes] == pytest.approx(
            expected, abs=6e-4
        )


def test_rules_have_a_heading_for_each_class_and_no_control_characters(case):
    graph = fitted(case, "cart", student_outputs="each")
    schema = synthetic.schema_for(graph)
    odd = (Column("a\x1b[2J\nb"), *schema.columns[1:])
    text = rules_text(replace(schema, columns=odd), graph)
    headings = [line for line in text.splitlines() if line[:1].strip()]
    assert headings == [f"Uncertainty of class{index}" for index in range(3)]
    assert r"'a\x1b[2J\nb' <" in text


def test_other_students_have_no_rules(case):
    graph = fitted(case, "xgboost", tree_rounds=2)
    assert not has_rules(graph) and not has_rules(synthetic.head_graph())
    with pytest.raises(DemurError, match="--student cart"):
        rules_text(synthetic.schema_for(graph), graph)
