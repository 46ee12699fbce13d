"""The `onnx` format."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur_export.agreement import check_float
from demur_export.job import Check, ExportJob
from demur_export.tensor_program import ROWS, Step, Tensor, lower
from demur_runtime import __version__
from demur_runtime.backends.onnx import OnnxBackend
from demur_runtime.graph import Graph

_OPSET, _IR_VERSION = 17, 8

_NODES: dict[str, tuple[str, dict[str, Any]]] = {
    "add": ("Add", {}),
    "at_least": ("GreaterOrEqual", {}),
    "cast": ("Cast", {"to": onnx.TensorProto.FLOAT}),
    "concatenate": ("Concat", {"axis": -1}),
    "dense": ("Gemm", {}),
    "equal": ("Equal", {}),
    "floor": ("Floor", {}),
    "gather": ("Gather", {"axis": -1}),
    "greater": ("Greater", {}),
    "look_up": ("Gather", {"axis": 0}),
    "matmul": ("MatMul", {}),
    "max": ("Max", {}),
    "mean": ("ReduceMean", {"axes": [0], "keepdims": 0}),
    "min": ("Min", {}),
    "mul": ("Mul", {}),
    "not_equal": ("Equal", {}),
    "or": ("Or", {}),
    "pick": ("GatherElements", {"axis": 1}),
    "reduce_max": ("ReduceMax", {"axes": [-1]}),
    "reduce_sum": ("ReduceSum", {}),
    "reshape": ("Reshape", {}),
    "sigmoid": ("Sigmoid", {}),
    "softmax": ("Softmax", {"axis": -1}),
    "sqrt": ("Sqrt", {}),
    "sub": ("Sub", {}),
    "swap_rows": ("Transpose", {"perm": [1, 0, 2]}),
    "to_index": ("Cast", {"to": onnx.TensorProto.INT32}),
    "where": ("Where", {}),
}


def export(job: ExportJob, path: Path) -> Check:
    path.write_bytes(to_onnx(job.graph, member_output=True))
    return check_float(job, "ONNX Runtime", lambda: OnnxBackend(path.read_bytes()))


def to_onnx(graph: Graph, member_output: bool = False) -> bytes:
    program = lower(graph, member_output)
    constants = {t.name: t.constant for t in program.tensors if t.constant is not None}
    nodes = [node for step in program.steps for node in _nodes(step, constants)]
    model = helper.make_model(
        helper.make_graph(
            nodes,
            "demur",
            [_port(program.features)],
            [_port(output) for output in program.outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="demur",
        producer_version=__version__,
    )
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _nodes(step: Step, constants: dict[str, Any]) -> list[onnx.NodeProto]:
    kind, attributes = _NODES[step.kind]
    inputs, output = [tensor.name for tensor in step.inputs], step.output.name
    if argument := {"reshape": step.output.shape, "reduce_sum": (-1,)}.get(step.kind):
        inputs.append(f"{output}_argument")
        constants[inputs[-1]] = np.array(argument, dtype=np.int64)
    after = "Relu" if step.relu else "Not" if step.kind == "not_equal" else None
    if after is None:
        return [helper.make_node(kind, inputs, [output], **attributes)]
    first = helper.make_node(kind, inputs, [f"{output}_before"], **attributes)
    return [first, helper.make_node(after, first.output, [output])]


def _port(tensor: Tensor) -> onnx.ValueInfoProto:
    shape = ["rows" if size == ROWS else size for size in tensor.shape]
    element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, element, shape)
