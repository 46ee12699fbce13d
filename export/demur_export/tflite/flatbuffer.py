"""Writes a TFLite flatbuffer of builtin operators, float or integer, without TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

from demur_runtime.graph.operations import NO_PADDING, Conv, MaxPool, Pool, same_padding

ROWS = -1  # in a shape

_SCHEMA_VERSION = 3
_ALIGNMENT = 16  # runtimes read constants in place, with vector loads
_MOST_CONCATENATED = 5  # that XNNPACK takes; TFLite Micro takes 10

# The operators that have options, and the name of their table in the schema.
_OPTIONS = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MUL": "MulOptions",
    "REDUCE_MAX": "ReducerOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPLIT": "SplitOptions",
    "SUB": "SubOptions",
    "SUM": "ReducerOptions",
}
# The versions that first took int8 and int16, from TensorFlow's op_version.cc. A runtime that
# predates a kernel refuses its version, instead of computing something else.
_VERSIONS = {
    "ADD": (2, 2),
    "ARG_MAX": (2, 2),
    "AVERAGE_POOL_2D": (2, 3),
    "CONCATENATION": (2, 3),
    "CONV_2D": (3, 4),
    "DEPTHWISE_CONV_2D": (3, 5),
    "FULLY_CONNECTED": (4, 7),
    "LEAKY_RELU": (1, 2),
    "LOGISTIC": (2, 3),
    "MAXIMUM": (2, 4),
    "MAX_POOL_2D": (2, 3),
    "MEAN": (2, 3),
    "MINIMUM": (2, 4),
    "MUL": (2, 4),
    "PAD": (2, 3),
    "PADV2": (2, 3),
    "SOFTMAX": (2, 3),
    "SPLIT": (2, 4),
    "TANH": (2, 3),
}


@dataclass(eq=False)
class Tensor:
    """With a scale, it stands for `scale * (code - zero_point)`. Several scales go along `axis`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constant: NDArray[Any] | None = None
    scale: Sequence[float] = ()
    zero_point: int = 0
    axis: int = 0


class _Operator(NamedTuple):
    code: tuple[str, int]  # the name and the version
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options: dict[str, Any]


def operator_names(content: bytes) -> list[str]:
    model = schema.Model.GetRootAs(content)
    codes = {model.OperatorCodes(i).BuiltinCode() for i in range(model.OperatorCodesLength())}
    return sorted(name for name, code in vars(schema.BuiltinOperator).items() if code in codes)


def output_count(content: bytes) -> int:
    return int(schema.Model.GetRootAs(content).Subgraphs(0).OutputsLength())


def padding_kind(node: Conv | Pool, shape: tuple[int, ...]) -> int | None:
    """`VALID` or `SAME` for a source of height × width × channels, or None if neither fits."""
    dilation = node.dilation if isinstance(node, Conv) else (1, 1)
    same = same_padding(shape, node.size, node.stride, dilation)
    kinds: dict[Any, int] = {same: schema.Padding.SAME, NO_PADDING: schema.Padding.VALID}
    return kinds.get(node.padding)


class Flatbuffer:
    """Collects operators. Methods that only move numbers keep their source's quantisation."""

    def __init__(self) -> None:
        self._operators: list[_Operator] = []

    def operator(
        self,
        name: str,
        inputs: Sequence[Tensor],
        output: Tensor,
        relu: bool = False,
        version: int = 1,
        **options: Any,
    ) -> Tensor:
        """Add an operator, by the schema's names for it and its options. Returns `output`."""
        if relu:
            options["fusedActivationFunction"] = schema.ActivationFunctionType.RELU
        self._add(name, inputs, [output], options, version)
        return output

    def like(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """A new tensor with the type and quantisation of `x`."""
        return replace(x, name=f"value{len(self._operators)}", shape=shape, constant=None)

    def integers(self, values: ArrayLike) -> Tensor:
        """Axes, shapes and indexes, which TFLite takes as tensors."""
        array = np.array(values, np.int32)
        return Tensor(f"argument{len(self._operators)}", array.shape, array.dtype, array)

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        if shape == x.shape:
            return x
        return self.operator("RESHAPE", [x, self.integers(shape)], self.like(x, shape))

    def concatenate(self, parts: Sequence[Tensor], axis: int = -1) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > (most := _MOST_CONCATENATED):
            runs = [self.concatenate(parts[i : i + most], axis) for i in range(0, len(parts), most)]
            return self.concatenate(runs, axis)
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.operator("CONCATENATION", parts, self.like(parts[0], tuple(shape)), axis=axis)

    def split(self, x: Tensor, count: int) -> list[Tensor]:
        """Equal runs of channels."""
        part = self.like(x, (*x.shape[:-1], x.shape[-1] // count))
        parts = [replace(part, name=f"{part.name}_{index}") for index in range(count)]
        self._add("SPLIT", [self.integers(len(x.shape) - 1), x], parts, {"numSplits": count})
        return parts

    def pad(self, x: Tensor, padding: Sequence[tuple[int, int]], lowest: bool = False) -> Tensor:
        """Zeros, or the lowest number, before and after each axis that follows the rows."""
        sizes = (size + sum(ends) for size, ends in zip(x.shape[1:], padding, strict=True))
        inputs, output = [x, self.integers([(0, 0), *padding])], self.like(x, (ROWS, *sizes))
        if not lowest:
            return self.operator("PAD", inputs, output)
        fill = np.array([-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min], x.dtype)
        inputs.append(replace(output, name=f"{output.name}_fill", shape=(1,), constant=fill))
        return self.operator("PADV2", inputs, output)

    def pool(
        self, name: str, x: Tensor, node: Pool, shape: tuple[int, ...], **options: Any
    ) -> Tensor:
        """`shape` has the rows. Where `padding_kind` is None, an average counts the padding."""
        x, geometry = self._padded(x, node)
        options |= geometry | {"filterHeight": node.size[0], "filterWidth": node.size[1]}
        return self.operator(name, [x], self.like(x, shape), **options)

    def convolve(
        self, x: Tensor, node: Conv, weights: Tensor, bias: Tensor, output: Tensor
    ) -> Tensor:
        """The node's geometry and ReLU, with constants that are laid out as in the graph."""
        x, options = self._padded(x, node)
        options |= {"dilationHFactor": node.dilation[0], "dilationWFactor": node.dilation[1]}
        options["relu"] = node.relu
        kernels, outputs = np.asarray(weights.constant), output.shape[-1]
        if node.groups > 1 and kernels.shape[2] == 1:
            kernels = kernels.transpose(2, 0, 1, 3)
            inputs = [x, replace(weights, shape=kernels.shape, constant=kernels, axis=3), bias]
            options |= {"depthMultiplier": outputs // node.groups, "version": 2}  # with dilation
            return self.operator("DEPTHWISE_CONV_2D", inputs, output, **options)
        weights = replace(weights, constant=kernels.transpose(3, 0, 1, 2), axis=0)
        if node.groups == 1:
            return self.operator("CONV_2D", [x, _run_of(weights, 0, 1), bias], output, **options)
        # The kernels of Arduino and ESP32 know no groups, so each group is a convolution.
        parts = []
        for group, source in enumerate(self.split(x, node.groups)):
            constants = (_run_of(each, group, node.groups) for each in (weights, bias))
            part = self.like(output, (*output.shape[:-1], outputs // node.groups))
            parts.append(self.operator("CONV_2D", [source, *constants], part, **options))
        return self.concatenate(parts)

    def finish(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], model_id: str = ""
    ) -> bytes:
        self._drop_unused(outputs)
        used = (tensor for each in self._operators for tensor in (*each.inputs, *each.outputs))
        places = {tensor: index for index, tensor in enumerate(dict.fromkeys([*inputs, *used]))}
        codes = list(dict.fromkeys(each.code for each in self._operators))
        buffers = [schema.BufferT()]

        def ports(tensors: Sequence[Tensor]) -> list[Any]:
            return [schema.TensorMapT(tensor.name, places[tensor]) for tensor in tensors]

        subgraph = schema.SubGraphT(
            tensors=[_tensor(tensor, buffers) for tensor in places],
            inputs=[places[tensor] for tensor in inputs],
            outputs=[places[tensor] for tensor in outputs],
            operators=[_operator(each, codes.index(each.code), places) for each in self._operators],
            name="main",
        )
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[_operator_code(*code) for code in codes],
            subgraphs=[subgraph],
            description=f"demur {model_id}".strip(),
            buffers=buffers,
            signatureDefs=[schema.SignatureDefT(ports(inputs), ports(outputs), "serving_default")],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _drop_unused(self, outputs: Sequence[Tensor]) -> None:
        needed, kept = set(outputs), []
        for each in reversed(self._operators):
            if needed.intersection(each.outputs):
                needed.update(each.inputs)
                kept.append(each)
        self._operators = kept[::-1]

    def _add(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        options: dict[str, Any],
        version: int = 1,
    ) -> None:
        source = inputs[name == "SPLIT"]  # whose first input is its axis
        if len(source.scale) and name in _VERSIONS:
            version = max(version, _VERSIONS[name][source.dtype == np.int16])
        self._operators.append(_Operator((name, version), inputs, outputs, options))

    def _padded(self, x: Tensor, node: Conv | Pool) -> tuple[Tensor, dict[str, Any]]:
        """The source, padded if the operator cannot do that, and the options for its geometry."""
        kind = padding_kind(node, x.shape[1:])
        if kind is None:
            x = self.pad(x, (*node.padding, (0, 0)), lowest=isinstance(node, MaxPool))
            kind = schema.Padding.VALID
        return x, {"padding": kind, "strideH": node.stride[0], "strideW": node.stride[1]}


def _run_of(constant: Tensor, index: int, count: int) -> Tensor:
    """One of `count` equal parts of a constant's first axis, with its scales."""
    part, scale = np.split(np.asarray(constant.constant), count)[index], constant.scale
    if len(scale) > 1:
        scale = scale[index * len(part) : (index + 1) * len(part)]
    name = f"{constant.name}_{index}"
    return replace(constant, name=name, shape=part.shape, constant=part, scale=scale)


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def _tensor(tensor: Tensor, buffers: list[Any]) -> Any:
    if tensor.constant is not None:
        buffers.append(_AlignedBuffer(np.frombuffer(tensor.constant.tobytes(), np.uint8)))
    quantization = schema.QuantizationParametersT(
        scale=list(tensor.scale),
        zeroPoint=[tensor.zero_point] * len(tensor.scale),
        quantizedDimension=tensor.axis,
    )
    return schema.TensorT(
        shape=[abs(size) for size in tensor.shape],
        shapeSignature=list(tensor.shape),
        type=getattr(schema.TensorType, tensor.dtype.name.upper()),
        buffer=0 if tensor.constant is None else len(buffers) - 1,
        name=tensor.name,
        quantization=quantization if len(tensor.scale) else None,
    )


def _operator_code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    # Older runtimes read the code from a signed byte.
    byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=byte, version=version)


def _operator(operator: _Operator, code_index: int, places: dict[Tensor, int]) -> Any:
    ends = ([places[tensor] for tensor in each] for each in (operator.inputs, operator.outputs))
    written = schema.OperatorT(code_index, *ends)
    if table := _OPTIONS.get(operator.code[0]):
        written.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        written.builtinOptions = getattr(schema, f"{table}T")(**operator.options)
    elif operator.options:
        raise ValueError(f"{operator.code[0]} has no options")
    return written
