"""What the search is after: how a design is judged, and how the loss is steered toward the goal.

The gains, aims and limits of the steering were set by trial on MAGIC and Letter.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from demur_export.job import ExportJob
from demur_export.quantization.rows import FEWEST_ROWS, afforded, spaced_rows
from demur_export.tolerances import LEAST_SPREAD, TOLERANCE
from demur_fpga.number_format import chip_values
from demur_fpga.resources import design_cost
from demur_fpga.search.class_changes import ClassChanges
from demur_fpga.search.lowering import outputs_of
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    MEAN,
    NOISE,
    NOVELTY,
    PROBABILITY,
    UNCERTAINTY,
    Graph,
)

LEAST_FIDELITY = 0.9
# At the best trade, all of a design's logic is worth about this many allowed errors. One bit less
# saves a fixed share of the logic and quadruples the error, so that holds for any model.
USUAL_PRICE = 2.5

_JUDGED_ROWS = 4096
_USUAL_RATE = 0.05  # stands in where the model abstains on no row, or on all
_TEACHER_MEMBERS = 1000  # whose own noise takes about 0.002 from a fidelity


class Trial(NamedTuple):
    graph: Graph
    luts: float
    # For each output, its squared error as a share of what the goal allows. 1 is the limit.
    ratios: dict[str, float]
    accuracy: float = math.nan
    fidelity: float = math.nan


class Goal(ABC):
    """Judges designs on held-out rows, and on synthetic rows that are shifted or mixed."""

    missed_share: float  # of such rows that the float model declines and the design may not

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

    def _lean(self, name: str, ratio: float, least: float, most: float) -> None:
        factor = float(np.clip(ratio**0.4, 0.75, 1.4))
        self.weights[name] = float(np.clip(self.weights[name] * factor, least, most))


class CloseToFloat(Goal):
    """The fewest LUTs within tolerances that are tighter than the promises, so those hold anew."""

    missed_share = 0.02
    _CAUTION = 0.8  # the share of a promised error that is allowed
    _NOVELTY_ERROR = 0.06  # RMS
    _NOISE_ERROR = 0.04  # RMS, as a share of a regression's deviation
    _OTHER_DECISION = 0.02  # the share of rows
    _EARLY_AIM = 1.7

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
            predicted = float(np.mean(spread**2 + self.exact[NOISE] ** 2))
            self.allowances[MEAN] = self._CAUTION * TOLERANCE.added_error * predicted
            self.allowances[NOISE] = self._NOISE_ERROR**2 * predicted
        else:
            self._classes = ClassChanges(graph, self.exact[PROBABILITY])
            self.allowances[PROBABILITY] = self._classes.allowance
        self.limits = dict.fromkeys(self.outputs, 1.0)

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
        worst = max(*trial.ratios.values(), 1e-3)
        for name, ratio in trial.ratios.items():
            self._lean(name, ratio / worst, 0.05, 1)
        top = max(self.weights.values())
        self.weights = {name: weight / top for name, weight in self.weights.items()}
        # Large steps add an error of their own, which goes as the learning rate falls.
        aim = np.interp(done, (0.45, 0.8, 1), (self._EARLY_AIM, 0.95, 0.9))
        # The later a change, the less training is left to make up for it.
        fastest = np.interp(done, (0.5, 0.6, 0.9), (2, 1.15, 1))
        self.price *= float(np.clip((aim / worst) ** 0.6, 0.6, fastest))
        if done < 0.6:  # so far, a lower price would hardly lower the error
            self.price = max(self.price, USUAL_PRICE / trial.luts)


class WithinBudget(Goal):
    """The most accurate design within so many LUTs that still follows the teacher's uncertainty."""

    missed_share = 0.04
    _FIDELITY_AIM = 0.88  # of the allowed error, so that the promise holds on new rows
    _KEPT_RECALL, _FEWEST_CASES = 0.25, 4  # a class is given up below this share of float's recall
    _HEAVIEST = 6.0  # the weight of the uncertainty; beyond it, only accuracy is lost
    _EARLY_AIM = 1.45
    _ALLOWANCES: ClassVar = {PROBABILITY: 0.03, ABSTENTION_SCORE: 0.1, NOVELTY: 0.1}
    _ARRIVAL = 0.5  # the share of the run after which the design should fit

    def __init__(
        self, job: ExportJob, graph: Graph, synthetic: Floats, shifted: Flags, budget: int
    ) -> None:
        super().__init__(job, graph, synthetic, shifted)
        self.budget, self._first_luts = budget, 0.0
        mean, self._spread = job.teacher(self._rows, _TEACHER_MEMBERS, 0)
        self._labels = graph.choose(mean)
        if job.held_out_labels is not None:
            self._labels[: len(self._real)] = job.held_out_labels[self._real]
        self._found = self._right_by_class(self.exact[PROBABILITY])
        self._variance = max(float(self._spread.var()), LEAST_SPREAD**2)
        unexplained = (1 - LEAST_FIDELITY) * self._variance * graph.classes
        self.allowances = {**self._ALLOWANCES, UNCERTAINTY: unexplained}

    def _trial(self, graph: Graph, luts: float, values: dict[str, Floats], missed: float) -> Trial:
        found = self._right_by_class(values[PROBABILITY])
        given_up = (found < self._KEPT_RECALL * self._found) & (self._found >= self._FEWEST_CASES)
        unexplained = float(np.square(values[UNCERTAINTY] - self._spread).mean()) / self._variance
        ratios = {
            PROBABILITY: 2.0 * given_up.any(),
            UNCERTAINTY: unexplained / (1 - LEAST_FIDELITY),
            ABSTENTION_SCORE: missed,
        }
        right = graph.choose(values[PROBABILITY]) == self._labels
        return Trial(graph, luts, ratios, float(right[: len(self._real)].mean()), 1 - unexplained)

    def steer(self, trial: Trial, done: float) -> None:
        self._first_luts = self._first_luts or trial.luts
        # Large steps add an error of their own, which goes as the learning rate falls.
        aim = self._FIDELITY_AIM * np.interp(done, (0.5, 0.9), (self._EARLY_AIM, 1))
        excess = trial.ratios[UNCERTAINTY] / aim
        self._lean(UNCERTAINTY, excess, 1, self._HEAVIEST)
        self._lean(ABSTENTION_SCORE, trial.ratios[ABSTENTION_SCORE] / 0.5, 0.1, 10)
        if trial.ratios[PROBABILITY]:
            self._lean(PROBABILITY, trial.ratios[PROBABILITY], 1, 10)
        # Logic falls geometrically to just under the budget, and stays there.
        left = max(1 - done / self._ARRIVAL, 0) ** 1.5
        wanted = 0.985 * self.budget * max(self._first_luts / self.budget, 1) ** left
        # Pruning is hard to undo, so it halts where no weight on the fidelity would keep that.
        room = (self._HEAVIEST / self.weights[UNCERTAINTY]) ** 0.5 / excess
        room = max(room, 1) if done < 0.6 else room  # so far, a lower price would hardly help
        self.price *= float(np.clip(min((trial.luts / wanted) ** 1.2, room**0.6), 0.7, 1.6))

    def _right_by_class(self, probability: Floats) -> Integers:
        right = self._graph.choose(probability) == self._labels
        return np.bincount(self._labels[right], minlength=self._graph.classes)
