"""How a classifier's rows end, over all, in each class and in subgroups: right, wrong, declined."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.data.tables.rows import Rows
from demur.evaluation.classification.calibration import calibration_line
from demur.evaluation.classification.scores import scores
from demur.evaluation.intervals import Estimate, as_figures, independent_units, share
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.schema import Label, class_column


class Classified(NamedTuple):
    """One predictor's answers to labelled rows."""

    rows: Rows
    probability: Floats
    answers: Integers  # class indexes, also where it declines
    declined: Flags
    classes: Sequence[Label]
    positive: int | None  # the class that a test looks for; None with more than two

    def figures(self) -> dict[str, Any]:
        labels, units = self.rows.labels, independent_units(self.rows)
        answers, declined, count = self.answers, self.declined, len(self.classes)
        estimates = {
            "abstain_rate": share(declined, np.ones_like(declined), units),
            "answered_error": share(answers != labels, ~declined, units),
            "answered_accuracy": share(answers == labels, ~declined, units),
            **calibration_line(self.probability, labels, units, self.positive),
        }
        if self.positive is not None:
            has, called = labels == self.positive, answers == self.positive
            estimates |= _diagnostic(has, called, declined, units)
            estimates["flagged_or_declined"] = share(called | declined, has, units)
        scored, found = scores(self.probability, answers, self.rows), as_figures(estimates)
        cells = labels * (count + 1) + np.where(declined, count, answers)
        confusion = np.bincount(cells, minlength=count * (count + 1)).reshape(count, -1)
        return {
            **scored,
            **found,
            "intervals": scored["intervals"] | found["intervals"],
            "classes": _each_class(labels, answers, declined, units, self.classes),
            # A row for each true class; a column for each answer, then one for abstentions.
            "confusion": confusion.tolist(),
        }

    def figures_at(self, places: Integers) -> dict[str, Any]:
        return self._replace(
            rows=self.rows.take(places),
            probability=self.probability[places],
            answers=self.answers[places],
            declined=self.declined[places],
        ).figures()


def positive_class(classes: Sequence[Label], named: str | None) -> int | None:
    """Of two classes, the one that --positive names, or else the second."""
    if len(classes) != 2:
        return None
    return 1 if named is None else class_column(classes).index(named)


def by_class(judge: Mapping[str, Any], classes: Sequence[Label]) -> list[dict[str, Any]]:
    """The saved figures of each class. Format 1 saved only counts, which give no intervals."""
    if "classes" in judge:
        return list(judge["classes"])
    counts = np.array(judge["confusion"])
    labels, answers = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(classes) + 1)
    found = _each_class(labels, answers, answers == len(classes), 0 * labels, classes)
    return [each | {"intervals": {}} for each in found]


def class_errors_by_share_answered(
    score: Floats, wrong: Flags, labels: Integers, classes: int, shares: Floats
) -> Floats:
    """Classes × shares: each class's error, when that share of all rows is answered.

    The rows of the lowest abstention score are answered, and rows that tie each in part.
    """
    _, places, counts = np.unique(score, return_inverse=True, return_counts=True)
    below = np.cumsum(counts) - counts
    errors = []
    for answered in np.maximum(np.round(shares * len(score)), 1):
        weights = np.clip((answered - below) / counts, 0, 1)[places]
        mistakes, rows = (np.bincount(labels, each, classes) for each in (weights * wrong, weights))
        errors.append(mistakes / np.where(rows > 0, rows, np.nan))
    return np.column_stack(errors)


def _each_class(
    labels: Integers, answers: Integers, declined: Flags, units: Integers, classes: Sequence[Label]
) -> list[dict[str, Any]]:
    """Each class against the rest. Its recall counts a declined row as not found."""
    figures = []
    for index, name in enumerate(classes):
        has, called = labels == index, answers == index
        found = {
            "recall": share(called & ~declined, has, units),
            "abstain_rate": share(declined, has, units),
            "answered_error": share(~called, has & ~declined, units),
            **_diagnostic(has, called, declined, units),
        }
        figures.append({"class": name, "rows": int(has.sum()), **as_figures(found)})
    return figures


def _diagnostic(has: Flags, called: Flags, declined: Flags, units: Integers) -> dict[str, Estimate]:
    """Among the answered rows, since an abstention is neither a positive nor a negative result."""
    among = {"sensitivity": has, "specificity": ~has, "ppv": called, "npv": ~called}
    return {name: share(has == called, rows & ~declined, units) for name, rows in among.items()}
