from operator import attrgetter

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import r2_score

import demur
import synthetic
from demur.evaluation.fidelity import samples_worth
from demur_runtime import Predictor


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True)
    teacher = demur.BayesianClassifier(hidden=(16,), random_state=0).fit(X[::2], y[::2] + 10)
    return teacher, demur.distill(teacher, X[::2], student_budget=2), X[1::2], y[1::2] + 10


def test_arrays_give_a_model_that_follows_its_teacher_on_unseen_rows(wine):
    teacher, model, X, y = wine
    answer, samples = model.predict(X), teacher.sample_proba(X, n=1000, seed=1)
    assert samples.shape == (1000, len(X), 3)
    assert teacher.score(X, y) > 0.9 and np.mean(answer.label == y) > 0.9
    assert r2_score(samples.std(axis=0).ravel(), answer.uncertainty.ravel()) > 0.9
    assert model.macs.classifier == 13 * 16 + 16 * 3


def test_a_data_frame_with_categories_and_gaps_trains_the_teacher():
    frame = synthetic.machines(600)
    X, y = frame.drop(columns="state"), frame.state
    teacher = demur.BayesianClassifier(hidden=(32,)).fit(X[:400], y[:400])
    assert teacher.classes_.tolist() == ["failing", "fine", "worn"]
    assert teacher.score(X[400:].iloc[:, ::-1], y[400:]) > 0.75


def test_a_model_folder_gathers_the_formats_of_one_model_only(wine, built, tmp_path):
    _, model, X, _ = wine
    model.export(tmp_path, to=["onnx"])
    model.export(tmp_path, to="tflite")
    assert (Predictor(tmp_path, "onnx").predict(X).label == model.predict(X).label).all()
    built.model.export(tmp_path, to=["tflite"])
    assert {path.name for path in tmp_path.iterdir()} == {
        ".demur-written",
        "graph.npz",
        "manifest.json",
        "model.tflite",
        "model_micro",
    }


def test_export_refuses_a_folder_that_holds_something_else(wine, tmp_path):
    (tmp_path / "c").mkdir()
    with pytest.raises(demur.DemurError, match="not a model folder"):
        wine[1].export(tmp_path, to=["c"])


def test_an_opened_run_has_the_teacher_and_the_model_that_were_built(built):
    opened, rows = demur.open_run(built.path), synthetic.machines(20, seed=2)
    np.testing.assert_equal(opened.teacher.sample_proba(rows), built.teacher.sample_proba(rows))
    fields = attrgetter("label", "probability", "uncertainty", "abstain")
    np.testing.assert_equal(fields(opened.model.predict(rows)), fields(built.model.predict(rows)))


def test_a_step_refuses_the_settings_of_another(run):
    with pytest.raises(demur.DemurError, match='"hidden" is no setting here'):
        demur.open_run(run).distill(hidden=(4,))


def test_a_student_as_good_as_some_samples_is_worth_that_many():
    sampled = {n: 1 - 1.5 * (1 / n + 1 / 2000) for n in (10, 30, 50, 100, 300)}
    as_fifty = sampled.pop(50)
    assert samples_worth(as_fifty, sampled) == 50


@pytest.mark.parametrize("other", [None, "model.onnx", object()])
def test_an_object_that_is_no_teacher_is_refused(other):
    with pytest.raises(demur.DemurError, match="is not a teacher"):
        demur.distill(other, [[1.0], [2.0]])
