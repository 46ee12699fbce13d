"""A class of 1% of the rows, whose true probability is known."""

import numpy as np
import pytest

import demur
from demur_export.quantization import Recipe, quantize
from demur_train.settings import TeacherSettings
from demur_train.tasks.classification import Classification
from demur_train.teachers.fitting import fit_teacher


def corner(rows, seed):
    """The rare class is where two of eight readings are both in their top tenth."""
    X = np.random.default_rng(seed).normal(size=(rows, 8)).astype(np.float32)
    return X, ((X[:, 0] > 1.28) & (X[:, 1] > 1.28)).astype(int)


X, Y = corner(20_000, seed=7)


@pytest.fixture(scope="module")
def fitted():
    rows = corner(3000, seed=5)
    teacher = demur.BayesianClassifier().fit(*rows)
    return teacher, demur.distill(teacher, *rows, student_rows=40_000, student_epochs=25)


def test_the_teacher_and_the_model_learn_it_with_calibrated_probabilities(fitted):
    teacher, model = fitted
    for chance in (teacher.moments(X, 30)[0][:, 1], model.predict(X).probability[:, 1]):
        assert np.mean(chance[Y == 1] > 0.5) > 0.6
        assert Y[chance > 0.5].mean() > 0.8
        assert chance.mean() == pytest.approx(Y.mean(), rel=0.3)


@pytest.mark.parametrize("members", [0, 20])
def test_most_of_its_answers_are_given_at_the_usual_rate(fitted, members):
    answer = (fitted[1].members(members) if members else fitted[1]).predict(X)
    assert answer.abstain[answer.probability[:, 1] > 0.5].mean() < 0.4
    assert answer.abstain.mean() == pytest.approx(0.05, abs=0.025)


def test_in_int8_the_score_that_spares_it_stays_near_the_float_one(fitted):
    graph = fitted[1].graph
    rounded = quantize(graph, X[:4000], Recipe(8, split=16))
    exact, got = (each.values(X[4000:], "abstention_score")[0] for each in (graph, rounded))
    near = np.abs(exact - graph.threshold) < 3
    assert np.abs(got - exact)[near].mean() < 0.12  # a refit of its last layer makes it 0.22


def test_a_rare_class_that_is_noise_is_not_learned_by_heart():
    labels = (np.arange(1500) < 15).astype(int)
    rows = X[:1500], labels, X[:0], labels[:0]
    settings = TeacherSettings(epochs=40)
    teacher, _ = fit_teacher(*rows, task=Classification(2), settings=settings, seed=0)
    assert teacher.moments(X[:15], 30, seed=0)[0][:, 1].mean() < 0.1


@pytest.mark.parametrize(
    ("counts", "repeated"),
    [((900, 100), None), ((90_000, 600), None), ((2000, 20, 1, 0), [2000, 200, 1])],
)
def test_only_classes_of_few_rows_and_a_small_share_are_oversampled(counts, repeated):
    labels = np.repeat(np.arange(len(counts)), counts)
    likelihood = Classification(len(counts)).likelihood(labels, TeacherSettings())
    truth = np.eye(len(counts))[labels]
    revised = likelihood.revised(lambda: 0.3 * truth + 0.7 * truth[0])  # ranked, but not answered
    assert (revised and np.bincount(labels[revised.rows]).tolist()) == repeated
    assert likelihood.revised(lambda: truth) is None
