"""Exports of a classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur_export.lowering.builder import ROWS, Builder, T
from demur_export.tolerances import (
    CLEAR_LEAD,
    LARGEST_RMS_ERROR,
    LEAST_SPREAD,
    Distance,
    Tolerance,
    rms,
)
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import PROBABILITY, UNCERTAINTY, Graph, Outputs
from demur_runtime.graph.tasks import Fields

_LARGEST_COST = 1024.0  # costs are scaled to this, so that float16 holds the large and the small
_PRUNING_ERROR = 0.0015  # RMS of a probability; about what rounding the weights to 8 bits costs


@dataclass(frozen=True)
class Classification:
    graph: Graph

    needs_float32 = False  # else a float file abstains wherever it is run in float16
    scores_may_saturate = True  # they are only reported, or compared with a threshold

    def ports(self, b: Builder[T], values: Sequence[T], abstain: T) -> dict[str, T]:
        """A float file's outputs but the novelty, from the graph's `answer_values`."""
        (probability, uncertainty), costs = values, self.graph.costs
        ports = {PROBABILITY: probability, UNCERTAINTY: uncertainty}
        ports["abstain"] = b.reshape(abstain, (ROWS,))
        if costs is not None:
            merit = -costs * (_LARGEST_COST / costs.max())
            probability = b.dense(probability, merit, np.zeros(len(costs)))
        return ports | {"label": b.argmax(probability)}

    def allowed_errors(self, expected: Outputs, tolerance: float) -> Floats:
        """For each row, how far a number of a float answer may be off."""
        return np.full(len(expected.abstain), tolerance)

    def c_self_test(self, expected: Outputs, tolerance: float) -> Fields:
        """The answer's fields. A label is -1 if a rounding error could change it."""
        each = 4 * tolerance * np.eye(self.graph.classes)
        labels = self.graph.choose(expected.probability + np.concatenate([each, -each])[:, None])
        steady = np.where((labels == labels[0]).all(axis=0), labels[0], -1)
        return self.graph.task.fields(expected) | {"label": steady}

    def board_test(self, expected: Outputs, tolerance: float) -> tuple[float, Flags]:
        """One allowed error for all numbers, and the rows that a board can be tested on with it."""
        costs = self.graph.costs
        costs = 1 - np.eye(self.graph.classes) if costs is None else costs / costs.max()
        clear = np.diff(np.sort(expected.probability @ costs)[:, :2])[:, 0] > 2 * tolerance
        return tolerance, clear if clear.any() else ~clear

    def pruning_error(self, values: Mapping[str, Floats]) -> float:
        """The RMS error that pruning may add to the prediction, from the values of real rows."""
        return _PRUNING_ERROR

    def importance(self, uncertainty: Floats) -> Floats:
        """How much each row's rounding errors count. On certain rows they change no answer."""
        return np.asarray(uncertainty.max(axis=1))

    def distance(self, rounded: Outputs, exact: Outputs) -> Distance:
        return distance(rounded, exact, self.graph)

    def clear_answers_changed(self, rounded: Outputs, exact: Outputs) -> int:
        """How many rows the rounded model answers with a label that is clearly behind in float."""
        merit = np.log(exact.probability.clip(1e-30)) + self.graph.label_offsets()
        chosen = merit[np.arange(len(merit)), self.graph.choose(rounded.probability)]
        return int(np.sum((merit.max(axis=1) - chosen > CLEAR_LEAD) & ~rounded.abstain))


@dataclass(frozen=True)
class ClassDistance(Distance):
    same_class: float  # share of rows
    probability_largest_error: float
    probability_rms_error: float
    uncertainty_largest_error: float
    uncertainty_rms_error: float

    clear_answer = "a clear label"

    @property
    def is_far(self) -> bool:
        return max(self.probability_rms_error, self.uncertainty_rms_error) > LARGEST_RMS_ERROR

    def prediction_share(self, tolerance: Tolerance) -> float:
        return round(1 - self.same_class, 12) / tolerance.other_class  # in floats, 1 - 0.99 > 0.01

    def shortfall(self, tolerance: Tolerance) -> str:
        return (
            f"gives the float model's class on {self.same_class:.1%} of rows and its "
            f"uncertainty with an R² of {self.uncertainty_r2:.3f}, but must reach "
            f"{1 - tolerance.other_class:.0%} and {1 - tolerance.lost_r2:g}"
        )


def distance(rounded: Outputs, exact: Outputs, graph: Graph | None = None) -> ClassDistance:
    """With a graph, the classes are those that its costs of mistakes choose."""
    probability = rounded.probability - exact.probability
    uncertainty = rounded.uncertainty - exact.uncertainty
    labels = [
        graph.choose(each.probability) if graph else each.probability.argmax(axis=1)
        for each in (rounded, exact)
    ]
    return ClassDistance(
        *Distance.shared_figures(rounded, exact, LEAST_SPREAD),
        same_class=float(np.mean(labels[0] == labels[1])),
        probability_largest_error=float(np.abs(probability).max()),
        probability_rms_error=rms(probability),
        uncertainty_largest_error=float(np.abs(uncertainty).max()),
        uncertainty_rms_error=rms(uncertainty),
    )
