"""Explains a teacher's answers by the mean relevance of each column, and its doubt by the variance.

The method is that of "Explaining Predictive Uncertainty in Bayesian Neural Networks with
Layer-Wise Relevance Propagation" (Frydkjær, Østergaard and Stenkær).
"""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from demur.classifier import BayesianClassifier
from demur.explaining.overview import FirstLayer, first_layer
from demur.explaining.propagation import Propagation
from demur.explaining.settings import ExplainSettings
from demur.importing import ImportedTeacher
from demur.importing.network import ImportedNetwork
from demur.settings import validated
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, suggest
from demur_runtime.schema import Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNKNOWN = "(unknown category)"

_thread_pools = cache(ThreadpoolController)  # products this small are slower on several threads


@dataclass(frozen=True, eq=False)
class MembersOfRow:
    """Each member's own explanation of one row."""

    relevance: Floats  # members × columns
    probability: Floats  # members, of the explained class


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """For each row, `relevance.sum() + remainder == output`."""

    relevance: Floats  # rows × columns: the mean over members
    variance: Floats  # rows × columns: over members, with their number as the divisor
    output: Floats  # rows: the mean of what the members sent back
    remainder: Floats  # rows: what biases and epsilon absorbed
    probability: Floats  # rows: the members' mean, for the explained class
    uncertainty: Floats  # rows: their standard deviation
    explained: Integers  # rows: the index of that class
    features: Floats  # rows × columns
    propagation: Propagation = field(repr=False)

    @property
    def schema(self) -> Schema:
        return self.propagation.schema

    @property
    def columns(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def label(self) -> NDArray[Any]:
        """The class that each row's relevance speaks for."""
        return self.schema.labels[self.explained]

    @cached_property
    def values(self) -> pd.DataFrame:
        """The rows in the user's own units and categories."""
        values: dict[str, Any] = {}
        for column, cells in zip(self.schema.columns, self.features.T, strict=True):
            values[column.name] = cells
            if column.categories:
                known = np.isin(cells, np.arange(len(column.categories)))
                codes = np.where(known, cells, np.where(np.isnan(cells), -1, -2)).astype(int)
                values[column.name] = np.array([*column.categories, UNKNOWN, None])[codes]
        return pd.DataFrame(values)

    @property
    def doubt_share(self) -> Floats:
        """Rows × columns: each column's part of a row's variance."""
        return shares(self.variance)

    def behind_answer(self, row: int) -> Integers:
        """The columns' indexes, by falling size of their relevance."""
        return np.argsort(-np.abs(self.relevance[row]), kind="stable")

    def behind_doubt(self, row: int) -> Integers:
        """The columns' indexes, by falling variance."""
        return np.argsort(-self.variance[row], kind="stable")

    def value_text(self, row: int, column: int) -> str:
        value = self.values.iat[row, column]
        if isinstance(value, str):
            return value
        return "missing" if pd.isna(value) else f"{float(self.features[row, column]):.7g}"

    def of_members(self, row: int) -> MembersOfRow:
        found = self.propagation.through(self.features[[row]])
        return MembersOfRow(np.hstack(list(found.relevance)).T, found.probability[:, 0])

    def ranking(self) -> pd.DataFrame:
        """Each column's `doubt_share` and `answer_share` over all rows, most doubt first.

        Shares are taken within each row, so that no outlier decides them. A row counts towards
        the doubt by its uncertainty.
        """
        found = {
            "doubt_share": shares(self.uncertainty @ self.doubt_share),
            "answer_share": shares(shares(np.abs(self.relevance)).sum(axis=0)),
        }
        table = pd.DataFrame(found, index=pd.Index(self.columns, name="column"))
        return table.sort_values("doubt_share", ascending=False, kind="stable")

    def plot_row(self, row: int = 0, columns: int = 12) -> "Figure":
        """The relevance diagram of one row, with each member's value."""
        from demur.explaining import diagrams

        return diagrams.row_diagram(self, row, columns)

    def plot_ranking(self, by: Literal["doubt", "answer"] = "doubt", columns: int = 12) -> "Figure":
        from demur.explaining import diagrams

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

    def first_layer(self) -> FirstLayer:
        """The `mean` and `deviation` of each weight, and the `column` that each input is from."""
        return first_layer(self.propagation.teacher, self.propagation.encoding)

    def __repr__(self) -> str:
        rows, columns = self.relevance.shape
        return (
            f"Explanation({rows} rows, {columns} columns, {len(self.propagation.members)} members)"
        )


def explain(teacher: BayesianClassifier | ImportedTeacher, X: Any, **settings: Any) -> Explanation:
    """Explain each row of `X`. `settings` are those of `demur explain`.

    An imported network is explained in its own units, so that relevance is measured from 0.
    After `with_rows`, it is measured from the mean of those rows.
    """
    step = validated(ExplainSettings, settings)
    if isinstance(teacher, ImportedTeacher):
        # A sampler gets as far as its members, and says there why it has none.
        fit = teacher.in_own_units if isinstance(teacher, ImportedNetwork) else teacher.with_rows
        teacher = fit(X)
    if not isinstance(teacher, BayesianClassifier):
        raise DemurError(
            f"a {type(teacher).__name__} has no members to explain; pass a teacher, such as "
            "run.teacher, or give a model with a tree student to explain_student"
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


def shares(sizes: Floats) -> Floats:
    """Along the last axis. All are 0 where there is nothing to share."""
    total = sizes.sum(axis=-1, keepdims=True)
    return np.asarray(sizes / np.where(total > 0, total, 1))


def _steady(values: Floats) -> Floats:
    """Rounded to 24 bits, a result does not depend on how BLAS tiles the batch."""
    largest = np.finfo(np.float32).max
    return np.clip(values, -largest, largest).astype(np.float32)
