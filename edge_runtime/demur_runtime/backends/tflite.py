"""A TFLite model on one thread, in LiteRT, or in `tflite-runtime` on a device with only that."""

import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import BlockBackend
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import Outputs
from demur_runtime.native_noise import native_noise_hidden

TFLITE_FILE = "model.tflite"


def _interpreter_class() -> Any:
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            return import_module(f"{package}.interpreter").Interpreter
        except ImportError:
            continue
    raise UnavailableError("LiteRT is missing; pip install ai-edge-litert")


class Session:
    """An interpreter that takes any number of rows, from any thread."""

    def __init__(self, model: bytes) -> None:
        interpreter_class = _interpreter_class()
        with native_noise_hidden():
            self._interpreter = interpreter_class(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        self.outputs: list[dict[str, Any]] = self._interpreter.get_output_details()
        self._inputs = [each["index"] for each in self._interpreter.get_input_details()]
        self._outputs = [each["index"] for each in self.outputs]
        self._rows = 1
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        interpreter = self._interpreter
        with self._lock:
            if len(inputs[0]) != self._rows:
                for index, values in zip(self._inputs, inputs, strict=True):
                    interpreter.resize_tensor_input(index, values.shape)
                interpreter.allocate_tensors()
                self._rows = len(inputs[0])
            for index, values in zip(self._inputs, inputs, strict=True):
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            return list(map(interpreter.get_tensor, self._outputs))


class TfliteBackend(BlockBackend):
    def __init__(self, model: bytes) -> None:
        self._session = Session(model)
        self.classes = int(self._session.outputs[0]["shape"][1])

    def run_block(self, features: Floats) -> Outputs:
        return Outputs(*self._session.run([features])[:3])

    def member_probabilities(self, features: Floats) -> Floats:
        blocks = np.split(features, range(self.block_rows, len(features), self.block_rows))
        return np.concatenate([self._session.run([rows])[3] for rows in blocks], axis=1)
