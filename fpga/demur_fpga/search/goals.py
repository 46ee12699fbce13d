"""What the search is after: how a design is judged, and how the loss is steered toward the goal.

The gains, aims and limits of the steering were set by trial on MAGIC and Letter.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from demur_export.job import ExportJob
from demur_export.quantization.rows import FEWEST_ROWS, afforded, spaced_rows
from demur_export.tolerances import LEAST_SPREAD, TOLERANCE
from demur_fpga.number_format import chip_values
from demur_fpga.resources import design_cost
from demur_fpga.search.class_changes import ClassChanges
from demur_fpga.search.lowering import outputs_of
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    MEAN,
    NOISE,
    NOVELTY,
    PROBABILITY,
    UNCERTAINTY,
    Graph,
)

_JUDGED_ROWS = 4096
_USUAL_RATE = 0.05  # stands in where the model abstains on no row, or on all


class Trial(NamedTuple):
    graph: Graph
    luts: float
    # For each output, its squared error as a share of what the goal allows. 1 is the limit.
    ratios: dict[str, float]
    accuracy: float = math.nan
    fidelity: float = math.nan

    @property
    def worst(self) -> float:
        return max(self.ratios.values())


class Goal(ABC):
    """Judges designs on held-out rows, and on synthetic rows that are shifted or mixed."""

    missed_share: float  # of such rows that the float model declines and the design may not
    first_price: float  # of all the logic of a plain rounding, in allowed errors

    def __init__(self, job: ExportJob, graph: Graph, synthetic: Floats, shifted: Flags) -> None:
        count = max(afforded(graph, _JUDGED_ROWS), FEWEST_ROWS // 4)
        self._real = spaced_rows(np.arange(float(len(job.held_out))), count).astype(int)
        lacking = max(min(count, FEWEST_ROWS) - len(self._real), 0)
        self._rows = np.concatenate([job.held_out[self._real], synthetic[~shifted][:lacking]])
        self._unusual = synthetic[shifted][: count // 4], synthetic[~shifted][-count // 2 :]
        self._graph, self.outputs = graph, outputs_of(graph)
        self.exact = self.values(graph, self._rows)
        scores = self.exact[ABSTENTION_SCORE]
        rate = float(np.mean(scores > graph.threshold))
        self._rate = rate if 0 < rate < 1 else _USUAL_RATE
        self.threshold = float(np.quantile(scores, 1 - self._rate))
        # Decisions are softened over the scores of about half as many rows as abstain.
        near = np.quantile(scores, 1 - np.clip(self._rate * np.array([1.5, 0.75]), 0.01, 0.99))
        self.score_scale = max(float(near[1] - near[0]), 0.02 * float(scores.std()), 1e-6)
        self._declined = self._unusual_rates(graph, scores)
        self.weights = dict.fromkeys(self.outputs, 1.0)
        self.price = math.nan  # of a LUT, in allowed errors
        self.allowances: dict[str, float] = {}  # the mean loss of each output at a ratio of 1

    def values(self, graph: Graph, features: Floats) -> dict[str, Floats]:
        return dict(zip(self.outputs, graph.values(features, *self.outputs), strict=True))

    def wanted(self, rows: Floats) -> dict[str, Floats]:
        """What a design should give for each output."""
        return self.values(self._graph, rows)

    def luts_for_loss(self) -> dict[str, float]:
        """How many LUTs a loss of 1 in each output is worth."""
        return {key: self.weights[key] / self.allowances[key] / self.price for key in self.outputs}

    def judged(self, graph: Graph) -> Trial:
        values = self.values(graph, self._rows)
        missed = float(
            np.max(self._declined - self._unusual_rates(graph, values[ABSTENTION_SCORE]))
        )
        luts = design_cost(graph, *chip_values(graph)).luts
        return self._trial(graph, luts, values, (max(missed, 0) / self.missed_share) ** 2)

    @abstractmethod
    def _trial(
        self, graph: Graph, luts: float, values: dict[str, Floats], missed: float
    ) -> Trial: ...

    @abstractmethod
    def steer(self, trial: Trial, done: float) -> None:
        """Adapt the weights and the price after this share of the run."""

    def _unusual_rates(self, graph: Graph, scores: Floats) -> Floats:
        """The shares of shifted and of mixed rows that abstain, at the float model's usual rate."""
        threshold = np.quantile(scores, 1 - self._rate)
        above = (
            np.sign(graph.values(rows, ABSTENTION_SCORE)[0] - threshold) for rows in self._unusual
        )
        return np.array([(1 + each.mean()) / 2 for each in above])  # a tie counts as half

    def _predicted_variance(self) -> float:
        """Of a regression's target, as the float model has it."""
        return float(np.mean(self.exact[UNCERTAINTY] ** 2 + self.exact[NOISE] ** 2))


class CloseToFloat(Goal):
    """The fewest LUTs within tolerances that are tighter than the promises, so those hold anew."""

    missed_share = 0.02
    first_price = 25.0
    _CAUTION = 0.8  # the share of a promised error that is allowed
    _NOVELTY_ERROR = 0.06  # RMS
    _NOISE_ERROR = 0.04  # RMS, as a share of a regression's deviation
    _OTHER_DECISION = 0.02  # the share of rows
    _LEAST_WEIGHT = 0.02

    def __init__(self, job: ExportJob, graph: Graph, synthetic: Floats, shifted: Flags) -> None:
        super().__init__(job, graph, synthetic, shifted)
        spread = self.exact[UNCERTAINTY]
        variance = max(float(spread.var()), LEAST_SPREAD**2) * spread.shape[1]
        self.allowances = {
            UNCERTAINTY: self._CAUTION * TOLERANCE.lost_r2 * variance,
            ABSTENTION_SCORE: self._OTHER_DECISION / 4,
            NOVELTY: self._NOVELTY_ERROR**2,
        }
        if graph.quantity:
            predicted = self._predicted_variance()
            self.allowances[MEAN] = self._CAUTION * TOLERANCE.added_error * predicted
            self.allowances[NOISE] = self._NOISE_ERROR**2 * predicted
        else:
            self._classes = ClassChanges(graph, self.exact[PROBABILITY])
            self.allowances[PROBABILITY] = self._classes.allowance
        self.limits = dict.fromkeys(self.outputs, 1.0)

    def share_taken(self, graph: Graph) -> float:
        """Of the tolerances, by a graph that may be in float."""
        return self._trial(graph, math.nan, self.values(graph, self._rows), 0).worst

    def loss(self, name: str, got: Floats, exact: Floats) -> Floats:
        """Of a small error, for each row, in the units of the allowances."""
        if name == PROBABILITY:  # twice the Kullback-Leibler divergence
            got, exact = 2 * np.sqrt(got), 2 * np.sqrt(exact)
        elif name == ABSTENTION_SCORE:  # the same, of a soft decision to abstain
            odds = (np.stack([got, exact]) - self.threshold) / self.score_scale
            got, exact = np.arcsin(np.tanh(odds / 2))
        return np.asarray(np.square(got - exact).sum(axis=1))

    def _trial(self, graph: Graph, luts: float, values: dict[str, Floats], missed: float) -> Trial:
        ratios = {
            name: np.square(got - self.exact[name]).sum(axis=1).mean() / self.allowances[name]
            for name, got in values.items()
        }
        if PROBABILITY in values:
            ratios[PROBABILITY] = self._classes.error_ratio(values[PROBABILITY])
        threshold = np.quantile(values[ABSTENTION_SCORE], 1 - self._rate)
        decisions = np.mean(
            (values[ABSTENTION_SCORE] > threshold)
            != (self.exact[ABSTENTION_SCORE] > self.threshold)
        )
        ratios[ABSTENTION_SCORE] = max(missed, (decisions / self._OTHER_DECISION) ** 2)
        return Trial(graph, luts, {key: float(ratios[key] / self.limits[key]) for key in ratios})

    def steer(self, trial: Trial, done: float) -> None:
        """An output's error goes about as the inverse of its weight. Late attempts aim lower."""
        aim = np.interp(done, (0.5, 0.8), (0.93, 0.25))
        for name, ratio in trial.ratios.items():
            weight = self.weights[name] * float(np.clip(ratio / aim, 0.3, 4))
            self.weights[name] = max(weight, self._LEAST_WEIGHT)
