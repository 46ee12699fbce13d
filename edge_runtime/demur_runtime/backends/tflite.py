"""A TFLite model on one thread, in LiteRT, or in `tflite-runtime` on a device with only that."""

import os
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import FloatFileBackend
from demur_runtime.backends.tflite_row import has_row_call, interpreted_row_call
from demur_runtime.c.bridge import RowCall, no_row_call
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import FEATURES, PROBABILITY, UNCERTAINTY
from demur_runtime.native_noise import native_noise_hidden
from demur_runtime.reasons import Reasons

TFLITE_FILE = "model.tflite"


def _interpreter_class() -> Any:
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            return import_module(f"{package}.interpreter").Interpreter
        except ImportError:
            continue
    raise UnavailableError("LiteRT is missing; pip install ai-edge-litert")


class _Interpreter:
    """One process's interpreter, with its lock and the number of rows that it is sized for."""

    def __init__(self, model: bytes) -> None:
        interpreter_class = _interpreter_class()
        with native_noise_hidden():
            self.native = interpreter_class(model_content=model, num_threads=1)
            self.native.allocate_tensors()
        self.lock = threading.Lock()
        self.rows = 1


class Session:
    """An interpreter that takes any number of rows, from any thread and from a forked child."""

    def __init__(self, model: bytes) -> None:
        first = _Interpreter(model)
        self._model, self._by_process = model, {os.getpid(): first}
        self.inputs: list[dict[str, Any]] = first.native.get_input_details()
        self.outputs: list[dict[str, Any]] = first.native.get_output_details()
        self._inputs = [each["index"] for each in self.inputs]
        self._outputs = {each["name"]: each["index"] for each in self.outputs}

    def run(self, inputs: Sequence[NDArray[Any]], names: Sequence[str] = ()) -> list[NDArray[Any]]:
        """The named outputs, or all of them."""
        # A child opens its own, since at the fork another thread may have been inside the parent's.
        if (process := os.getpid()) not in self._by_process:
            self._by_process[process] = _Interpreter(self._model)
        interpreter = self._by_process[process]
        native = interpreter.native
        with interpreter.lock:
            if len(inputs[0]) != interpreter.rows:
                for index, values in zip(self._inputs, inputs, strict=True):
                    native.resize_tensor_input(index, values.shape)
                native.allocate_tensors()
                interpreter.rows = len(inputs[0])
            for index, values in zip(self._inputs, inputs, strict=True):
                native.set_tensor(index, values)
            native.invoke()
            return [native.get_tensor(self._outputs[name]) for name in names or self._outputs]

    def row_call(self, reasons: Reasons, tensors: dict[str, str], **constants: Any) -> RowCall:
        """See `interpreted_row_call`."""
        if not has_row_call(reasons):
            return no_row_call
        return interpreted_row_call(_Interpreter(self._model).native, reasons, tensors, **constants)


class TfliteBackend(FloatFileBackend):
    def __init__(self, model: bytes) -> None:
        self._session = Session(model)
        features, outputs = self._session.inputs[0], self._session.outputs
        names = [each["name"] for each in outputs]
        super().__init__(features["shape"][1:].tolist(), names)

    def ports(self, names: Sequence[str], features: Floats) -> list[NDArray[Any]]:
        return self._session.run([features], names)

    def row_call(self, reasons: Reasons) -> RowCall:
        tensors = {"input": FEATURES, "probability": PROBABILITY, "uncertainty": UNCERTAINTY}
        return self._session.row_call(reasons, tensors)
