"""An ONNX model in ONNX Runtime, on one thread."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import BlockBackend
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import FEATURES, Outputs
from demur_runtime.graph.members import MEMBER_PROBABILITY

ONNX_FILE = "model.onnx"


class OnnxBackend(BlockBackend):
    def __init__(self, model: bytes) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UnavailableError("ONNX Runtime is missing; pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._names = list(Outputs._fields)
        self.classes = self._session.get_outputs()[0].shape[1]

    def run_block(self, features: Floats) -> Outputs:
        return Outputs(*self._session.run(self._names, {FEATURES: features}))

    def member_probabilities(self, features: Floats) -> Floats:
        blocks = np.split(features, range(self.block_rows, len(features), self.block_rows))
        parts = [self._session.run([MEMBER_PROBABILITY], {FEATURES: rows})[0] for rows in blocks]
        return np.concatenate(parts, axis=1)
