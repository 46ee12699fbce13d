"""Rows with the float model's answers, and how far a changed model may stray from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from demur_export.fixed_point.gradients import Values, forward
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

# Stricter than the promises (1% of classes, 0.005 of fidelity), so that they hold on new rows.
_OTHER_CLASS = 0.005
_PROBABILITY_ERROR = 0.015  # RMS, of the probability that is furthest off
_UNEXPLAINED = 0.004  # 1 - R² of the uncertainty

LEAST_SPREAD = 1e-4  # keeps R² finite, and within reach, where the uncertainty hardly varies
_TINY = 1e-12
_CLOSE_CALLS = 0.1  # the share of rows from which changes of class are forecast


class Strain(NamedTuple):
    """Squared errors, as shares of what is allowed."""

    classes: float
    uncertainty: float


@dataclass(frozen=True, eq=False)
class Lessons:
    inputs: Floats
    probability: Floats
    uncertainty: Floats
    weight: Floats  # rows × 1: how much a row's errors count
    # The mean loss, for a row, that is about as much as each output may have.
    class_allowance: float
    uncertainty_allowance: float

    @classmethod
    def of(cls, graph: Graph, features: Floats, weight: Floats | None = None) -> Self:
        probability, uncertainty, *_ = graph.run(features)
        weight = np.ones(len(features)) if weight is None else weight
        close, widest = _close_calls(probability)
        # Noise of this size on the lead of the top logit changes the allowed share of classes.
        noise = min(_OTHER_CLASS * widest / (0.4 * close.mean()), 0.15)
        undecided = float(np.mean(1 - np.square(probability).sum(axis=1))) / 2
        spread = max(float(uncertainty.std()), LEAST_SPREAD)
        return cls(
            graph.encoding.inputs(features),
            probability,
            uncertainty,
            (weight / weight.mean()).astype(np.float32)[:, None],
            max(noise**2 * max(undecided, 1e-3), _TINY),
            _UNEXPLAINED * spread**2 * graph.classes,
        )

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | Integers) -> Self:
        return replace(
            self,
            inputs=self.inputs[rows],
            probability=self.probability[rows],
            uncertainty=self.uncertainty[rows],
            weight=self.weight[rows],
        )

    def residuals(self, values: Values) -> Values:
        """Errors whose squares add up to the loss. That of classes is Hellinger's distance."""
        roots = np.sqrt(values[PROBABILITY] + _TINY) - np.sqrt(self.probability + _TINY)
        errors = values[UNCERTAINTY] - self.uncertainty
        return {
            PROBABILITY: roots * (2 * self.class_allowance**-0.5),
            UNCERTAINTY: errors * self.uncertainty_allowance**-0.5,
        }

    def seeds(self, values: Values, at_residuals: Values) -> Values:
        """The gradients at a graph's outputs, given those at the residuals."""
        slopes = {
            PROBABILITY: self.class_allowance**-0.5 / np.sqrt(values[PROBABILITY] + _TINY),
            UNCERTAINTY: self.uncertainty_allowance**-0.5,
        }
        return {name: at_residuals[name] * slope for name, slope in slopes.items()}

    def loss(self, values: Values) -> float:
        squares = (self.weight * np.square(each) for each in self.residuals(values).values())
        return sum(float(each.sum()) for each in squares) / len(self)

    def strain(self, nodes: Sequence[op.Operation]) -> Strain:
        values = forward(nodes, self.inputs)
        probability = values[PROBABILITY]
        # Too few rows change class to count them, so the close calls' shifts forecast the share.
        close, widest = _close_calls(self.probability)
        pair = np.argsort(self.probability[close], axis=1)[:, -2:]
        ratios = (probability[close] + _TINY) / (self.probability[close] + _TINY)
        shifts = np.abs(np.diff(np.log(np.take_along_axis(ratios, pair, axis=1))))
        other_class = float(np.minimum(shifts / (2 * widest), 1).sum()) / len(self)
        furthest = np.square(probability - self.probability).max(axis=1).mean()
        return Strain(
            max((other_class / _OTHER_CLASS) ** 2, float(furthest) / _PROBABILITY_ERROR**2),
            float(np.square(self.residuals(values)[UNCERTAINTY]).sum()) / len(self),
        )


def _close_calls(probability: Floats) -> tuple[Flags, float]:
    """The rows whose top logit has the least lead, and the lead that they are within."""
    leads = np.diff(np.log(np.sort(probability, axis=1)[:, -2:] + _TINY))[:, 0]
    widest = max(float(np.quantile(leads, _CLOSE_CALLS)), 1e-6)
    return leads <= widest, widest
