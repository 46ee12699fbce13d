"""Watches rows as they come, and raises an alarm when they differ from the training data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from demur_runtime.answer import Answer
from demur_runtime.arrays import Floats, Integers
from demur_runtime.baseline import (
    ABSENCE,
    LOCATION,
    RELATION,
    SCORES,
    SPREAD,
    moving_averages,
    scores,
)
from demur_runtime.errors import DemurError
from demur_runtime.manifest import Manifest

_CHANGES = {  # below and above the limit; of several that hold, the first is told
    ABSENCE: ("is missing less often", "is missing or out of range more often"),
    LOCATION: ("is lower", "is higher"),
    SPREAD: ("is less spread out", "is more spread out"),
}


class Monitor:
    """Keeps the state of one source of rows, as `demur_model_monitor` does in C."""

    def __init__(self, manifest: Manifest, predict: Callable[[Floats], Answer]) -> None:
        if manifest.baseline is None:
            raise DemurError(
                "this model folder holds nothing to compare rows with, since an older demur wrote "
                "it; give its run to demur monitor, or renew the folder with demur export RUN"
            )
        self._schema, self._encoding = manifest.schema, manifest.graph.encoding
        self._indexes = {label: index for index, label in enumerate(self._schema.labels.tolist())}
        self._predict, self.baseline = predict, manifest.baseline
        self.reset()

    def reset(self) -> None:
        """Forget the rows so far, as after a repair."""
        self._averages: Integers = np.zeros((self._encoding.columns, SCORES), np.int32)

    def update(self, rows: Any, answer: Answer | None = None) -> Any:
        """Take the next row, and say whether the alarm is on; or many, and say so after each.

        Pass the model's answer if you have it. Rows that are refused leave the state as it was.
        """
        features = self._schema.encode(rows)
        table = features.reshape(-1, self._encoding.size)
        answer = self._predict(features) if answer is None else answer
        indexes = np.zeros(np.size(answer.abstain), int)
        if self._indexes:
            indexes[:] = [self._indexes.get(label, -1) for label in np.ravel(answer.label).tolist()]
        if len(indexes) != len(table) or (indexes < 0).any():
            raise DemurError("the answer is not for these rows; pass what predict gave for them")
        alarms = np.asarray((np.abs(self.advance(table, indexes)) > 1).any(axis=(1, 2)))
        return bool(alarms[0]) if features.ndim == 1 else alarms

    def advance(self, features: Floats, answers: Integers) -> Floats:
        """Rows × columns × statistics after each row, as shares of their limits."""
        baseline = self.baseline
        deviations = scores(features, baseline.edges, self._encoding) - baseline.means[answers]
        averages = moving_averages(deviations, self._averages)
        if len(averages):
            self._averages = averages[-1].copy()
        return self._shares(averages)

    @property
    def moved(self) -> dict[str, str]:
        """The columns that differ now, the clearest first, each with how it does."""
        changes = self.changes(self._shares(self._averages))
        return {self._schema.names[column]: change for column, change in changes.items()}

    def changes(self, shares: Floats) -> dict[int, str]:
        """In words, what columns × statistics show, as `advance` gives them."""
        sizes = np.abs(shares)
        own = sizes[:, :RELATION].max(axis=1)
        found = {}
        for column in np.argsort(-own, kind="stable")[: np.sum(own > 1)].tolist():
            statistic = next(each for each in _CHANGES if sizes[column, each] > 1)
            found[column] = _CHANGES[statistic][int(shares[column, statistic] > 0)]
            if self._encoding.categories[column] and statistic != ABSENCE:
                found[column] = "has other shares of its categories"
        relations = sizes[:, RELATION]
        for column in np.argsort(-relations, kind="stable")[: np.sum(relations > 1)].tolist():
            # Of two columns that have come apart, the one that moved more is named.
            pair = column, int(self.baseline.partners[column])
            stayed, mover = sorted(pair, key=own.__getitem__)
            found.setdefault(mover, f'has moved against "{self._schema.names[stayed]}"')
        return found

    def _shares(self, averages: Integers) -> Floats:
        return np.asarray(self.baseline.statistics(averages) / self.baseline.limits)
