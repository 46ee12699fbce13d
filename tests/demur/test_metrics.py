import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score

from demur.data.tables.rows import Rows
from demur.evaluation import metrics
from demur.evaluation.classification.scores import WeightedCurve, scores


def calibrated(rows=1000, classes=2, seed=0):
    random = np.random.default_rng(seed)
    probability = random.dirichlet(np.ones(classes) / 2, rows)
    return probability, (random.random((rows, 1)) > probability.cumsum(axis=1)).sum(axis=1)


def scored(probability, labels, groups=None):
    return scores(probability, probability.argmax(axis=1), Rows(probability, labels, groups))


def test_ece_weighs_scikit_learns_bins_by_their_rows():
    probability, labels = calibrated()
    frequency, confidence = calibration_curve(
        labels, probability[:, 1], n_bins=10, strategy="uniform"
    )
    rows, _ = np.histogram(probability[:, 1], 10, (0, 1))
    expected = np.average(np.abs(frequency - confidence), weights=rows)
    assert metrics.expected_calibration_error(probability, labels) == pytest.approx(expected)


def test_ace_is_the_mean_over_scikit_learns_quantile_bins_of_each_class():
    probability, labels = calibrated(classes=3)
    curves = [
        calibration_curve(labels == k, probability[:, k], n_bins=10, strategy="quantile")
        for k in range(3)
    ]
    expected = np.mean([np.abs(frequency - confidence) for frequency, confidence in curves])
    assert metrics.adaptive_calibration_error(probability, labels) == pytest.approx(expected)


def test_a_file_sorted_by_class_does_not_spoil_the_ace_of_equal_probabilities():
    labels = np.repeat([0, 1], 50)
    assert metrics.adaptive_calibration_error(np.full((100, 2), 0.5), labels) == 0


def test_rank_distance_is_the_mean_shift_in_place():
    order = np.arange(4.0)
    assert metrics.rank_distance(order, order**2) == 0
    assert metrics.rank_distance(order, order[::-1]) == (3 + 1 + 1 + 3) / 4 / 4


def test_error_by_share_answered_takes_the_least_uncertain_first():
    score, wrong = np.array([4.0, 1, 2, 2]), np.array([True, False, True, False])
    errors = metrics.error_by_share_answered(score, wrong, np.array([0.25, 0.5, 0.75, 1]))
    assert errors.tolist() == pytest.approx([0, 0.25, 1 / 3, 0.5])


@pytest.mark.parametrize("seed", range(5))
def test_weighted_areas_equal_scikit_learns(seed):
    probability, labels = calibrated(200, seed=seed)
    score, weights = probability[:, 1].round(1), np.random.default_rng(seed).poisson(1, 200)
    expected = [
        f(labels, score, sample_weight=weights) for f in (roc_auc_score, average_precision_score)
    ]
    assert WeightedCurve(score, labels == 1).areas(weights) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 4])
def test_each_interval_holds_its_value_and_accuracys_is_the_binomial_one(classes):
    probability, labels = calibrated(classes=classes)
    figures = scored(probability, labels)
    for name, (low, high) in figures["intervals"].items():
        assert figures[name] - 0.06 < low < figures[name] < high < figures[name] + 0.06
    exact = binomtest(round(figures["accuracy"] * 1000), 1000).proportion_ci()
    assert figures["intervals"]["accuracy"] == pytest.approx(list(exact), abs=0.005)


def test_repeating_each_patients_row_does_not_narrow_the_interval():
    probability, labels = calibrated(100)
    groups = np.repeat(np.arange(100), 9)
    repeated = scored(probability[groups], labels[groups], groups)["intervals"]["auroc"]
    assert repeated == pytest.approx(scored(probability, labels)["intervals"]["auroc"])


def test_what_one_class_or_a_few_rows_cannot_give_is_none():
    probability, _ = calibrated(3)
    figures = scored(probability, np.zeros(3, int))
    assert figures["auroc"] is figures["auprc"] is figures["intervals"]["log_loss"] is None
    assert figures["log_loss"] == pytest.approx(-np.log(probability[:, 0]).mean())
    assert metrics.adaptive_calibration_error(probability, np.zeros(3, int)) is None
