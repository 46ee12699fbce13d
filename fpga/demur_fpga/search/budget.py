"""The goal of `--max-luts`. Its gains and limits were set by trial on MAGIC and Letter."""

import numpy as np

from demur_export.job import ExportJob
from demur_export.tolerances import LEAST_SPREAD
from demur_fpga.search.goals import Goal, Trial
from demur_fpga.search.tables import with_novelty_table
from demur_fpga.settings import FpgaSettings
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    MEAN,
    NOISE,
    NOVELTY,
    NOVELTY_SCORE,
    PROBABILITY,
    UNCERTAINTY,
    Graph,
)

_JUDGING_MEMBERS = 1000  # whose own noise takes about 0.002 from a fidelity
_LABEL_MEMBERS, _LABEL_BLOCK = 64, 2048  # each block of training rows draws its own members
_KEPT_RECALL, _FEWEST_CASES = 0.25, 4  # a class is given up below this share of float's recall
_ALLOWANCES = {PROBABILITY: 0.03, ABSTENTION_SCORE: 0.1, NOVELTY: 0.1}
_NOVELTY_ERROR = 0.3  # RMS; an unrelated ranking has 0.41
_TIED = 0.35  # of the share of rows that should abstain; the rate is then off by half that at most
_REGRESSION_ALLOWANCE = 0.05  # of the variance that the float model predicts
_MOST_RMSE = 1.25  # times the float model's; a judgement
_FIDELITY_AIM = 0.85  # of the allowed error, so that the promise holds on new rows
_EARLY_AIM = 1.3  # times that; large steps add an error, which goes as the learning rate falls
_UNCERTAINTY_WEIGHTS = (1.5, 10.0)  # beyond the second, only accuracy is lost
# Shares of the run. After the first the design should fit; after the second only its price moves.
_ARRIVAL, _SETTLED = 0.5, 0.82


class WithinBudget(Goal):
    """The most accurate design within so many LUTs that still follows the teacher's uncertainty.

    The price of a LUT is steered to the budget. The other limits are constraints, each with a
    weight that rises while it is missed, as a Lagrange multiplier does.
    """

    missed_share = 0.05
    first_price = 1.0

    def __init__(
        self, job: ExportJob, graph: Graph, synthetic: Floats, shifted: Flags, budget: int
    ) -> None:
        super().__init__(job, graph, synthetic, shifted)
        self._budget, self._first_luts, self._teacher = budget, 0.0, job.teacher
        self._unexplained = 1 - FpgaSettings.among(job.settings).min_fidelity
        prediction, self._spread = self._moments(self._rows, _JUDGING_MEMBERS, 0)
        self._labels, self._prediction = self._answers(prediction), prediction
        if job.held_out_labels is not None:
            self._labels[: len(self._real)] = job.held_out_labels[self._real]
        self._variance = max(float(self._spread.var()), LEAST_SPREAD**2)
        unexplained = self._unexplained * self._variance * self._spread.shape[1]
        self.allowances = {**_ALLOWANCES, UNCERTAINTY: unexplained}
        self.weights[UNCERTAINTY] = 3.0
        if NOVELTY_SCORE in graph.shapes:
            scores = graph.values(self._rows, NOVELTY_SCORE)[0]
            middle, self._novel = np.quantile(scores, (0.5, 0.98))
            self._novelty_scale = max(2 * float(self._novel - middle), 1e-6)  # of a rank of 1
        if graph.quantity:
            allowed = _REGRESSION_ALLOWANCE * self._predicted_variance()
            self.allowances |= dict.fromkeys((MEAN, NOISE), allowed)

    def wanted(self, rows: Floats) -> dict[str, Floats]:
        """The prediction and its uncertainty are the teacher's, and the rest the float model's."""
        blocks = np.array_split(rows, len(rows) // _LABEL_BLOCK + 1)
        drawn = [self._moments(each, _LABEL_MEMBERS, 1 + i) for i, each in enumerate(blocks)]
        moments = map(np.concatenate, zip(*drawn, strict=True))
        return super().wanted(rows) | dict(zip(self.outputs[:2], moments, strict=True))

    def targets(
        self, rows: Floats, wanted: dict[str, Floats], importance: dict[str, Floats]
    ) -> dict[str, tuple[Floats, Floats]]:
        """Novelty is learnt as its score, since a table ranks that afterwards."""
        targets = {name: (wanted[name], importance[name]) for name in wanted}
        if NOVELTY_SCORE in self._graph.shapes:
            (scores,) = self._graph.values(rows, NOVELTY_SCORE)
            beyond = 4 * np.maximum(scores[:, 0] - self._novel, 0) / self._novelty_scale
            targets[NOVELTY_SCORE] = scores, targets.pop(NOVELTY)[1] / (1 + beyond**2)
        return targets

    def luts_for_loss(self) -> dict[str, float]:
        worth = super().luts_for_loss()
        if NOVELTY_SCORE in self._graph.shapes:
            worth[NOVELTY_SCORE] = worth[NOVELTY] / self._novelty_scale**2
        return worth

    def judged(self, graph: Graph) -> Trial:
        return super().judged(with_novelty_table(graph, self._rows))

    def _trial(self, graph: Graph, luts: float, values: dict[str, Floats], missed: float) -> Trial:
        unexplained = float(np.square(values[UNCERTAINTY] - self._spread).mean()) / self._variance
        tied = self._tied(values) / (_TIED * self._rate + self._tied(self.exact))
        ratios = {UNCERTAINTY: unexplained / self._unexplained}
        ratios[ABSTENTION_SCORE] = max(missed, tied**2)
        if NOVELTY in values:
            error = np.square(values[NOVELTY] - self.exact[NOVELTY]).mean()
            ratios[NOVELTY] = float(error) / _NOVELTY_ERROR**2
        answers, real = self._answers(values[self.outputs[0]]), slice(len(self._real))
        if graph.quantity:  # its accuracy is the R² that is to be expected
            added = self._added_error(values[MEAN])
            ratios[MEAN] = max(added, 0) / ((_MOST_RMSE**2 - 1) * self._predicted_variance())
            errors = (self._answers(self.exact[MEAN]) - self._labels)[real]
            squared = np.square(errors).mean() + added * graph.quantity.scale**2
            accuracy = 1 - squared / max(self._labels[real].var(), LEAST_SPREAD**2)
        else:
            accuracy = np.mean((answers == self._labels)[real])
            ratios[PROBABILITY] = 2.0 * self._gives_up_a_class(answers)
        return Trial(graph, luts, ratios, float(accuracy), 1 - unexplained)

    def steer(self, trial: Trial, done: float) -> None:
        self._first_luts = self._first_luts or trial.luts
        if done >= _SETTLED:
            self.price *= float(np.clip(trial.luts / (0.985 * self._budget), 0.95, 1.3))
            return
        before = sum(self.weights.values())
        aim = _FIDELITY_AIM * np.interp(done, (_ARRIVAL, _SETTLED), (_EARLY_AIM, 1))
        self._lean(UNCERTAINTY, trial.ratios[UNCERTAINTY] / aim, *_UNCERTAINTY_WEIGHTS)
        self._lean(ABSTENTION_SCORE, trial.ratios[ABSTENTION_SCORE] / 0.5, 0.3, 10)
        if NOVELTY in trial.ratios:
            self._lean(NOVELTY, trial.ratios[NOVELTY] / 0.85, 0.4, 5)
        if trial.ratios.get(PROBABILITY):
            self._lean(PROBABILITY, trial.ratios[PROBABILITY], 1, 10)
        if MEAN in trial.ratios:
            self._lean(MEAN, trial.ratios[MEAN] / 0.85, 1, 10)
        self.price *= sum(self.weights.values()) / before
        # Logic falls geometrically to just under the budget, and stays there.
        left = max(1 - done / _ARRIVAL, 0) ** 1.5
        wanted = 0.98 * self._budget * max(self._first_luts / self._budget, 1) ** left
        self.price *= float(np.clip((trial.luts / wanted) ** 1.5, 0.7, 1.6))

    def _added_error(self, mean: Floats) -> float:
        """What a design adds to the float model's mean squared error, in standardised units.

        A squared error is the teacher's plus the squared distance from the teacher. So this needs
        no labels, which must stay unseen, since they calibrate the interval.
        """
        ours, floats = (np.square(each - self._prediction) for each in (mean, self.exact[MEAN]))
        return float(np.mean(ours - floats))

    def _tied(self, values: dict[str, Floats]) -> float:
        """The share of rows at the threshold. They abstain together, which coarsens the rate."""
        scores = values[ABSTENTION_SCORE]
        return float(np.mean(scores == np.quantile(scores, 1 - self._rate, method="higher")))

    def _lean(self, name: str, ratio: float, least: float, most: float) -> None:
        factor = float(np.clip(ratio**0.3, 0.85, 1.2))
        self.weights[name] = float(np.clip(self.weights[name] * factor, least, most))

    def _moments(self, rows: Floats, members: int, seed: int) -> tuple[Floats, Floats]:
        """A regression's teacher also gives the noise, which is left out."""
        mean, spread = self._teacher(rows, members, seed)
        width = self.exact[UNCERTAINTY].shape[1]
        return mean[:, :width], spread[:, :width]

    def _answers(self, prediction: Floats) -> Floats:
        """Class indexes, or numbers in the target's units."""
        if quantity := self._graph.quantity:
            return np.asarray(quantity.offset + quantity.scale * prediction[:, 0], np.float64)
        return np.asarray(self._graph.choose(prediction), np.float64)

    def _gives_up_a_class(self, answers: Floats) -> bool:
        found, found_by_float = (
            np.bincount(each[each == self._labels].astype(int), minlength=self._graph.classes)
            for each in (answers, self._answers(self.exact[PROBABILITY]))
        )
        is_lost = (found < _KEPT_RECALL * found_by_float) & (found_by_float >= _FEWEST_CASES)
        return bool(is_lost.any())
