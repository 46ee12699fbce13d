"""The `c` backend: the graph's own C, compiled for this CPU and called through ctypes."""

import ctypes
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from demur_runtime.answer import Answer, Reasons
from demur_runtime.arrays import Floats, Integers
from demur_runtime.c.bridge import holding_the_gil, load_bridge
from demur_runtime.c.compiler import cached_library
from demur_runtime.c.generator import answer_type, generate, read_source
from demur_runtime.graph import Graph, Outputs
from demur_runtime.graph.members import member_count

_FLOAT32 = np.dtype(np.float32)
_LABEL, _ABSTAIN = -3, -2  # places among the 32-bit words of answer.h

# Answers one row of features, and gives None for whatever it cannot take.
RowCall = Callable[[Any], Answer | None]


class NativeBackend:
    """The weights are passed in, not compiled in: models of one shape share one library."""

    def __init__(self, graph: Graph) -> None:
        program = generate(graph)
        parts = answer_type("answer", graph.classes), program.code, read_source("library.c")
        self.source = "\n".join(parts)
        self.constants = program.packed_constants()
        self._graph = graph
        self._words = 2 * graph.classes - _LABEL
        self._address = self.constants.ctypes.data
        self.library = library = cached_library(self.source)
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        library.demur_predict_rows.argtypes = [pointer, pointer, pointer, size]
        library.demur_predict_members.argtypes = [pointer, pointer, size, pointer, size, size]

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeBackend, (self._graph,)

    def __call__(self, features: Floats) -> Outputs:
        return self.with_labels(features)[1]

    def with_labels(self, features: Floats) -> tuple[Integers, Outputs]:
        """Each row's class index, and the outputs. Other threads run meanwhile."""
        features = self._as_c_array(features)
        answers = np.empty((len(features), self._words), _FLOAT32)
        self.library.demur_predict_rows(
            self._address, features.ctypes.data, answers.ctypes.data, len(features)
        )
        return answers.view(np.int32)[:, _LABEL], split_answers(answers)

    def member_probabilities(self, features: Floats) -> Floats:
        features = self._as_c_array(features)
        rows, columns = features.shape
        members = np.empty((rows, member_count(self._graph), self._graph.classes), _FLOAT32)
        stride = members.shape[1] * members.shape[2]
        self.library.demur_predict_members(
            self._address, features.ctypes.data, columns, members.ctypes.data, stride, rows
        )
        return members.swapaxes(0, 1)

    def row_call(self, reasons: Reasons) -> RowCall:
        """The quickest call for one row. It keeps the GIL, which costs more to release."""
        bind = load_bridge()
        if bind is None:
            return self._ctypes_row_call(reasons)
        schema = reasons.schema
        bound = (  # in the order that bridge.c lists
            ctypes.cast(self.library.demur_predict_row, ctypes.c_void_p).value,
            self._address,
            self._graph.encoding.columns,
            tuple(schema.classes),
            tuple(schema.labels[:, None]),
            Answer,
            tuple(getattr(Answer, field.name) for field in fields(Answer)),
            reasons,
            self,  # keeps the constants alive
        )
        call: RowCall = bind(bound)
        return call

    def _ctypes_row_call(self, reasons: Reasons) -> RowCall:
        predict = holding_the_gil(self.library, "demur_predict_row", None, *[ctypes.c_void_p] * 3)
        constants = self.constants.ctypes.data_as(ctypes.c_void_p)
        struct = ctypes.c_int32 * self._words
        labels, shape = reasons.schema.classes, (self._graph.encoding.columns,)
        classes = len(labels)

        def call(row: Any) -> Answer | None:
            if type(row) is not np.ndarray or row.dtype is not _FLOAT32 or row.shape != shape:
                return None
            features = row.tobytes()
            words: Any = struct()
            predict(constants, features, words)
            floats = np.frombuffer(words, _FLOAT32)
            label, abstain = labels[words[_LABEL]], words[_ABSTAIN] != 0
            return Answer(
                label, floats[:classes], floats[classes:_LABEL], abstain, None, reasons, features
            )

        return call

    def _as_c_array(self, features: Floats) -> Floats:
        if features.shape[1:] != (self._graph.encoding.columns,):
            raise ValueError(f"features of shape {features.shape} do not fit the model")
        return np.require(features, _FLOAT32, ["C", "A"])


def split_answers(answers: Floats) -> Outputs:
    """C's answer structs, as rows × 32-bit words, by field."""
    classes = (answers.shape[1] + _LABEL) // 2
    abstain = answers.view(np.int32)[:, _ABSTAIN] != 0
    return Outputs(answers[:, :classes], answers[:, classes:_LABEL], abstain)
