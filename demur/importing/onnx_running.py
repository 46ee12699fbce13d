"""Brings a user's ONNX graph to one form and runs it, to read it and to check the import."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, version_converter

_OLDEST_OPSET = 14  # from here on, Dropout and BatchNormalization say whether they train
_OLDEST_IR = 7  # which has that opset, and constants that are no inputs
_SWITCH, _DEFAULT_RATE = "demur/dropping", "demur/default_rate"


def modernised(model: onnx.ModelProto) -> onnx.ModelProto:
    """Changes the model so that it normalises by running statistics, and has a recent opset."""
    graph, model.ir_version = model.graph, max(model.ir_version, _OLDEST_IR)
    constants = {each.name for each in graph.initializer}
    for value in [each for each in graph.input if each.name in constants]:
        graph.input.remove(value)
    for node in graph.node:
        if node.op_type == "BatchNormalization":
            del node.output[1:]
            for option in [each for each in node.attribute if each.name == "training_mode"]:
                node.attribute.remove(option)
    onnx.checker.check_model(model)
    if any(not each.domain and each.version < _OLDEST_OPSET for each in model.opset_import):
        return version_converter.convert_version(model, _OLDEST_OPSET)
    return model


def with_dropout(original: onnx.ModelProto, dropping: bool | None) -> onnx.ModelProto:
    """A copy with all dropout on, off, or as it was."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for name, value in ((_SWITCH, np.bool(dropping)), (_DEFAULT_RATE, np.float32(0.5))):
        _add_constant(model, name, value)
    for node in model.graph.node:
        if node.op_type == "Dropout" and dropping is not None:
            node.input[1:] = [node.input[1] if any(node.input[1:2]) else _DEFAULT_RATE, _SWITCH]
    return model


def free_batch_size(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> None:
    """Let the model take any number of rows. `shapes` are those of one row of its values."""
    for node in model.graph.node:
        if node.op_type == "Reshape" and (name := node.output[0]) in shapes:
            node.input[1] = _add_constant(model, f"demur/shape/{name}", [-1, *shapes[name]])
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def run(model: onnx.ModelProto, names: Sequence[str], batches: Any) -> list[list[Any]]:
    """The named values for each batch, from a silent session that runs each node as written."""
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    port = model.graph.input[0]
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    return [session.run(None, {port.name: batch.astype(dtype)}) for batch in batches]


def _add_constant(model: onnx.ModelProto, name: str, value: Any) -> str:
    model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    return name
