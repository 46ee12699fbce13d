"""The `onnx` format."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur_export.agreement import check_float
from demur_export.job import Check, ExportJob
from demur_export.tensor_program import ROWS, Step, Tensor, TensorProgram, lower
from demur_runtime import __version__
from demur_runtime.backends.onnx import OnnxBackend
from demur_runtime.graph import Graph
from demur_runtime.graph.operations import Trees

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8

_NODES: dict[str, tuple[str, dict[str, Any]]] = {
    "add": ("Add", {}),
    "cast": ("Cast", {"to": onnx.TensorProto.FLOAT}),
    "concatenate": ("Concat", {"axis": -1}),
    "dense": ("Gemm", {}),
    "equal": ("Equal", {}),
    "floor": ("Floor", {}),
    "gather": ("Gather", {"axis": -1}),
    "greater": ("Greater", {}),
    "matmul": ("MatMul", {}),
    "max": ("Max", {}),
    "mean": ("ReduceMean", {"axes": [0], "keepdims": 0}),
    "min": ("Min", {}),
    "mul": ("Mul", {}),
    "not_equal": ("Equal", {}),
    "or": ("Or", {}),
    "reduce_max": ("ReduceMax", {"axes": [-1]}),
    "reduce_sum": ("ReduceSum", {}),
    "reshape": ("Reshape", {}),
    "sigmoid": ("Sigmoid", {}),
    "softmax": ("Softmax", {"axis": -1}),
    "sqrt": ("Sqrt", {}),
    "sub": ("Sub", {}),
    "swap_rows": ("Transpose", {"perm": [1, 0, 2]}),
    "trees": ("TreeEnsembleRegressor", {"domain": "ai.onnx.ml"}),
    "where": ("Where", {}),
}


def export(job: ExportJob, path: Path) -> Check:
    path.write_bytes(to_onnx(job.graph, member_output=True))
    return check_float(job, "ONNX Runtime", lambda: OnnxBackend(path.read_bytes()))


def to_onnx(graph: Graph, member_output: bool = False) -> bytes:
    attributes: dict[str, dict[str, Any]] = {}  # of each tree ensemble, by its output

    def add_trees(p: TensorProgram, trees: Trees, x: Tensor) -> Tensor:
        output = p.step("trees", x, shape=(ROWS, len(trees.bias)))
        attributes[output.name] = _tree_attributes(trees)
        # ONNX Runtime drops the base value of an output that no leaf adds to.
        return p.step("add", output, trees.bias)

    program = lower(graph, member_output, add_trees)
    constants = {t.name: t.constant for t in program.tensors if t.constant is not None}
    nodes = [node for step in program.steps for node in _nodes(step, constants, attributes)]
    domains = dict.fromkeys(node.domain for node in nodes)
    model = helper.make_model(
        helper.make_graph(
            nodes,
            "demur",
            [_port(program.features)],
            [_port(output) for output in program.outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        ),
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="demur",
        producer_version=__version__,
    )
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _nodes(
    step: Step, constants: dict[str, Any], own: dict[str, dict[str, Any]]
) -> list[onnx.NodeProto]:
    kind, attributes = _NODES[step.kind]
    inputs, output = [tensor.name for tensor in step.inputs], step.output.name
    if argument := {"reshape": step.output.shape, "reduce_sum": (-1,)}.get(step.kind):
        inputs.append(f"{output}_argument")
        constants[inputs[-1]] = np.array(argument, dtype=np.int64)
    after = "Relu" if step.relu else "Not" if step.kind == "not_equal" else None
    if after is None:
        return [helper.make_node(kind, inputs, [output], **attributes, **own.get(output, {}))]
    first = helper.make_node(kind, inputs, [f"{output}_before"], **attributes)
    return [first, helper.make_node(after, first.output, [output])]


def _tree_attributes(trees: Trees) -> dict[str, Any]:
    """ONNX lists each tree's nodes together, root first, and numbers them within the tree."""
    left = trees.left.tolist()
    tree_of, number, place, child = [], [], [], []
    for tree, root in enumerate(trees.roots.tolist()):
        reached = [root]
        for index, node in enumerate(reached):  # which grows as children are found
            splits = left[node] != node
            tree_of.append(tree)
            number.append(index)
            place.append(node)
            child.append(len(reached) if splits else 0)
            if splits:
                reached += [left[node], left[node] + 1]
    width = trees.values.shape[1]
    leaves = np.repeat(np.flatnonzero(np.equal(child, 0)), width)
    outputs = np.resize(np.arange(width), len(leaves))
    leaf_trees = np.take(tree_of, leaves)
    return {
        "n_targets": len(trees.bias),
        "nodes_treeids": tree_of,
        "nodes_nodeids": number,
        "nodes_modes": ["BRANCH_LT" if each else "LEAF" for each in child],
        "nodes_featureids": trees.feature[place].tolist(),
        "nodes_values": trees.threshold[place].tolist(),
        "nodes_truenodeids": child,
        "nodes_falsenodeids": [each + 1 if each else 0 for each in child],
        "target_treeids": leaf_trees.tolist(),
        "target_nodeids": np.take(number, leaves).tolist(),
        "target_ids": (trees.first_output[leaf_trees] + outputs).tolist(),
        "target_weights": trees.values[np.take(place, leaves), outputs].astype(float).tolist(),
    }


def _port(tensor: Tensor) -> onnx.ValueInfoProto:
    shape = ["rows" if size == ROWS else size for size in tensor.shape]
    element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, element, shape)
