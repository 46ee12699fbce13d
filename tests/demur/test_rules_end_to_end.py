"""Abstention rules on trained models, through the public calls."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import demur
import synthetic
from demur.cli import main
from demur_runtime import Predictor

QUICK = {"student_rows": 4000, "student_epochs": 10}
FRESH = synthetic.machines(20_000, seed=7)


@pytest.fixture(scope="module")
def two_classes():
    frame = synthetic.machines(4000)
    X, y = frame.drop(columns="state"), (frame.state == "failing").astype(int)
    return demur.BayesianClassifier(hidden=(16, 8), epochs=30).fit(X, y), X, y


def test_one_pass_abstains_where_the_members_disagree(two_classes):
    teacher, X, _ = two_classes
    model = demur.distill(teacher, X, decision_threshold=0.1, max_dissent=0, **QUICK)
    votes = (teacher.sample_proba(FRESH[:3000], 150)[..., 1] >= 0.1).sum(axis=0)
    split, answer = (votes > 0) & (votes < 150), model.predict(FRESH[:3000])
    assert (answer.abstain & split).sum() > 0.8 * (answer.abstain | split).sum()
    assert (answer.label == (answer.probability[:, 1] > 0.1)).all()


def test_a_guarantee_takes_only_the_rows_that_fitting_never_saw(two_classes):
    teacher, X, y = two_classes
    model = demur.distill(teacher, X, y, max_error=0.03, **QUICK)
    assert len(model.rule.evidence.unseen) == pytest.approx(0.075 * len(X), abs=2)
    answer = model.predict(FRESH)
    assert answer.abstain.mean() < 0.3
    assert (answer.label != (FRESH.state == "failing"))[~answer.abstain].mean() < 0.03
    with pytest.raises(demur.DemurError, match="needs labels"):
        demur.distill(teacher, X, max_error=0.03)


def test_too_few_rows_for_a_guarantee_are_refused_before_training(table, tmp_path):
    stages = []
    with pytest.raises(demur.DemurError, match="at least 230 independent rows"):
        demur.build(
            table, "state", tmp_path / "run", max_error=0.01, progress=lambda *s: stages.append(s)
        )
    assert not any("Training" in stage for stage, *_ in stages)


@synthetic.needs("cc")
def test_a_new_rule_replaces_the_old_and_holds_in_a_quantised_format(run, tmp_path):
    opened = demur.open_run(run).distill(abstain_rate=0.2, **QUICK).distill(max_error=0.15)
    assert opened.settings.abstain_rate is None
    opened.export("tflite-int16")
    for backend in ("c", "tflite-int16"):
        answer = Predictor(run / "model", backend).predict(FRESH)
        assert answer.abstain.mean() < 0.6
        assert (answer.label != FRESH.state)[~answer.abstain].mean() < 0.15


def test_two_rules_at_once_are_refused(run):
    with pytest.raises(demur.DemurError, match="--abstain-rate and --max-error exclude each other"):
        demur.open_run(run).distill(abstain_rate=0.1, max_error=0.1)


def test_exported_members_are_the_teachers_seeded_members(built, run):
    result = CliRunner().invoke(main, ["export", str(run), "--members", "5", "--to", "onnx,tflite"])
    assert "members/model.tflite" in result.stdout
    samples = built.teacher.sample_proba(FRESH[:50], n=5, seed=0)
    for backend in ("onnx", "tflite"):
        predictor = Predictor(run / "members", backend)
        np.testing.assert_allclose(predictor.member_probabilities(FRESH[:50]), samples, atol=1e-5)
        np.testing.assert_allclose(
            predictor.predict(FRESH[:50]).uncertainty, samples.std(0), atol=1e-5
        )
    assert demur.open_run(run).metrics["exports"] == built.metrics["exports"]


def test_evaluation_sets_teacher_model_and_plain_network_side_by_side(built):
    figures, test = built.metrics["evaluation"], built.split.test
    for judge in map(figures.get, ("teacher", "model", "plain")):
        confusion = np.array(judge["confusion"])
        assert confusion.sum(axis=1).tolist() == np.bincount(test.labels).tolist()
        assert confusion[:, -1].sum() == built.model.predict(test.features).abstain.sum()
        assert judge["auroc"] > 0.9 and judge["ece"] < 0.1
    assert figures["model"]["out_of_range_abstain_rate"] == 1


def test_one_row_of_one_class_is_evaluated_as_far_as_it_can_be(built, tmp_path):
    FRESH[:1].to_csv(tmp_path / "row.csv", index=False)
    arguments = ["evaluate", str(built.path), str(tmp_path / "row.csv")]
    assert "not measurable" in CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    figures = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert figures["rows"] == 1 and figures["model"]["auroc"] is None
