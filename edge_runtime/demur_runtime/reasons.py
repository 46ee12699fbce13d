"""Why a model abstained, in words."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_runtime.schema import Schema

UNCERTAIN = "uncertain"
UNFAMILIAR = "unfamiliar"


@dataclass(frozen=True, eq=False)
class Reasons:
    schema: Schema
    graph: Graph

    def of(self, declined: Floats, novelty: Floats | None) -> NDArray[np.object_]:
        """A text for each row on which the model abstained, from its features and its novelty."""
        declined = declined.reshape(-1, self.graph.encoding.size)
        reasons = np.full(len(declined), UNCERTAIN, dtype=object)
        if novelty is not None:
            reasons[novelty > self.graph.unfamiliar] = UNFAMILIAR
        encoding = self.graph.encoding
        pinned = encoding.pinned(declined)
        for row in np.flatnonzero(pinned.any(axis=1)):
            channel = int(pinned[row].argmax())
            reasons[row] = self._pinned(channel, declined[row, channel :: encoding.columns])
        outside = encoding.values_out_of_range(declined).reshape(declined.shape)
        for row in np.flatnonzero(outside.any(axis=1)):
            place = int(outside[row].argmax())
            reasons[row] = self._out_of_range(place % encoding.columns, declined[row, place])
        return reasons

    def _pinned(self, channel: int, readings: Floats) -> str:
        subject, low, high = f'column "{self.schema.names[channel]}"', min(readings), max(readings)
        if low == high:
            return f"{subject} is frozen at {low!s}"
        count, end = max((np.count_nonzero(readings == end), end) for end in (low, high))
        return f"{subject} is saturated or frozen: {count} of {len(readings)} readings are {end!s}"

    def _out_of_range(self, column: int, value: float) -> str:
        encoding = self.graph.encoding
        subject = f'column "{self.schema.names[column]}"'
        if np.isnan(value) or (column in encoding.numeric and value in encoding.marks):
            return f"{subject} is missing"
        if encoding.categories[column]:
            return f"{subject} holds an unknown category"
        low, high = encoding.low[column], encoding.high[column]
        if low <= value <= high:
            return f"{subject} holds {value!s}, which is none of its codes"
        return f"{subject} is out of range: {value!s} is not between {low!s} and {high!s}"
