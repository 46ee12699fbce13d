"""Explains a teacher's answers by the mean relevance of each column, and its uncertainty by the
variance.

The method is that of "Explaining Predictive Uncertainty in Bayesian Neural Networks with
Layer-Wise Relevance Propagation" (Frydkjær, Østergaard and Stenkær).
"""

from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from threadpoolctl import ThreadpoolController

from demur.estimators.base import BayesianEstimator, estimator_for
from demur.explaining.propagation import Propagation
from demur.explaining.relevance import Relevance
from demur.explaining.settings import ExplainSettings
from demur.importing import ImportedTeacher
from demur.importing.network import ImportedNetwork
from demur.model import Model
from demur.settings import validated
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_thread_pools = cache(ThreadpoolController)  # products this small are slower on several threads


class Explanation(Relevance):
    """For each row, `relevance.sum() + remainder == output`."""

    def plot_row(self, row: int = 0, columns: int = 12) -> "Figure":
        """The relevance diagram of one row, with each member's value, or a map of it."""
        from demur.explaining import diagrams, maps

        if self.propagation.schema.spatial_shape:
            return maps.row_map(self, row)
        return diagrams.row_diagram(self, row, columns)

    def plot_ranking(self, by: Literal["doubt", "answer"] = "doubt", columns: int = 12) -> "Figure":
        from demur.explaining import diagrams, maps

        if self.propagation.schema.spatial_shape:
            return maps.mean_map(self)
        if by not in ("doubt", "answer"):
            raise DemurError(f'columns cannot be ranked by "{by}"; choose "doubt" or "answer"')
        return diagrams.ranking_diagram(self, by, columns)

    def plot_column(self, name: str) -> "Figure":
        """A column's value against its relevance, in bins of several rows."""
        from demur.explaining import diagrams

        if name not in self.columns:
            raise DemurError(f'there is no column "{name}"; {suggest(str(name), self.columns)}')
        return diagrams.value_diagram(self, self.columns.index(name))

    def plot_first_layer(self, columns: int = 12) -> "Figure":
        """The means and deviations of the weights that read each column."""
        from demur.explaining import diagrams

        return diagrams.weights_diagram(self, columns)

    def __repr__(self) -> str:
        rows, columns = self.relevance.shape
        return (
            f"Explanation({rows} rows, {columns} columns, {len(self.propagation.members)} members)"
        )


def explain(
    teacher: Model | BayesianEstimator | ImportedTeacher, X: Any, **settings: Any
) -> Explanation:
    """Explain each row of `X`. `settings` are those of `demur explain`.

    A model is explained through its teacher's members, for the label that the model gives. A
    teacher alone is explained for its likeliest class.
    An imported network is explained in its own units, so that relevance is measured from 0.
    After `with_rows`, it is measured from the mean of those rows.
    """
    step = validated(ExplainSettings, settings)
    if isinstance(teacher, Model):
        schema, graph = teacher.schema, teacher.graph
        source = estimator_for(schema).from_teacher(
            schema, graph.encoding, teacher.rule.evidence.teacher()
        )
        return explain_features(Propagation(source, step, graph), source.features(X))
    if isinstance(teacher, ImportedTeacher):
        # A sampler gets as far as its members, and says there why it has none.
        fit = teacher.in_own_units if isinstance(teacher, ImportedNetwork) else teacher.with_rows
        teacher = fit(X)
    if not isinstance(teacher, BayesianEstimator):
        raise DemurError(
            f"a {type(teacher).__name__} has no members to explain; pass run.model or run.teacher"
        )
    features = teacher.features(X)
    return explain_features(Propagation(teacher, step), features)


def explain_features(propagation: Propagation, features: Floats) -> Explanation:
    relevance, variance = np.empty(features.shape), np.empty(features.shape)
    output, probability, uncertainty = np.empty((3, len(features)))
    explained = np.empty(len(features), int)
    count = len(propagation.members)
    with _thread_pools().limit(limits=1, user_api="blas"):
        for rows in propagation.blocks(len(features)):
            found = propagation.through(features[rows])
            # Measured from the first member, the sum of squares does not cancel.
            first = next(found.relevance)
            total, squares = np.zeros_like(first), np.zeros_like(first)
            for each in found.relevance:
                each -= first
                total += each
                squares += np.square(each, out=each)
            relevance[rows] = _steady(first + total / count).T
            variance[rows] = _steady(np.maximum(squares / count - (total / count) ** 2, 0)).T
            output[rows] = _steady(found.output.mean(axis=0))
            probability[rows] = _steady(found.probability.mean(axis=0))
            uncertainty[rows] = _steady(found.probability.std(axis=0).round(10))
            explained[rows] = found.explained
    remainder = output - relevance.sum(axis=1)
    return Explanation(
        relevance,
        variance,
        output,
        remainder,
        probability,
        uncertainty,
        explained,
        features.copy(),
        propagation,
    )


def _steady(values: Floats) -> Floats:
    """Rounded to 24 bits, a result does not depend on how BLAS tiles the batch."""
    largest = np.finfo(np.float32).max
    return np.clip(values, -largest, largest).astype(np.float32)
