"""Finds the most accurate model within a budget, in few trainings.

1. The model without a budget is measured. If it fits, that is all.
2. Costs are predicted from shapes, and each measurement corrects the predictions near it.
3. If leaner heads are enough, the classifier stays whole. Otherwise the largest classifier of each
   kind of shape that should fit is trained briefly, and the best on held-out rows is distilled.
4. That is measured. One that is too large, or leaves much unused, is sized and distilled again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from demur.budget.candidates import Candidates
from demur.budget.judge import Judge
from demur.budget.least import least_refusal, least_size
from demur.budget.limits import Budget, Measured
from demur.budget.sizes import Kind, Size, largest, smaller_classifiers, smaller_heads
from demur.settings import DistillStep
from demur_export.devices import Cost
from demur_export.devices.estimates import estimated_cost
from demur_export.job import ExportJob
from demur_export.quantization import smallest
from demur_export.quantization.pruning import without_idle_units
from demur_export.quantization.rows import calibration_rows
from demur_export.tolerances import Quantized
from demur_runtime.graph import LOGITS, Graph
from demur_train.abstention import Rule
from demur_train.progress import Progress
from demur_train.students.head_student import keeps_classifier
from demur_train.students.pruning import hidden_layers
from demur_train.teachers.teacher import Teacher

_STAGE = "Fitting the budget"
_MOST_TRAININGS = 4  # and then the least model, if none has fitted
_MARGIN = 0.015  # of the budget is left unplanned, and as much again after each miss
_WELL_USED = 0.9  # of the budget; the rest would not repay another training


class Fit(NamedTuple):
    graph: Graph
    integer: Quantized  # what `c-int` holds
    figures: dict[str, Any]


class _Built(NamedTuple):
    graph: Graph
    integer: Quantized
    measured: Measured


def fit_budget(
    whole: Graph,
    teacher: Teacher,
    rule: Rule,
    settings: DistillStep,
    seed: int,
    job_of: Callable[[Graph], ExportJob],
    progress: Progress,
) -> Fit:
    """`whole` is the model that the settings give without a budget."""
    budget, evidence = Budget.of(settings), rule.evidence

    def build(graph: Graph) -> _Built:
        progress(f"Measuring c-int on the {budget.device}", 0, 1)
        integer = smallest(job_of(graph).for_integers())
        return _Built(graph, integer, budget.measure(integer.graph, evidence.held_out))

    best = first = build(whole)
    figures: dict[str, Any] = {"device": budget.device, "limits": budget.limits}
    if budget.share_taken(first.measured.cost) > 1:
        if settings.student != "head":
            remedy = ", or leave out --student, since demur sizes only the default one"
            raise budget.refusal(first.measured, f"the model with {settings.student}", remedy)
        lean = whole
        if not keeps_classifier(teacher):
            lean = without_idle_units(whole, calibration_rows(job_of(whole)))
        network = lean.nodes_for(LOGITS)
        given = teacher, whole.encoding, rule, settings, seed, network, whole, progress
        judge = Judge.of(evidence, whole)
        search = _Search(budget, Candidates(*given), build, judge, [_point(budget, lean, first)])
        best = search.best()
        scores = [judge.score(each.integer.graph) for each in (first, best)]
        figures["unconstrained"] = first.measured.cost._asdict() | {judge.measure: scores[0]}
        figures |= {judge.measure: scores[1], "measure": judge.measure, "rows": len(judge.rows)}
        figures["trainings"] = len(search.points) - 1
    layers = hidden_layers(best.integer.graph.nodes_for(LOGITS))
    figures |= best.measured.cost._asdict() | {"not_measured": best.measured.not_measured}
    return Fit(best.graph, best.integer, figures | {"widths": [len(n.bias) for n in layers]})


def _point(budget: Budget, graph: Graph, built: _Built) -> tuple[Cost, Cost]:
    return estimated_cost(graph, budget.device), built.measured.cost


@dataclass
class _Search:
    budget: Budget
    candidates: Candidates
    build: Callable[[Graph], _Built]
    judge: Judge
    points: list[tuple[Cost, Cost]]  # of each model so far: its estimated and its measured cost
    room: float = 1 - _MARGIN

    def best(self) -> _Built:
        least, kind = least_size(self.candidates), self._best_kind()
        tried: dict[Size, _Built] = {}
        fitting: list[_Built] = []
        while not fitting or (len(fitting) < 2 and len(tried) < _MOST_TRAININGS):
            self.candidates.progress(_STAGE, len(tried), _MOST_TRAININGS + 1)
            if (size := largest(kind, self._should_fit)) is None:
                size = largest(kind := self._best_kind(), self._should_fit)
            if fitting and (size is None or size in tried):
                break
            if size is None or len(tried) >= _MOST_TRAININGS:
                size = least
            if size not in tried:
                tried[size] = self.build(self.candidates.distilled(size))
                self.points.append(_point(self.budget, tried[size].graph, tried[size]))
            share = self.budget.share_taken(tried[size].measured.cost)
            if share <= 1:
                fitting.append(tried[size])
                if share >= _WELL_USED or kind is smaller_heads:
                    break
            elif size == least and not fitting:
                raise least_refusal(self.budget, self.candidates, tried[size].measured)
            else:
                self.room -= _MARGIN
        return min(fitting, key=lambda each: self.judge.error(each.integer.graph))

    def _best_kind(self) -> Kind:
        if not self.candidates.may_prune or self._should_fit(smaller_heads(0)):
            return smaller_heads
        kinds = smaller_classifiers(self.candidates.network)
        sizes = {size: kind for kind in kinds if (size := largest(kind, self._should_fit))}
        if len(sizes) < 2:
            return next(iter(sizes.values()), kinds[0])
        errors = {size: self.judge.error(self.candidates.trained(size, True)) for size in sizes}
        return sizes[min(errors, key=errors.__getitem__)]

    def _should_fit(self, size: Size) -> bool:
        """An estimate is corrected by the ratio that the models nearest to it in cost showed."""
        estimate = estimated_cost(self.candidates.untrained(size), self.budget.device)
        corrected = []
        for field, amount in enumerate(estimate):
            ratios = {guess[field]: cost[field] / guess[field] for guess, cost in self.points}
            near = sorted(ratios)
            corrected.append(round(amount * np.interp(amount, near, [ratios[x] for x in near])))
        return self.budget.share_taken(Cost(*corrected)) <= self.room
