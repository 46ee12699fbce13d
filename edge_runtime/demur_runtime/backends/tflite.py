"""A TFLite model in LiteRT, on one thread."""

import threading

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import BlockBackend
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import Outputs
from demur_runtime.native_noise import native_noise_hidden

TFLITE_FILE = "model.tflite"


class TfliteBackend(BlockBackend):
    def __init__(self, model: bytes) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:
            raise UnavailableError("LiteRT is missing; pip install ai-edge-litert") from None
        with native_noise_hidden():
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        outputs = self._interpreter.get_output_details()
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in outputs]
        self._rows = 1
        self._lock = threading.Lock()
        self.classes = int(outputs[0]["shape"][1])

    def run_block(self, features: Floats) -> Outputs:
        interpreter = self._interpreter
        with self._lock:
            if len(features) != self._rows:
                interpreter.resize_tensor_input(self._input, features.shape)
                interpreter.allocate_tensors()
                self._rows = len(features)
            interpreter.set_tensor(self._input, features)
            interpreter.invoke()
            return Outputs(*map(interpreter.get_tensor, self._outputs))
