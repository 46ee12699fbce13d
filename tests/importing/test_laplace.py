import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, RobustScaler, StandardScaler

import demur
from demur import DemurError
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Dense
from demur_train.tasks.classification import Classification
from demur_train.teachers.laplace import with_laplace
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.teacher import Teacher

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_classification(900, 6, n_informative=4, n_classes=3, scale=7, shift=3, random_state=0)
RANDOM = np.random.default_rng(0)
LAYER = Dense(LOGITS, (INPUTS,), RANDOM.normal(size=(5, 3)), RANDOM.normal(size=3), False)
PLAIN = Teacher((StochasticGraph((LAYER,)),), (5,), Classification(3))


@pytest.mark.parametrize("count", [4, 200])  # fewer rows than inputs, and more
def test_members_have_the_covariance_of_a_literal_computation(count):
    rows = RANDOM.normal(size=(count, 5)).astype(np.float32)
    teacher = with_laplace(PLAIN, rows, rows, None, seed=0)
    inputs, outputs = np.zeros((6, 6)), np.zeros((3, 3))
    for row in rows:
        a, p = np.append(row, 1), softmax(row @ LAYER.weights + LAYER.bias)
        inputs += np.outer(a, a) / count
        outputs += (np.diag(p) - np.outer(p, p)) / count
    prior = np.eye(18) / teacher.graphs[0].posterior[0].prior_scale ** 2
    precision = count * np.kron(inputs, outputs) + prior
    members = (teacher.member(index, 0)[0] for index in range(3000))
    drawn = np.array([np.append(each.weights, each.bias) for each in members])
    whitened = (drawn - np.append(LAYER.weights, LAYER.bias)) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(whitened.T @ whitened / 3000, np.eye(18), atol=0.1)


def test_labels_that_show_overconfidence_choose_a_wider_prior():
    rows = RANDOM.normal(size=(500, 5)).astype(np.float32)
    best = LAYER.apply(rows).argmax(axis=1)
    noisy = np.where(RANDOM.random(500) < 0.5, RANDOM.integers(3, size=500), best)
    right, wrong = (with_laplace(PLAIN, rows[:3], rows, y, 0).graphs[0] for y in (best, noisy))
    assert wrong.posterior[0].prior_scale > 2 * right.posterior[0].prior_scale


@pytest.mark.parametrize(
    ("steps", "activation", "classes"),
    [
        ([StandardScaler()], "relu", 3),
        ([RobustScaler(), MinMaxScaler()], "tanh", 2),
        ([], "logistic", 2),
    ],
)
def test_an_mlp_answers_as_in_scikit_learn(steps, activation, classes):
    network = MLPClassifier((7, 5), activation, max_iter=5, random_state=0)
    model = make_pipeline(*steps, network).fit(X, np.array(["a", "b", "c"])[Y % classes])
    teacher = demur.from_sklearn(model)
    np.testing.assert_allclose(teacher.predict_proba(X), model.predict_proba(X), atol=1e-5)
    assert teacher.predict(X).tolist() == model.predict(X).tolist()


def test_other_estimators_are_refused_by_name():
    curved = make_pipeline(PolynomialFeatures(), MLPClassifier(3, max_iter=1)).fit(X, Y)
    for model, message in ((curved, "PolynomialFeatures"), (MLPClassifier(), "not a fitted")):
        with pytest.raises(DemurError, match=message):
            demur.from_sklearn(model)


def test_a_plain_network_gains_uncertainty_and_keeps_its_labels_even_outside_the_guard():
    network = MLPClassifier((32, 16), learning_rate_init=0.01, max_iter=30, random_state=0)
    original = make_pipeline(StandardScaler(), network).fit(X[:300], Y[:300])
    imported = demur.from_sklearn(original)
    model = demur.distill(imported, X[300:700], student_rows=20_000, student_epochs=30)
    far = X[700:] * np.linspace(1, 12, 200)[:, None]
    answer = model.predict(far)
    assert answer.label.tolist() == original.predict(far).tolist()
    assert answer.abstain[100:].mean() > 0.9
    spread = imported.with_rows(X[300:700]).moments(X[700:])[1]
    assert r2_score(spread.ravel(), model.predict(X[700:]).uncertainty.ravel()) > 0.9
