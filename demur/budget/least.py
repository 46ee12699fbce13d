"""Refuses a budget that not even the least model meets, before anything is trained for it."""

from dataclasses import replace

import numpy as np

from demur.budget.candidates import Candidates
from demur.budget.limits import Budget, Measured
from demur.budget.sizes import Size, smaller_classifiers, smaller_heads
from demur.settings import DistillStep
from demur_export.devices import Cost
from demur_export.devices.estimates import estimated_cost
from demur_export.quantization.pruning import with_zero_centers
from demur_export.quantization.quantizer import Recipe, quantize
from demur_export.quantization.rows import afforded, spaced_rows
from demur_runtime.errors import DemurError
from demur_runtime.graph.encoding import Encoding
from demur_train.abstention import Rule, rule_for
from demur_train.settings import AbstentionSettings
from demur_train.teachers.teacher import Teacher

_SURELY_FITS = 0.6  # of the budget; a judgement, and the search refuses what slips past it
_ROWS = 256


def least_size(candidates: Candidates) -> Size:
    kind = smaller_classifiers(candidates.network)[0] if candidates.may_prune else smaller_heads
    return kind(0)


def least_refusal(budget: Budget, candidates: Candidates, least: Measured) -> DemurError:
    if candidates.may_prune:
        return budget.refusal(least, "the least model for these inputs")
    subject = "the network, which keeps its weights, with the least student and novelty score"
    return budget.refusal(least, subject, ", or give a smaller network")


def require_possible(
    settings: DistillStep, teacher: Teacher, encoding: Encoding, rule: Rule
) -> None:
    """The teacher may be untrained, since only its shapes are read."""
    budget = Budget.of(settings)
    if not budget.limits or settings.student != "head":
        return
    network = teacher.task.student_network(teacher.central_network)
    encoding = replace(encoding, reach=0.0)  # as in every integer format
    candidates = Candidates(teacher, encoding, rule, settings, 0, network)
    graph = candidates.untrained(least_size(candidates))
    if budget.share_taken(estimated_cost(graph, budget.device)) <= _SURELY_FITS:
        return
    rows = spaced_rows(rule.evidence.training, afforded(graph, _ROWS))
    evidence = replace(rule.evidence, held_out=rows, held_out_labels=None)
    if settings.rule[0] != "abstain_rate":  # an untrained model meets no guarantee
        evidence = replace(evidence, settings=AbstentionSettings(abstain_on="uncertainty"))
    graph = with_zero_centers(rule_for(evidence).compile(graph), rows)
    narrow = budget.measure(quantize(graph, rows, Recipe(8)), rows)
    if budget.share_taken(narrow.cost) > 1:
        # The advice must hold even if the trained model needs 16 bits.
        wide = budget.measure(quantize(graph, rows, Recipe(16)), rows)
        most = Cost(*np.maximum(narrow.cost, wide.cost).tolist())
        raise least_refusal(budget, candidates, narrow._replace(cost=most))
