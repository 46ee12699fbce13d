"""Answers for a sensor's readings as they come."""

from collections.abc import Callable
from typing import Any

import numpy as np

from demur_runtime.answer import Answer
from demur_runtime.arrays import Floats
from demur_runtime.dict_reader import DictReader
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema


class Stream:
    """Keeps one sensor's latest window, as `demur_model_push` does in C."""

    def __init__(self, schema: Schema, predict: Callable[[Floats], Answer]) -> None:
        if not schema.is_signal:
            raise DemurError(
                "this model takes whole rows, not windows of readings; call predict, or train on "
                "a log with --window"
            )
        self._predict, self._hop = predict, schema.hop
        self._schema = schema.of_a_reading
        self._dicts = DictReader(self._schema)
        self._window = np.zeros(schema.shape, np.float32)
        self._count = 0  # of the readings held; below 0 while a long hop skips some

    def push(self, reading: Any) -> Answer | None:
        """Take a value for each channel, in order or by name. Answers once each hop.

        A reading that is refused leaves the stream as it was.
        """
        if type(reading) is dict:
            values = self._dicts.encode(reading)
        else:
            values = self._schema.encode([reading] if np.isscalar(reading) else reading)
        if values.shape != self._window.shape[1:]:
            raise DemurError("push takes one reading at a time; call it for each row")
        if self._count == len(self._window):
            self._count -= self._hop
            self._window[: max(self._count, 0)] = self._window[self._hop :]
        if self._count >= 0:
            self._window[self._count] = values
        self._count += 1
        if self._count < len(self._window):
            return None
        return self._predict(self._window.reshape(-1))

    @property
    def readings(self) -> Floats:
        """A copy of the readings × channels held. After an answer, they are its window."""
        return self._window[: max(self._count, 0)].copy()

    def reset(self) -> None:
        """Forget the readings so far, as after a pause or a change of wearer."""
        self._count = 0
