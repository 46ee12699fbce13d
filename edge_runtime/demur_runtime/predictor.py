"""Answers for rows, from a model folder."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from demur_runtime.answer import Answer, Reasons
from demur_runtime.arrays import Floats
from demur_runtime.backends import Backend, open_backend
from demur_runtime.backends.native import NativeBackend
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph, Outputs
from demur_runtime.manifest import Manifest
from demur_runtime.members import MEMBER_PROBABILITY, member_count
from demur_runtime.schema import Schema

__all__ = ["Answer", "Predictor", "answer_rows"]

_FLOAT32 = np.dtype(np.float32)


def answer_rows(schema: Schema, graph: Graph, backend: Backend, rows: Any) -> Answer:
    """The answer of a backend for anything that the schema encodes."""
    features = schema.encode(rows)
    table = features.reshape(-1, features.shape[-1])
    outputs: Outputs = backend(table)
    probability, uncertainty, abstain = outputs
    best = graph.choose(probability)
    why = Reasons(schema, graph.encoding), table.compress(abstain, axis=0).tobytes()
    if features.ndim == 1:
        label = schema.classes[best[0]]
        return Answer(label, probability[0], uncertainty[0], bool(abstain[0]), *why)
    return Answer(schema.labels[best], probability, uncertainty, abstain, *why)


class Predictor:
    """Runs a model folder with the backend `numpy`, `c`, `onnx` or `tflite`.

    `auto` takes the fastest that this machine has.
    """

    def __init__(self, model: str | os.PathLike[str], backend: str = "auto") -> None:
        manifest = Manifest.read(Path(model))
        self.schema = manifest.schema
        self.graph = manifest.graph
        self.classes = manifest.schema.classes
        self.backend, self._run = open_backend(backend, Path(model), manifest)
        self._native = self._run if isinstance(self._run, NativeBackend) else None
        self._one_row = (len(self.schema.columns),)
        self._reasons = Reasons(self.schema, self.graph.encoding)

    def encode(self, rows: Any) -> Floats:
        """A dict, dicts or a data frame as the float32 features that every export takes."""
        return self.schema.encode(rows)

    def predict(self, rows: Any) -> Answer:
        """The answer for one row or many: features, or anything that `encode` takes."""
        # One row takes less time in C than the general path spends on array calls.
        if self._native and type(rows) is np.ndarray and rows.dtype is _FLOAT32:
            if rows.shape == self._one_row:
                best, probability, uncertainty, abstain = self._native.one_row(rows)
                why = self._reasons, rows.tobytes()
                return Answer(self.classes[best], probability, uncertainty, abstain, *why)
        return answer_rows(self.schema, self.graph, self._run, rows)

    def member_probabilities(self, rows: Any) -> Floats:
        """For sampled members: members × rows × classes, or members × classes for one row."""
        if not member_count(self.graph):
            raise DemurError(
                "this model holds no members; write some with demur export --members N, "
                "and open the run's members folder"
            )
        features = self.schema.encode(rows)
        table = features.reshape(-1, features.shape[-1])
        if len(table) and hasattr(self._run, "member_probabilities"):
            members: Floats = self._run.member_probabilities(table)
        else:
            members = self.graph.values(table, MEMBER_PROBABILITY)[0].astype(np.float32)
        return members[:, 0] if features.ndim == 1 else members
