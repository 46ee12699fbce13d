"""An ONNX model in ONNX Runtime, on one thread."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import FloatFileBackend
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import FEATURES

ONNX_FILE = "model.onnx"


class OnnxBackend(FloatFileBackend):
    def __init__(self, model: bytes) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UnavailableError("ONNX Runtime is missing; pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        features, outputs = self._session.get_inputs()[0], self._session.get_outputs()
        super().__init__(features.shape[1:], [each.name for each in outputs])

    def ports(self, names: Sequence[str], features: Floats) -> list[NDArray[Any]]:
        outputs: list[NDArray[Any]] = self._session.run(names, {FEATURES: features})
        return outputs
