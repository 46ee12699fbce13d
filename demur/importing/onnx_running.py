"""Runs a user's ONNX graph, so that its import has something to be checked against."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

_SWITCH, _DEFAULT_RATE = "demur/dropping", "demur/default_rate"


def as_in_prediction(original: onnx.ModelProto, dropping: bool | None) -> onnx.ModelProto:
    """A copy that normalises by running statistics, with all dropout on, off, or as it was."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for name, value in ((_SWITCH, np.bool(dropping)), (_DEFAULT_RATE, np.float32(0.5))):
        model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    for node in model.graph.node:
        if node.op_type == "Dropout" and dropping is not None:
            node.input[1:] = [node.input[1] if any(node.input[1:2]) else _DEFAULT_RATE, _SWITCH]
        for option in node.attribute:
            if node.op_type == "BatchNormalization" and option.name == "training_mode":
                option.i = 0
                del node.output[1:]
    return model


def free_batch_size(model: onnx.ModelProto, flattened: Collection[str]) -> None:
    """Let the model take any number of rows. The values in `flattened` are flat rows."""
    for node in model.graph.node:
        if node.output[0] in flattened:
            node.CopyFrom(helper.make_node("Flatten", node.input[:1], node.output[:1]))
    del model.graph.value_info[:]
    constants = {each.name for each in model.graph.initializer}
    for value in (*model.graph.input, *model.graph.output):
        if value.name not in constants:
            value.type.tensor_type.ClearField("shape")


def plain_session(model: onnx.ModelProto) -> Any:
    """A silent session that runs each node as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
