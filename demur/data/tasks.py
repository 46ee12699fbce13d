"""The data's part of each task: how its target is read, and how its rows are split.

`Classification` and `Regression` have the same members, which the first documents.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables.labels import NO_LABEL, class_indexes, target_values
from demur.data.tables.rows import Rows, with_calibration_rows
from demur_runtime.arrays import Floats, Integers
from demur_runtime.schema import Label

Targets = tuple[Integers, Floats | None]  # the `labels` and the `values` of `Rows`


@dataclass(frozen=True)
class Classification:
    classes: tuple[Label, ...]

    calibrates = False  # whether every model needs rows that neither training nor a choice has seen

    def read(self, target: "pd.Series[Any]", marks: Collection[str]) -> Targets:
        """A row whose cell is empty has `NO_LABEL`."""
        return class_indexes(target, self.classes, marks), None

    def strata(self, labels: Integers, values: Any) -> Integers:
        """What each part of a split gets its share of."""
        return labels

    def held_out(self, training: Rows, validation: Rows) -> tuple[Rows, Rows]:
        """The same rows, with no more held out than the task needs."""
        return training, validation

    def hop(self, window: int) -> int:
        """The default for the windows of a log."""
        return max(1, window // 2)


class Regression:
    calibrates = True  # the interval is calibrated on such rows

    def read(self, target: "pd.Series[Any]", marks: Collection[str]) -> Targets:
        values = target_values(target, marks)
        return np.where(np.isnan(values), NO_LABEL, 0), values

    def strata(self, labels: Integers, values: Any) -> Integers:
        """A single stratum, or up to ten bands of rows if the table is sorted by its target.

        Such a table is split like a log, which would otherwise hold out just its extreme values.
        """
        steps = np.diff(values)
        if (steps > 0).any() and (steps < 0).any():
            return np.zeros(len(values), int)
        return np.arange(len(values)) * min(10, len(values) // 20 + 1) // len(values)

    def held_out(self, training: Rows, validation: Rows) -> tuple[Rows, Rows]:
        return with_calibration_rows(training, validation)

    def hop(self, window: int) -> int:
        """A number changes from one reading to the next, so each reading gets an answer."""
        return 1


def task_of(classes: tuple[Label, ...]) -> Classification | Regression:
    return Classification(classes) if classes else Regression()
