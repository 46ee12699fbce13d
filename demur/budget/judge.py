"""Scores the models that a search tries, on held-out rows."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from demur_export.quantization.rows import afforded, spaced_rows
from demur_export.tolerances import rms
from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_train.abstention.rule import Evidence

_JUDGED_ROWS = 20_000


class Judge(NamedTuple):
    """Without labels, the answers of the model without a budget stand in for them."""

    rows: Floats
    wanted: Floats  # what steers the choice, in the form of `_prediction`
    measure: str  # the name of the figure that is reported
    figure: Callable[[Floats], float]  # that figure, from a `_prediction`

    @classmethod
    def of(cls, evidence: Evidence, whole: Graph) -> Self:
        """Labels that test a guarantee or calibrate an interval steer no choice."""
        count, labels = afforded(whole, _JUDGED_ROWS) * 4, evidence.held_out_labels
        wanted = _prediction(whole, rows := spaced_rows(evidence.held_out, count))
        if not whole.classes:
            values = wanted[:, 0] if labels is None else spaced_rows(labels, count)
            measure = "rms_difference" if labels is None else "rmse"
            return cls(rows, wanted, measure, lambda found: rms(found[:, 0] - values))
        truth = whole.choose(wanted) if labels is None else spaced_rows(labels, count)
        if labels is not None and not evidence.settings.has_guarantee:
            wanted = np.eye(whole.classes)[truth.astype(int)]
        measure = "agreement" if labels is None else "accuracy"
        return cls(
            rows, wanted, measure, lambda found: np.mean(whole.choose(found) == truth).item()
        )

    def error(self, graph: Graph) -> float:
        """The mean squared error. For classes that is Brier's score, less noisy than accuracy."""
        return float(np.square(_prediction(graph, self.rows) - self.wanted).mean())

    def score(self, graph: Graph) -> float:
        return self.figure(_prediction(graph, self.rows))


def _prediction(graph: Graph, rows: Floats) -> Floats:
    """Each class's probability, or a regression's value."""
    return graph.run(rows).probability[:, : graph.task.widths[1]]
