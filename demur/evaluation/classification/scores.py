"""Scores of predicted probabilities, with bootstrap confidence intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics

from demur.data.tables.rows import Rows
from demur.evaluation.intervals import (
    RESAMPLES,
    independent_units,
    mean_of,
    percentile_interval,
    resampled_weights,
    share,
)
from demur_runtime.arrays import Floats, Integers

_SMALLEST_PROBABILITY = 1e-7  # about what float32 can tell from certainty


def scores(probability: Floats, answers: Integers, rows: Rows) -> dict[str, Any]:
    """Accuracy, AUROC, AUPRC, log loss and Brier score, and under `intervals` their 95% ranges.

    With two classes the second is the positive one. With more, AUROC and AUPRC are means over the
    classes that the rows hold. What the rows cannot give is None.
    """
    probability = np.clip(probability.astype(np.float64), _SMALLEST_PROBABILITY, None)
    probability /= probability.sum(axis=1, keepdims=True)
    classes = list(range(probability.shape[1]))
    truth = rows.labels[:, None] == np.array(classes)
    judged = [k for k in (classes if classes[2:] else [1]) if 0 < truth[:, k].sum() < len(rows)]

    def mean_over_classes(score: Callable[..., float]) -> float | None:
        each = [score(truth[:, k], probability[:, k]) for k in judged]
        return float(np.mean(each)) if each else None

    values = {
        "accuracy": float(metrics.accuracy_score(rows.labels, answers)),
        "auroc": mean_over_classes(metrics.roc_auc_score),
        "auprc": mean_over_classes(metrics.average_precision_score),
        "log_loss": float(metrics.log_loss(rows.labels, probability, labels=classes)),
        "brier": float(metrics.brier_score_loss(rows.labels, probability, labels=classes)),
    }
    by_row = losses_by_row(probability, rows.labels)
    curves = [WeightedCurve(probability[:, k], truth[:, k]) for k in judged]
    units = independent_units(rows)
    accuracy = share(answers == rows.labels, np.ones(len(rows), bool), units).interval
    return values | {"intervals": {"accuracy": accuracy, **_intervals(by_row, curves, units)}}


def losses_by_row(probability: Floats, labels: Integers) -> dict[str, Floats]:
    truth = labels[:, None] == np.arange(probability.shape[1])
    return {
        "log_loss": -np.log(np.maximum(probability[truth], _SMALLEST_PROBABILITY)),
        "brier": np.sum((probability - truth) ** 2, axis=1) / (1 if truth.shape[1] > 2 else 2),
    }


class WeightedCurve:
    """AUROC and average precision under any weights of the rows, with only one sort."""

    def __init__(self, score: Floats, positive: Any) -> None:
        order = np.argsort(-score)
        self._positives, self._negatives = order[positive[order]], order[~positive[order]]
        own, others = -score[self._positives], -score[self._negatives]
        # For each positive row: how many negatives score more, how many as much or more, and how
        # many positives score as much or more.
        self._above, self._level = others.searchsorted(own), others.searchsorted(own, "right")
        self._found = own.searchsorted(own, "right")

    def areas(self, weights: Floats) -> tuple[float, float]:
        """NaN where the weights leave one class."""
        own = weights[self._positives]
        hits, alarms = (np.append(0, each.cumsum()) for each in (own, weights[self._negatives]))
        if hits[-1] == 0 or alarms[-1] == 0:
            return np.nan, np.nan
        found, level = hits[self._found], alarms[self._level]
        misordered = np.sum(own * (alarms[self._above] + level)) / (2 * hits[-1] * alarms[-1])
        precision = np.sum(own * found / np.maximum(found + level, 1)) / hits[-1]
        return float(1 - misordered), float(precision)


def _intervals(
    by_row: dict[str, Any], curves: list[WeightedCurve], units: Integers
) -> dict[str, Any]:
    """Percentile intervals, from resampling whole groups."""
    draws: dict[str, list[float]] = {name: [] for name in (*by_row, "auroc", "auprc")}
    means = {name: mean_of(values) for name, values in by_row.items()}
    for weights in resampled_weights(units, RESAMPLES):
        for name, mean in means.items():
            draws[name].append(mean.under(weights))
        areas = [pair for curve in curves if not np.isnan((pair := curve.areas(weights))[0])]
        if areas:
            for name, area in zip(("auroc", "auprc"), np.mean(areas, axis=0), strict=True):
                draws[name].append(area)
    return {name: percentile_interval(each) for name, each in draws.items()}
