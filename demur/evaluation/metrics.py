"""Measures of calibration and fidelity that scikit-learn lacks."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import r2_score

from demur_runtime.arrays import Flags, Floats, Integers

BINS = 10


class Reliability(NamedTuple):
    """For each bin of equal width. An empty bin has NaN for its means."""

    rows: Integers
    confidence: Floats
    frequency: Floats


def fidelity(reference: Floats, estimate: Floats) -> float | None:
    """R² of uncertainties over all rows and classes, or None where the reference is flat."""
    if len(reference) < 2 or np.ptp(reference) < 1e-9:
        return None
    return float(r2_score(reference.ravel(), estimate.ravel()))


def rank_distance(reference: Floats, estimate: Floats) -> float:
    """The mean distance between a row's places in two orderings, as a share of the rows.

    Rows are ordered by their largest uncertainty, and ties share their mean place.
    """
    ranks = [rankdata(each.reshape(len(each), -1).max(axis=1)) for each in (reference, estimate)]
    return float(np.abs(ranks[0] - ranks[1]).mean() / len(reference))


def reliability(probability: Floats, labels: Integers) -> Reliability:
    """Of the second class's probability for two classes, and of the top class's for more."""
    if probability.shape[1] == 2:
        confidence, happened = probability[:, 1], labels == 1
    else:
        confidence, happened = probability.max(axis=1), probability.argmax(axis=1) == labels
    bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], confidence)
    rows = np.bincount(bins, minlength=BINS)
    with np.errstate(invalid="ignore"):
        means = [np.bincount(bins, each, BINS) / rows for each in (confidence, happened)]
    return Reliability(rows, *means)


def expected_calibration_error(probability: Floats, labels: Integers) -> float:
    rows, confidence, frequency = reliability(probability, labels)
    return float(np.nansum(rows * np.abs(confidence - frequency)) / len(labels))


def adaptive_calibration_error(probability: Floats, labels: Integers) -> float | None:
    """The mean error over all classes, in bins that hold equally many rows."""
    if len(labels) < BINS:
        return None
    errors = []
    for index, column in enumerate(probability.T):
        residuals = _tie_means(column, labels == index) - column
        for rows in np.array_split(np.argsort(column), BINS):
            errors.append(abs(residuals[rows].mean()))
    return float(np.mean(errors))


def error_by_share_answered(score: Floats, wrong: Flags, shares: Floats) -> Floats:
    """The error among each share of the rows that have the lowest abstention score."""
    errors = np.cumsum(_tie_means(score, wrong)[np.argsort(score)])
    answered = np.maximum(np.round(shares * len(score)).astype(int), 1)
    return np.asarray(errors[answered - 1] / answered)


def _tie_means(keys: Floats, values: Flags) -> Floats:
    """Rows of one key share their mean value, so that the file's order changes nothing."""
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray((np.bincount(places, values) / counts)[places])
