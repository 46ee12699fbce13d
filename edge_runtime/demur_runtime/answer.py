"""What a model says of one row or many, and why it abstained."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_runtime.schema import Schema

UNCERTAIN = "uncertain"
UNFAMILIAR = "unfamiliar"


@dataclass(frozen=True, eq=False)
class Reasons:
    """Puts into words why a model abstained."""

    schema: Schema
    graph: Graph

    def of(self, declined: Floats, novelty: Floats | None) -> NDArray[np.object_]:
        """A text for each row on which the model abstained, from its features and its novelty."""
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


@dataclass(slots=True, eq=False)
class Answer:
    """For many rows, each field has the rows as its first axis. For one row, it has none."""

    # c/bridge.c fills these slots, in this order.
    label: Any  # the likeliest class, or the cheapest under costs; also where the model abstains
    probability: Floats  # one for each class, in the order of `Predictor.classes`
    uncertainty: Floats  # the standard deviation of each probability
    abstain: Any  # true for "I do not know"
    # The share of ordinary rows that are more familiar, from 0 to 1. None for a model of 0.2.0.
    novelty: Any
    _reasons: Reasons = field(repr=False)
    # The features of the rows that abstain: a copy, since callers reuse their buffers.
    _declined: bytes = field(repr=False)
    _reason: Any = field(default=None, repr=False)

    @property
    def reason(self) -> Any:
        """None for an answer; else "uncertain", "unfamiliar" or text that names a bad column."""
        if self._reason is None and self.abstain is not False:
            size = self._reasons.graph.encoding.size
            reasons = np.full(np.shape(self.abstain), None, dtype=object)
            if np.any(self.abstain):
                declined = np.frombuffer(self._declined, np.float32).reshape(-1, size)
                novelty = None if self.novelty is None else np.extract(self.abstain, self.novelty)
                reasons[self.abstain] = self._reasons.of(declined, novelty)
            self._reason = reasons[()]
        return self._reason


@dataclass(slots=True, eq=False, kw_only=True)
class RegressionAnswer(Answer):
    """In the target's units, as is `uncertainty`. `label` and `probability` are None."""

    value: Any
    low: Any  # the ends of the interval
    high: Any
