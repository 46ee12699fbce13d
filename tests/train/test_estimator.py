import pydoc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

from demur import BayesianClassifier, BayesianRegressor
from demur_train.settings import TeacherSettings
from demur_train.training.quiet_tensorflow import tf


def tiny(epochs=20, kind=BayesianClassifier):
    return kind(hidden=(8,), epochs=epochs, batch_size=1000, learning_rate=0.1, kl_weight=0.01)


@pytest.fixture
def uncompiled():
    """A few steps take less time than compiling them."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [BayesianClassifier, BayesianRegressor])
def test_scikit_learns_estimator_checks_pass(uncompiled, kind):
    for estimator, check in estimator_checks_generator(tiny(kind=kind)):
        name = check.func.__name__
        if name == "check_array_api_input":  # it skips itself unless SciPy is set up for it
            continue
        needs_accuracy = name.endswith(("_train", "_classifiers_classes"))
        check(estimator if needs_accuracy else tiny(1, kind))


def test_each_setting_is_a_parameter():
    parameters = set(BayesianClassifier().get_params()) - {"method", "random_state"}
    assert parameters == set(TeacherSettings.model_fields) - {"teacher"}


def test_help_shows_the_parameters_and_an_unknown_one_is_refused():
    shown = " ".join(pydoc.render_doc(BayesianClassifier).replace("|", "").split())
    assert "method='vi', *, hidden=(60, 40, 20), scaling=" in shown  # 3.13 gives each a line
    assert BayesianClassifier("dropout", epochs=3).get_params()["method"] == "dropout"
    with pytest.raises(TypeError, match="epoch"):
        BayesianClassifier(epoch=3)


def test_it_ends_a_pipeline_under_cross_validation(uncompiled):
    scores = cross_val_score(make_pipeline(PCA(2), tiny()), *load_iris(return_X_y=True), cv=2)
    assert scores.mean() > 0.8


def test_images_are_taken_flattened(uncompiled):
    digits = load_digits()
    teacher = tiny(epochs=1).fit(digits.images, digits.target)
    np.testing.assert_array_equal(
        teacher.predict_proba(digits.images[:5]), teacher.predict_proba(digits.data[:5])
    )


def test_a_frames_columns_are_named_and_found_in_any_order(uncompiled):
    frame = pd.DataFrame(
        {"size": np.random.default_rng(0).random(20), "colour": ["red", "blue"] * 10}
    )
    teacher = tiny(epochs=1).fit(frame, np.arange(20) % 2)
    assert teacher.feature_names_in_.tolist() == ["size", "colour"]
    np.testing.assert_array_equal(
        teacher.predict_proba(frame[["colour", "size"]]), teacher.predict_proba(frame)
    )


def test_uncertainty_grows_away_from_the_data():
    X, y = load_iris(return_X_y=True)
    teacher = BayesianClassifier().fit(X, y)
    away = X + np.random.default_rng(0).normal(0, 3, X.shape) * X.std(axis=0)
    near, far = (teacher.moments(rows, 100)[1].mean() for rows in (X, away))
    assert far > 1.5 * near
