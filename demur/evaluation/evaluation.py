"""What an evaluation is given, and the figures that are the same for every task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import beta

from demur.data.tables.rows import Rows, UnknownClass
from demur.data.tables.subgroups import Subgroups
from demur.estimators.base import BayesianEstimator
from demur.evaluation.intervals import TAILS, row_counts
from demur.model import Model
from demur_runtime.arrays import Floats, Integers
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress

SHARES_ANSWERED = np.linspace(0.05, 1, 20)
SAMPLED_ROWS = 10_000  # for figures that take thousands of members
PROBED_ROWS = 2000
TEACHER_MEMBERS = 200

_FEWEST_DECLINED = 10  # held-out rows beyond a threshold; fewer fix its share only roughly


@dataclass(frozen=True, eq=False)
class Evaluation:
    teacher: BayesianEstimator
    model: Model
    rows: Rows
    progress: Progress
    plain: Nodes | None  # a network of the teacher's shape with no uncertainty
    by: Sequence[Subgroups]
    unknown: Sequence[UnknownClass]

    @cached_property
    def sample(self) -> Floats:
        """The features of at most `SAMPLED_ROWS` rows, in a random order."""
        order = np.random.default_rng(0).permutation(len(self.rows))
        return self.rows.features.take(order[:SAMPLED_ROWS], axis=0)

    def shared_figures(self) -> dict[str, Any]:
        evidence = self.model.rule.evidence
        (rule, limit), held_out = evidence.settings.rule, len(evidence.held_out)
        return {
            "task": self.model.schema.task,
            **row_counts(self.rows),
            "rule": {rule: limit},
            "rule_covers": self.model.rule.covers,
            "rough_rate": rough_rate(limit, held_out) if rule == "abstain_rate" else None,
            "shares_answered": SHARES_ANSWERED.round(2).tolist(),
        }

    def in_subgroups(self, figures_at: Callable[[Integers], dict[str, Any]]) -> dict[str, Any]:
        """For each column of `by`, the figures of the rows in each of its subgroups."""

        def figures(name: str, places: Integers) -> dict[str, Any]:
            return {"name": name, **row_counts(self.rows.take(places)), **figures_at(places)}

        return {
            by.column: [figures(n, np.flatnonzero(by.indexes == k)) for k, n in enumerate(by.names)]
            for by in self.by
        }


def rough_rate(rate: float, held_out: int) -> list[float] | None:
    """If a threshold rests on few rows, the 95% range of the share that it declines of new ones."""
    if rate == 0 or rate * held_out >= _FEWEST_DECLINED:
        return None
    above = round(rate * held_out)  # and the threshold lies between that row and the next
    low = beta.ppf(TAILS[0], above, held_out + 1 - above) if above else 0.0
    return [float(low), float(beta.ppf(TAILS[1], above + 1, max(held_out - above, 1)))]
