"""What a model says of one row or many."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats


@dataclass(slots=True, eq=False)
class Answer:
    """For many rows, each field has the rows as its first axis. For one row, it has none."""

    # c/bridge.c fills these slots, and those of a regression's answer, in this order.
    label: Any  # the likeliest class, or the cheapest under costs; also where the model abstains
    probability: Floats  # one for each class, in the order of `Predictor.classes`
    uncertainty: Floats  # the standard deviation of each probability
    abstain: Any  # true for "I do not know"
    # The share of ordinary rows that are more familiar, from 0 to 1. None for a model of 0.2.0.
    novelty: Any
    _reasons: Callable[[Floats, Floats | None], Any] = field(repr=False)  # `Reasons.of`
    # The features of the rows that abstain: a copy, since callers reuse their buffers.
    _declined: bytes = field(repr=False)
    _reason: Any = field(default=None, repr=False)

    @property
    def reason(self) -> Any:
        """None for an answer; else "uncertain", "unfamiliar" or text that names a bad column."""
        if self._reason is None and self.abstain is not False:
            reasons = np.full(np.shape(self.abstain), None, dtype=object)
            if np.any(self.abstain):
                declined = np.frombuffer(self._declined, np.float32)
                novelty = None if self.novelty is None else np.extract(self.abstain, self.novelty)
                reasons[self.abstain] = self._reasons(declined, novelty)
            self._reason = reasons[()]
        return self._reason


@dataclass(slots=True, eq=False, kw_only=True)
class RegressionAnswer(Answer):
    """In the target's units, as is `uncertainty`. `label` and `probability` are None."""

    value: Any
    low: Any  # the ends of the interval
    high: Any
