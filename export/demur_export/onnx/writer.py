"""The `onnx` format. Inside the file, images are channels first, as ONNX's operators take them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from demur_export.agreement import check_float
from demur_export.job import Check, ExportJob
from demur_export.lowering.builder import ROWS, Builder, Constant, Function, Test, broadcast_shape
from demur_export.lowering.model import lower
from demur_export.onnx.trees import tree_attributes
from demur_runtime import __version__
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends.onnx import OnnxBackend
from demur_runtime.graph import FEATURES, Graph
from demur_runtime.graph import operations as op

_OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8
_PORT_TYPES = {"abstain": TensorProto.BOOL, "label": TensorProto.INT64}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def export(job: ExportJob, path: Path) -> Check:
    path.write_bytes(to_onnx(job.graph, member_output=True, model_id=job.model_id))
    return check_float(job, "ONNX Runtime", lambda: OnnxBackend(path.read_bytes()))


def to_onnx(graph: Graph, member_output: bool = False, model_id: str = "") -> bytes:
    builder, features = _OnnxBuilder(), _Value(FEATURES, (ROWS, *graph.encoding.feature_shape))
    outputs = lower(builder, graph, features, member_output, stack=True)
    ports = {value.name: name for name, value in outputs.items()}
    for node in builder.nodes:
        for names in (node.input, node.output):
            names[:] = [ports.get(name, name) for name in names]
    domains = dict.fromkeys(node.domain for node in builder.nodes)
    model = helper.make_model(
        helper.make_graph(
            builder.nodes,
            "demur",
            [_port(FEATURES, features.shape)],
            [_port(name, value.shape) for name, value in outputs.items()],
            builder.constants,
        ),
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="demur",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"model_id": model_id})
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _port(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    sizes = ["rows" if size == ROWS else size for size in shape]
    return helper.make_tensor_value_info(name, _PORT_TYPES.get(name, TensorProto.FLOAT), sizes)


class _Value(NamedTuple):
    name: str
    shape: tuple[int, ...]


class _OnnxBuilder(Builder[_Value]):
    format = "ONNX"

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def operation(
        self, node: op.Operation, sources: list[_Value], shape: tuple[int, ...]
    ) -> _Value | None:
        x = sources[0]
        is_image = len(x.shape) == 4
        positions = [2, 3] if is_image else list(range(1, len(x.shape) - 1))
        stored_shape = tuple(shape[axis] for axis in _CHANNELS_FIRST) if len(shape) == 4 else shape

        def add(kind: str, *constants: Constant, **attributes: Any) -> _Value:
            return self._node(kind, x, *constants, shape=stored_shape, **attributes)

        match node:
            case op.Conv():
                weights = node.weights.transpose(3, 2, 0, 1)
                geometry = _geometry(node) | {"dilations": node.dilation, "group": node.groups}
                return add("Conv", weights, node.bias, relu=node.relu, **geometry)
            case op.MaxPool():
                return add("MaxPool", **_geometry(node))
            case op.AveragePool():
                return add("AveragePool", **_geometry(node))
            case op.GlobalAveragePool():
                return add("ReduceMean", axes=positions, keepdims=0) if positions else x
            case op.GlobalMaxPool():
                return add("ReduceMax", axes=positions, keepdims=0) if positions else x
            case op.Affine():
                each_channel = (-1, 1, 1) if is_image else (-1,)
                scaled = self.apply("mul", x, node.gain.reshape(each_channel))
                return self.apply("add", scaled, node.offset.reshape(each_channel))
            case op.Concatenate():
                return self.concatenate(sources, axis=1 if is_image else -1)
            case op.Reshape():
                row_major = self.transpose(x, _CHANNELS_LAST) if is_image else x
                return self.network_input(self.reshape(row_major, shape))
            case op.Pad():
                ends = np.array([(0, 0), *node.padding])
                return add("Pad", (ends[list(_CHANNELS_FIRST)] if is_image else ends).T.ravel())
            case op.Activation(function="relu" | "tanh" | "hard_swish"):
                return add(node.function.title().replace("_", ""))
            case op.Activation(function="relu6"):
                return add("Clip", 0.0, 6.0)
            case op.Activation(function="leaky_relu"):
                return add("LeakyRelu", alpha=float(node.slope))
            case op.Activation(function="gelu"):  # in the order that runtimes fuse
                erf = self._node("Erf", self._node("Div", x, math.sqrt(2)))
                return self.apply("mul", self.apply("mul", x, self.apply("add", erf, 1.0)), 0.5)
            case op.Softmax():
                return add("Softmax", axis=-1)
            case op.Trees():
                x = self.concatenate(sources)
                sums = add("TreeEnsembleRegressor", domain="ai.onnx.ml", **tree_attributes(node))
                # ONNX Runtime drops the base value of an output that no leaf adds to.
                return self.apply("add", sums, node.bias)
        return None

    def network_input(self, inputs: _Value) -> _Value:
        return self.transpose(inputs, _CHANNELS_FIRST) if len(inputs.shape) == 4 else inputs

    def apply(self, function: Function, *operands: _Value | Constant, relu: bool = False) -> _Value:
        return self._node(function.title(), *operands, relu=relu)

    def test(self, test: Test, *operands: _Value | Constant) -> _Value:
        return self._node("IsNaN" if test == "is_nan" else test.title(), *operands)

    def as_float(self, flags: _Value) -> _Value:
        return self._node("Cast", flags, to=TensorProto.FLOAT)

    def reduce(self, function: Literal["max", "sum"], x: _Value) -> _Value:
        if function == "sum":
            return self._node("ReduceSum", x, np.array([-1]), shape=(*x.shape[:-1], 1))
        return self._node("ReduceMax", x, shape=(*x.shape[:-1], 1), axes=[-1])

    def argmax(self, x: _Value) -> _Value:
        return self._node("ArgMax", x, shape=(ROWS,), axis=1, keepdims=0)

    def gather(self, x: _Value, indexes: Integers) -> _Value:
        if np.array_equal(indexes, np.arange(x.shape[-1])):
            return x
        return self._node("Gather", x, indexes, shape=(*x.shape[:-1], len(indexes)), axis=-1)

    def concatenate(self, parts: Sequence[_Value], axis: int = -1) -> _Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return (
            self._node("Concat", *parts, shape=tuple(shape), axis=axis) if parts[1:] else parts[0]
        )

    def reshape(self, x: _Value, shape: tuple[int, ...]) -> _Value:
        return x if shape == x.shape else self._node("Reshape", x, np.array(shape), shape=shape)

    def dense(self, x: _Value, weights: Floats, bias: Floats, relu: bool = False) -> _Value:
        return self._node("Gemm", x, weights, bias, shape=(ROWS, len(bias)), relu=relu)

    def member_dense(self, x: _Value, weights: Floats, bias: Floats, relu: bool) -> _Value:
        products = self._node("MatMul", x, weights, shape=(*x.shape[:-1], weights.shape[-1]))
        return self.apply("add", products, bias, relu=relu)

    def member_mean(self, x: _Value) -> _Value:
        return self._node("ReduceMean", x, shape=x.shape[1:], axes=[0], keepdims=0)

    def transpose(self, x: _Value, axes: tuple[int, ...]) -> _Value:
        return self._node("Transpose", x, shape=tuple(x.shape[axis] for axis in axes), perm=axes)

    def _node(
        self,
        kind: str,
        *operands: _Value | Constant,
        shape: tuple[int, ...] | None = None,
        relu: bool = False,
        **attributes: Any,
    ) -> _Value:
        """Without `shape`, the result has that of the operands, broadcast."""
        inputs = [each if isinstance(each, _Value) else self._constant(each) for each in operands]
        output = _Value(f"{kind.lower()}{len(self.nodes)}", shape or broadcast_shape(inputs))
        names = [each.name for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [output.name], **attributes))
        return self._node("Relu", output) if relu else output

    def _constant(self, values: Constant) -> _Value:
        array, name = np.asarray(values), f"constant{len(self.constants)}"
        array = array.astype({"f": np.float32, "i": np.int64, "b": np.bool_}[array.dtype.kind])
        self.constants.append(numpy_helper.from_array(array, name))
        return _Value(name, array.shape)


def _geometry(node: op.Conv | op.Pool) -> dict[str, Any]:
    (top, bottom), (left, right) = node.padding
    return {"kernel_shape": node.size, "strides": node.stride, "pads": (top, left, bottom, right)}
