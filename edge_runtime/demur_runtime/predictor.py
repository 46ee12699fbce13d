"""Answers for rows, from a model folder."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from demur_runtime.answer import Answer
from demur_runtime.arrays import Floats
from demur_runtime.backends import Backend, open_backend
from demur_runtime.backends.native import NativeBackend
from demur_runtime.c.bridge import RowCall, no_row_call
from demur_runtime.dict_reader import DictReader
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_ports
from demur_runtime.manifest import Manifest, model_id
from demur_runtime.monitor import Monitor
from demur_runtime.reasons import Reasons
from demur_runtime.schema import Schema
from demur_runtime.stream import Stream

__all__ = ["Answer", "Predictor", "answer_rows"]


def answer_rows(schema: Schema, graph: Graph, backend: Backend, rows: Any) -> Answer:
    """The answer of a backend for anything that the schema encodes."""
    return _answer(Reasons(schema, graph), backend, schema.encode(rows))


def _answer(reasons: Reasons, backend: Backend, features: Floats) -> Answer:
    table, task = features.reshape(-1, features.shape[-1]), reasons.graph.task
    if isinstance(backend, NativeBackend) and task.has_label:
        best, outputs = backend.with_labels(table)
    else:
        outputs = backend(table)
        best = task.choose(outputs.probability)
    declined = table.compress(outputs.abstain, axis=0).tobytes()
    return task.answer(reasons.schema, outputs, best, features.ndim == 1, reasons.of, declined)


class Predictor:
    """Runs a model folder. Any number of threads may share a predictor.

    The backend `auto` takes the fastest of `c`, `tflite`, `onnx` and `numpy` that this machine
    has. `tflite-int8` and `tflite-int16` run only when named, but for an imported int8 network.
    """

    def __init__(self, model: str | os.PathLike[str], backend: str = "auto") -> None:
        self._folder = Path(model).absolute()
        manifest = self._manifest = Manifest.read(Path(model))
        self.schema = manifest.schema
        self.graph = manifest.graph
        self.classes = manifest.schema.classes
        self.backend, self._run = open_backend(backend, Path(model), manifest)
        self._dicts = DictReader(self.schema)
        self._reasons = Reasons(self.schema, self.graph)
        self._one_row: RowCall = no_row_call
        if hasattr(self._run, "row_call"):
            self._one_row = self._run.row_call(self._reasons)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy sent to another process opens the folder again."""
        return type(self), (self._folder, self.backend)

    @cached_property
    def model_id(self) -> str:
        """The identifier that each export of this model carries."""
        return model_id(self.schema, self.graph)

    def encode(self, rows: Any) -> Floats:
        """A dict, dicts or a data frame as the float32 features that every export takes."""
        return self._dicts.encode(rows) if type(rows) is dict else self.schema.encode(rows)

    def predict(self, rows: Any) -> Answer:
        """The answer for one row or many: features, or anything that `encode` takes."""
        # One row takes less time in C than the general path spends on array calls.
        return (
            self._one_row(rows)
            or self._one_row(features := self.encode(rows))
            or _answer(self._reasons, self._run, features)
        )

    def stream(self) -> Stream:
        """For a model of windows: `push` takes each reading, and answers once each hop."""
        return Stream(self.schema, self.predict)

    def monitor(self) -> Monitor:
        """A fresh drift monitor, whose `update` takes each row in turn."""
        return Monitor(self._manifest, self.predict)

    def member_probabilities(self, rows: Any) -> Floats:
        """For sampled members: members × rows × classes, or members × classes for one row."""
        if not member_ports(self.graph):
            raise DemurError(
                "this model holds no members with probabilities; for a classifier, write some with "
                "demur export --members N, and open the run's members folder"
            )
        features = self.schema.encode(rows)
        table = features.reshape(-1, features.shape[-1])
        if len(table) and hasattr(self._run, "member_probabilities"):
            members: Floats = self._run.member_probabilities(table)
        else:
            members = self.graph.values(table, MEMBER_PROBABILITY)[0].astype(np.float32)
        return members[:, 0] if features.ndim == 1 else members
