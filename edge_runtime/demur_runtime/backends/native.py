"""The `c` backend: the graph's own C, compiled for this CPU and called through ctypes."""

import ctypes
from importlib.resources import files
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.c.compiler import cached_library
from demur_runtime.c.generator import answer_type, generate
from demur_runtime.graph import Graph, Outputs
from demur_runtime.members import member_count

_FLOAT32 = np.dtype(np.float32)


class NativeBackend:
    """The weights are passed in, not compiled in: models of one shape share one library."""

    def __init__(self, graph: Graph) -> None:
        program = generate(graph)
        entry = files("demur_runtime.c").joinpath("library.c").read_text(encoding="utf-8")
        self.source = "\n".join([answer_type("answer", graph.classes), program.code, entry])
        self.constants = program.packed_constants()
        self._classes = graph.classes
        self._words = 2 * graph.classes + 3  # in an answer
        self._answer = ctypes.c_int32 * self._words
        self._address = ctypes.c_void_p(self.constants.ctypes.data)
        library = cached_library(self.source)
        # Releasing the GIL would take longer than one row does, so only batches release it.
        self._predict_row = ctypes.PyDLL("", handle=library._handle).demur_predict_row
        self._predict_rows = library.demur_predict_rows
        self._predict_rows.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_size_t]
        self._predict_row.restype = self._predict_rows.restype = None
        self._members = member_count(graph)
        self._predict_members = library.demur_predict_members
        self._predict_members.argtypes = [
            ctypes.c_void_p,
            *[ctypes.c_void_p, ctypes.c_size_t] * 2,
            ctypes.c_size_t,
        ]

    def one_row(self, features: Floats) -> tuple[int, Floats, Floats, bool]:
        """The class index, probabilities, uncertainties and abstention for float32 features."""
        answer: Any = self._answer()
        self._predict_row(self._address, features.tobytes(), answer)
        floats = np.frombuffer(answer, _FLOAT32)
        classes = self._classes
        return answer[-3], floats[:classes], floats[classes:-3], answer[-2] != 0

    def __call__(self, features: Floats) -> Outputs:
        features = np.require(features, _FLOAT32, ["C", "A"])
        answers = np.empty((len(features), self._words), _FLOAT32)
        self._predict_rows(self._address, features.ctypes.data, answers.ctypes.data, len(features))
        return split_answers(answers)

    def member_probabilities(self, features: Floats) -> Floats:
        features = np.require(features, _FLOAT32, ["C", "A"])
        rows, columns = features.shape
        members = np.empty((rows, self._members, self._classes), _FLOAT32)
        stride = self._members * self._classes
        self._predict_members(
            self._address, features.ctypes.data, columns, members.ctypes.data, stride, rows
        )
        return members.swapaxes(0, 1)


def split_answers(answers: Floats) -> Outputs:
    """C's answer structs, as rows × 32-bit words, by field."""
    classes = (answers.shape[1] - 3) // 2
    abstain = answers.view(np.int32)[:, -2] != 0
    return Outputs(answers[:, :classes], answers[:, classes:-3], abstain)
