"""Brings a user's ONNX graph to one form and runs it, to read it and to check the import."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, version_converter

_OLDEST_OPSET = 14  # from here on, Dropout and BatchNormalization say whether they train
_OLDEST_IR = 7  # which has that opset, and constants that are no inputs
_SWITCH, _DEFAULT_RATE = "demur/dropping", "demur/default_rate"


class Mask(NamedTuple):
    """Dropout that is spelt out, as PyTorch writes `Dropout1d` and `Dropout2d`."""

    random: onnx.NodeProto
    last: onnx.NodeProto
    kept: str  # the name of the share that is kept


def masks_of(model: onnx.ModelProto) -> dict[str, Mask]:
    """The values that are `(uniform < kept) / kept`, by name."""
    makers, masks = {name: node for node in model.graph.node for name in node.output}, {}
    for last in (node for node in model.graph.node if node.op_type == "Div"):
        chain = [last]
        while len(chain) < 4 and chain[-1].input and chain[-1].input[0] in makers:
            chain.append(makers[chain[-1].input[0]])
        if [node.op_type for node in chain] == ["Div", "Cast", "Less", "RandomUniformLike"]:
            masks[last.output[0]] = Mask(chain[3], last, chain[2].input[1])
    return masks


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
    for name, mask in masks_of(model).items() if dropping is False else ():
        mask.last.input[:] = [_add_constant(model, f"demur/one/{name}", np.float32(1))] * 2
    return model


def set_batch_size(model: onnx.ModelProto, rows: int, shapes: Mapping[str, Sequence[int]]) -> None:
    """Let the model take so many rows. `shapes` are those of one row of its values."""
    for name, mask in masks_of(model).items():
        like = np.zeros((rows, *shapes[name]), np.float32)
        mask.random.input[0] = _add_constant(model, f"demur/like/{name}", like)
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
