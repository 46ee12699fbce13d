"""Answers for rows, from a model folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.backends import Backend, open_backend
from demur_runtime.backends.native import NativeBackend
from demur_runtime.graph import Graph, Outputs
from demur_runtime.manifest import Manifest
from demur_runtime.schema import Schema

_FLOAT32 = np.dtype(np.float32)


class Answer(NamedTuple):
    """For many rows, each field has the rows as its first axis. For one row, it has none."""

    label: Any  # the most probable class, also where the model abstains
    probability: Floats  # one for each class, in the order of `Predictor.classes`
    uncertainty: Floats  # the standard deviation of each probability
    abstain: Any  # true for "I do not know"


def answer_rows(schema: Schema, graph: Graph, backend: Backend, rows: Any) -> Answer:
    """The answer of a backend for anything that the schema encodes."""
    features = schema.encode(rows)
    outputs: Outputs = backend(features.reshape(-1, features.shape[-1]))
    probability, uncertainty, abstain = outputs
    best = graph.choose(probability)
    if features.ndim == 1:
        return Answer(schema.classes[best[0]], probability[0], uncertainty[0], bool(abstain[0]))
    return Answer(schema.labels[best], probability, uncertainty, abstain)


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
        self._batch_of_one = (1, *self._one_row)

    def encode(self, rows: Any) -> Floats:
        """A dict, dicts or a data frame as the float32 features that every export takes."""
        return self.schema.encode(rows)

    def predict(self, rows: Any) -> Answer:
        """The answer for one row or many: features, or anything that `encode` takes."""
        # One row takes less time in C than the general path spends on array calls.
        if self._native and type(rows) is np.ndarray and rows.dtype is _FLOAT32:
            if rows.shape == self._one_row:
                best, probability, uncertainty, abstain = self._native.one_row(rows)
                return Answer(self.classes[best], probability, uncertainty, abstain)
            if rows.shape == self._batch_of_one:
                best, probability, uncertainty, abstain = self._native.one_row(rows)
                label = self.schema.labels[best : best + 1].copy()
                return Answer(label, probability[None], uncertainty[None], np.array((abstain,)))
        return answer_rows(self.schema, self.graph, self._run, rows)
