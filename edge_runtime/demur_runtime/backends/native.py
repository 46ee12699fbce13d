"""The `c` backend: the graph's own C, compiled for this CPU and called through ctypes."""

import ctypes
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.answer import Answer
from demur_runtime.arrays import Floats, Integers
from demur_runtime.c.bridge import (
    RowCall,
    bound_row_call,
    holding_the_gil,
    load_bridge,
    no_row_call,
)
from demur_runtime.c.compiler import cached_library
from demur_runtime.c.generator import abstain_word, answer_type, answer_words, generate
from demur_runtime.c.statements import read_source
from demur_runtime.graph import Graph, Outputs
from demur_runtime.graph.members import member_count
from demur_runtime.graph.tasks import Task
from demur_runtime.reasons import Reasons

_FLOAT32 = np.dtype(np.float32)
_LABEL, _ABSTAIN, _NOVELTY = -1, 0, 2  # in an answer struct, the words' places from `abstain`


class NativeBackend:
    """The weights are passed in, not compiled in: models of one shape share one library."""

    def __init__(self, graph: Graph) -> None:
        # A regression's offset is added in float64, since float32 would round a large one.
        quantity = graph.quantity and replace(graph.quantity, offset=0.0)
        program = generate(replace(graph, quantity=quantity))
        parts = answer_type("answer", graph), program.code, read_source("library.c")
        self.source = "\n".join(parts)
        self.constants = program.packed_constants()
        self.arena_bytes = program.arena_bytes
        self._graph = graph
        self.words = answer_words(graph)
        self._address = self.constants.ctypes.data
        self.library = library = cached_library(self.source)
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        first = [pointer, pointer]  # the constants and the features
        library.demur_predict_rows.argtypes = [*first, pointer, size, pointer]
        library.demur_predict_members.argtypes = [*first, size, pointer, size, size, pointer]

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeBackend, (self._graph,)

    def __call__(self, features: Floats) -> Outputs:
        outputs = split_answers(self._answers(features), self._graph.task)
        if offset := self._graph.task.offset:
            return outputs._replace(probability=outputs.probability + np.float64(offset))
        return outputs

    def with_labels(self, features: Floats) -> tuple[Integers, Outputs]:
        """Each row's class index, and the outputs."""
        answers, task = self._answers(features), self._graph.task
        return answers.view(np.int32)[:, abstain_word(task) + _LABEL], split_answers(answers, task)

    def _answers(self, features: Floats) -> Floats:
        """Other threads run meanwhile."""
        features = self._as_c_array(features)
        answers = np.empty((len(features), self.words), _FLOAT32)
        self.library.demur_predict_rows(
            self._address, features.ctypes.data, answers.ctypes.data, len(features), self._arena()
        )
        return answers

    def member_probabilities(self, features: Floats) -> Floats:
        features = self._as_c_array(features)
        rows, columns = features.shape
        members = np.empty((rows, member_count(self._graph), self._graph.classes), _FLOAT32)
        stride = members.shape[1] * members.shape[2]
        given = self._address, features.ctypes.data, columns
        self.library.demur_predict_members(*given, members.ctypes.data, stride, rows, self._arena())
        return members.swapaxes(0, 1)

    def row_call(self, reasons: Reasons) -> RowCall:
        """The quickest call for one row. It keeps the GIL, which costs more to release."""
        if self.arena_bytes:  # so large a model gains nothing by it
            return no_row_call
        if load_bridge() is None:
            return self._ctypes_row_call(reasons) if self._graph.task.has_label else no_row_call
        return bound_row_call(self.library.demur_predict_row, self._address, reasons, self)

    def _ctypes_row_call(self, reasons: Reasons) -> RowCall:
        predict = holding_the_gil(self.library, "demur_predict_row", None, *[ctypes.c_void_p] * 3)
        constants = self.constants.ctypes.data_as(ctypes.c_void_p)
        struct = ctypes.c_int32 * self.words
        labels, shape = reasons.schema.classes, (self._graph.encoding.size,)
        classes, has_novelty = len(labels), self._graph.has_novelty
        end, explain = abstain_word(self._graph.task), reasons.of

        def call(row: Any) -> Answer | None:
            if type(row) is not np.ndarray or row.dtype is not _FLOAT32 or row.shape != shape:
                return None
            features = row.tobytes()
            words: Any = struct()
            predict(constants, features, words)
            floats = np.frombuffer(words, _FLOAT32)
            label, abstain = labels[words[end + _LABEL]], words[end + _ABSTAIN] != 0
            novelty = float(floats[end + _NOVELTY]) if has_novelty else None
            by_class = floats[:classes], floats[classes : 2 * classes]
            return Answer(label, *by_class, abstain, novelty, explain, features)

        return call

    def _arena(self) -> Any:
        """Each call has its own, since threads share the backend."""
        return (ctypes.c_float * (self.arena_bytes // 4))() if self.arena_bytes else None

    def _as_c_array(self, features: Floats) -> Floats:
        if features.shape[1:] != (self._graph.encoding.size,):
            raise ValueError(f"features of shape {features.shape} do not fit the model")
        return np.require(features, _FLOAT32, ["C", "A"])


def split_answers(answers: NDArray[Any], task: Task) -> Outputs:
    """C's answer structs, as rows × 32-bit words, by field."""
    floats, (first, second), end = answers.view(_FLOAT32), task.widths, abstain_word(task)
    abstain = answers.view(np.int32)[:, end + _ABSTAIN] != 0
    novelty = floats[:, end + _NOVELTY] if floats.shape[1] > end + _NOVELTY else None
    return Outputs(floats[:, :first], floats[:, first : first + second], abstain, novelty)
