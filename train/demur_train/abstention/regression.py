"""A regression's rule, which also calibrates its interval, and does so again once it is rounded."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur_runtime.errors import DemurError
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    MEAN,
    NOISE,
    NOVELTY_SCORE,
    SCORES,
    UNCERTAINTY,
    Graph,
)
from demur_runtime.graph.operations import Largest, Operation
from demur_train.abstention.conformal import conformal_factor, groups_needed, rows_needed
from demur_train.abstention.rate import AbstainRate
from demur_train.abstention.rule import Evidence
from demur_train.networks.curves import layer
from demur_train.settings.abstention import DECISIONS, RULES

# The share of a table's rows that calibrate, where those are at most so many, and beyond.
_FEW_ROWS, _SHARE_OF_FEW, _SHARE = 29, 0.15, 0.075
_OWN_RULES = ("abstain_rate", "max_uncertainty")


class RegressionRule(AbstainRate):
    """The noise stands where a classifier has its confidence."""

    def __init__(self, evidence: Evidence) -> None:
        settings = evidence.settings
        for name in (*RULES, *DECISIONS, "positive"):
            if name not in _OWN_RULES and getattr(settings, name) not in (None, ()):
                raise DemurError(
                    f"--{name.replace('_', '-')} is for classes, and this is a regression; use "
                    "--abstain-rate or --max-uncertainty, and --coverage for the interval"
                )
        if getattr(settings, "student_outputs", None) == "top":
            raise DemurError(
                "--student-outputs top is for classes, and this is a regression; use all or each"
            )
        super().__init__(evidence)
        if evidence.unseen_labels is None:
            raise DemurError("a regression's interval is calibrated on true values; pass y as well")
        if (rows := len(evidence.unseen)) < (needed := rows_needed(settings.coverage)):
            share = _SHARE_OF_FEW if needed <= _FEW_ROWS else _SHARE
            raise DemurError(
                f"an interval with --coverage {settings.coverage:g} needs {needed:,} rows that "
                f"training has not seen, and there are {rows:,}; give about "
                f"{math.ceil((needed + 1) / share):,} rows in all, or lower --coverage"
            )
        groups = rows if evidence.few_groups is None else len(np.unique(evidence.few_groups))
        if groups < min(exact := groups_needed(settings.coverage), rows):
            self.covers = (
                f"new {evidence.units} only approximately, since it was calibrated on {groups} "
                f"and an exact bound takes {exact}"
            )

    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        sources = [SCORES] if SCORES in graph.shapes else [UNCERTAINTY, NOISE]
        signal = self._signal(graph)
        if signal == "novelty":
            return [Largest(ABSTENTION_SCORE, (NOVELTY_SCORE,))]
        if signal == "all":
            return self._summed(graph, [], [*sources, NOVELTY_SCORE], np.eye(3)[[1, 0, 2]])
        return [layer(ABSTENTION_SCORE, sources, [1, 0] if signal == "uncertainty" else [0, 1], 0)]

    def threshold(self, graph: Graph) -> float:
        if self.evidence.settings.max_uncertainty is None:
            return super().threshold(graph)
        assert graph.quantity is not None
        limit = self.limit / graph.quantity.scale
        return math.log(limit) if SCORES in graph.shapes else limit

    def _signal(self, graph: Graph) -> str:
        return "uncertainty" if self.evidence.settings.max_uncertainty else super()._signal(graph)

    def with_threshold(self, graph: Graph) -> Graph:
        evidence, quantity = self.evidence, graph.quantity
        assert quantity is not None and evidence.unseen_labels is not None
        mean, uncertainty, noise = graph.values(evidence.unseen, MEAN, UNCERTAINTY, NOISE)
        errors = (evidence.unseen_labels - quantity.offset) / quantity.scale - mean[:, 0]
        scores = np.abs(errors) / np.hypot(uncertainty, noise)[:, 0]
        factor = conformal_factor(scores, evidence.settings.coverage, evidence.few_groups)
        # Rows that tie with the limit, as rounded ones do, must stay inside in float32 too.
        quantity = replace(quantity, interval_factor=factor * (1 + 1e-6))
        return super().with_threshold(replace(graph, quantity=quantity))
