from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import synthetic
from demur_runtime.errors import DemurError
from demur_runtime.graph import NEVER
from demur_train.inputs.scaling import fit_encoding
from demur_train.settings import StudentSettings, TeacherSettings
from demur_train.students.distilling import distill_graph
from demur_train.tasks.classification import Classification
from demur_train.teachers.fitting import fit_teacher

TABLES = {
    "two classes": lambda: load_breast_cancer(return_X_y=True),
    "four classes": lambda: make_classification(
        2000, 8, n_informative=5, n_classes=4, class_sep=1.5, random_state=0
    ),
}


@pytest.fixture(scope="module", params=TABLES)
def built(request):
    features, labels = TABLES[request.param]()
    training, test, training_labels, test_labels = train_test_split(
        features.astype(np.float32), labels, test_size=0.3, random_state=0
    )
    encoding = fit_encoding(training, [0] * features.shape[1])
    inputs = encoding.inputs(training)
    teacher, _ = fit_teacher(
        inputs,
        training_labels,
        inputs[:0],
        training_labels[:0],
        task=Classification(labels.max() + 1),
        settings=TeacherSettings(epochs=80),
        seed=0,
    )
    settings = StudentSettings(student_rows=30_000, student_epochs=20)
    linear = LogisticRegression().fit(inputs, training_labels)
    return SimpleNamespace(
        teacher=teacher,
        graph=distill_graph(teacher, encoding, training, settings=settings, seed=0),
        test=test,
        labels=test_labels,
        linear_accuracy=linear.score(encoding.inputs(test), test_labels),
    )


def sampled(built, features):
    return built.teacher.moments(built.graph.encoding.inputs(features), 500, seed=1)


def test_uncertainty_follows_the_sampled_spread(built):
    _, spread = sampled(built, built.test)
    assert r2_score(spread.ravel(), built.graph.run(built.test).uncertainty.ravel()) > 0.965


def test_uncertainty_follows_it_off_the_data_too(built):
    signs = np.random.default_rng(0).choice([-1, 1], built.test.shape)
    shifted = (built.test + signs * built.test.std(axis=0)).astype(np.float32)
    _, spread = sampled(built, shifted)
    assert r2_score(spread.ravel(), built.graph.run(shifted).uncertainty.ravel()) > 0.95


def test_probabilities_follow_the_sampled_mean(built):
    mean, _ = sampled(built, built.test)
    probability = built.graph.run(built.test).probability
    assert np.abs(probability - mean).mean() < 0.01
    assert np.mean(probability.argmax(axis=1) == mean.argmax(axis=1)) > 0.985


def test_the_model_keeps_up_with_logistic_regression(built):
    answers = built.graph.run(built.test).probability.argmax(axis=1)
    assert np.mean(answers == built.labels) > built.linear_accuracy - 0.02


def test_the_graph_has_the_layout_that_exporters_are_tested_on(built):
    def layout(graph):
        return [(type(node), node.name) for node in graph.nodes]

    assert layout(built.graph) == layout(synthetic.head_graph(hidden=(60, 40, 20)))
    assert {str(node.weights.dtype) for node in built.graph.nodes if node.macs} == {"float32"}
    assert built.graph.threshold == NEVER


def test_features_of_other_columns_are_refused(built):
    with pytest.raises(DemurError, match="columns"):
        distill_graph(
            built.teacher,
            built.graph.encoding,
            built.test[:, 1:],
            settings=StudentSettings(),
            seed=0,
        )
