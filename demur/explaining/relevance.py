"""The relevance of rows' columns, and what can be read from it without drawing."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.data.tables.labels import class_indexes
from demur.explaining.overview import FirstLayer, first_layer
from demur.explaining.propagation import Propagation
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema

UNKNOWN = "(unknown category)"


@dataclass(frozen=True, eq=False)
class MembersOfRow:
    """Each member's own explanation of one row."""

    relevance: Floats  # members × columns
    probability: Floats  # members, of the explained class


@dataclass(frozen=True, eq=False, repr=False)
class Relevance:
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
        return self.propagation.table

    @property
    def columns(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def label(self) -> NDArray[Any]:
        """The class that each row's relevance speaks for."""
        if not self.schema.classes:
            raise DemurError("a regression has no label; read the explanation's value")
        return self.schema.labels[self.explained]

    @property
    def value(self) -> Floats:
        """In a regression, the members' mean value, which stands in place of the probability."""
        return self.probability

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
        """Each column's `doubt_share` and `answer_share` over all rows, most uncertain first.

        Shares are taken within each row, so that no outlier decides them. A row counts towards
        `doubt_share` by its uncertainty.
        """
        found = {
            "doubt_share": shares(self.uncertainty @ self.doubt_share),
            "answer_share": shares(shares(np.abs(self.relevance)).sum(axis=0)),
        }
        table = pd.DataFrame(found, index=pd.Index(self.columns, name="column"))
        return table.sort_values("doubt_share", ascending=False, kind="stable")

    def first_layer(self) -> FirstLayer:
        """The `mean` and `deviation` of each weight, and the `column` that each input is from."""
        return first_layer(self.propagation.teacher, self.propagation.encoding)

    def true_positives(self, y: Any, min_probability: float = 0.9) -> Self:
        """Only the rows whose label in `y` is the explained class, with at least that probability.

        The thesis draws value against relevance from these, since uncertain rows add outliers.
        """
        self.schema.require_classes("true_positives")
        labels = class_indexes(pd.Series(np.ravel(y), name="y"), self.schema.classes, ())
        if len(labels) != len(self.explained):
            raise DemurError(
                f"y has {len(labels)} labels for {len(self.explained)} rows; give one a row"
            )
        kept = (labels == self.explained) & (self.probability >= min_probability)
        names = [each.name for each in fields(self) if each.name != "propagation"]
        return replace(self, **{name: getattr(self, name)[kept] for name in names})


def shares(sizes: Floats) -> Floats:
    """Along the last axis. All are 0 where there is nothing to share."""
    total = sizes.sum(axis=-1, keepdims=True)
    return np.asarray(sizes / np.where(total > 0, total, 1))
