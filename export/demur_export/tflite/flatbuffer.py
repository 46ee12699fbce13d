"""Writes tensor steps as a TFLite flatbuffer of builtin operators, without TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from demur_export.tensor_program import Step, Tensor

_SCHEMA_VERSION = 3
_ALIGNMENT = 16  # runtimes read constants in place, with vector loads

# A step's operator, and the name and fields of its options.
_OPERATORS: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "add": ("ADD", "AddOptions", {}),
    "at_least": ("GREATER_EQUAL", None, {}),
    "cast": ("CAST", None, {}),
    "concatenate": ("CONCATENATION", "ConcatenationOptions", {"axis": -1}),
    "dense": ("FULLY_CONNECTED", "FullyConnectedOptions", {}),
    "equal": ("EQUAL", None, {}),
    "floor": ("FLOOR", None, {}),
    "gather": ("GATHER", "GatherOptions", {"axis": -1}),
    "greater": ("GREATER", None, {}),
    "look_up": ("GATHER", "GatherOptions", {"axis": 0}),
    "matmul": ("BATCH_MATMUL", "BatchMatMulOptions", {"adjY": True}),
    "max": ("MAXIMUM", None, {}),
    "max_pool": (
        "MAX_POOL_2D",
        "Pool2DOptions",
        {"padding": schema.Padding.VALID, "strideH": 1, "strideW": 1, "filterHeight": 1},
    ),
    "mean": ("MEAN", "ReducerOptions", {}),
    "min": ("MINIMUM", None, {}),
    "mul": ("MUL", "MulOptions", {}),
    "not_equal": ("NOT_EQUAL", None, {}),
    "or": ("LOGICAL_OR", None, {}),
    "pick": ("GATHER", "GatherOptions", {"axis": 1, "batchDims": 1}),
    "reduce_max": ("REDUCE_MAX", "ReducerOptions", {"keepDims": True}),
    "reduce_sum": ("SUM", "ReducerOptions", {"keepDims": True}),
    "reshape": ("RESHAPE", None, {}),
    "sigmoid": ("LOGISTIC", None, {}),
    "softmax": ("SOFTMAX", "SoftmaxOptions", {"beta": 1.0}),
    "sqrt": ("SQRT", None, {}),
    "sub": ("SUB", "SubOptions", {}),
    "swap_rows": ("TRANSPOSE", None, {}),
    "to_index": ("CAST", None, {}),
    "where": ("SELECT_V2", None, {}),
}
# A runtime that predates a kernel refuses its version, instead of computing something else.
_VERSIONS = {
    "int8": {"concatenate": 2, "dense": 4, "max": 2, "max_pool": 2, "min": 2, "softmax": 2},
    "int16": {"concatenate": 3, "dense": 7, "max": 4, "max_pool": 3, "min": 4, "softmax": 3},
    "float32": {"pick": 5},
}


@dataclass(eq=False)
class QuantisedTensor(Tensor):
    """Its value is `scale * (code - zero_point)`, with one scale, or one for each first index."""

    scale: Sequence[float] = (1.0,)
    zero_point: int = 0


def operator_names(content: bytes) -> list[str]:
    model = schema.Model.GetRootAs(content)
    codes = {model.OperatorCodes(i).BuiltinCode() for i in range(model.OperatorCodesLength())}
    return sorted(name for name, code in vars(schema.BuiltinOperator).items() if code in codes)


def output_count(content: bytes) -> int:
    return int(schema.Model.GetRootAs(content).Subgraphs(0).OutputsLength())


def flatbuffer(inputs: Sequence[Tensor], steps: Sequence[Step], outputs: Sequence[Tensor]) -> bytes:
    steps = [_with_tflite_inputs(step) for step in steps]
    used = (tensor for step in steps for tensor in (*step.inputs, step.output))
    places = {tensor: index for index, tensor in enumerate(dict.fromkeys([*inputs, *used]))}
    codes = list(dict.fromkeys(map(_name_and_version, steps)))
    buffers = [schema.BufferT()]

    def ports(tensors: Sequence[Tensor]) -> list[Any]:
        return [schema.TensorMapT(tensor.name, places[tensor]) for tensor in tensors]

    subgraph = schema.SubGraphT(
        tensors=[_tensor(tensor, buffers) for tensor in places],
        inputs=[places[tensor] for tensor in inputs],
        outputs=[places[tensor] for tensor in outputs],
        operators=[_operator(step, codes.index(_name_and_version(step)), places) for step in steps],
        name="main",
    )
    signature = schema.SignatureDefT(ports(inputs), ports(outputs), "serving_default")
    model = schema.ModelT(
        version=_SCHEMA_VERSION,
        operatorCodes=[_operator_code(*code) for code in codes],
        subgraphs=[subgraph],
        description="demur",
        buffers=buffers,
        signatureDefs=[signature],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _with_tflite_inputs(step: Step) -> Step:
    """TFLite wants weights as outputs × inputs, and axes and shapes as tensors."""
    inputs = list(step.inputs)
    # Given the other way round, members' weights would be copied into TFLite Micro's arena.
    if step.kind in ("dense", "matmul") and (weights := inputs[1].constant) is not None:
        weights = weights.swapaxes(-1, -2)
        inputs[1] = replace(inputs[1], shape=weights.shape, constant=weights)
    last_axis = (len(step.output.shape) - 1,)
    arguments = {
        "mean": (0,),
        "reduce_max": last_axis,
        "reduce_sum": last_axis,
        "reshape": step.output.shape,
        "swap_rows": (1, 0, 2),
    }
    if step.kind in arguments:
        array = np.array(arguments[step.kind], dtype=np.int32)
        inputs.append(Tensor(f"{step.output.name}_argument", array.shape, array.dtype, array))
    return Step(step.kind, tuple(inputs), step.output, step.relu)


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def _tensor(tensor: Tensor, buffers: list[Any]) -> Any:
    if tensor.constant is not None:
        buffers.append(_AlignedBuffer(np.frombuffer(tensor.constant.tobytes(), np.uint8)))
    quantisation = None
    if isinstance(tensor, QuantisedTensor):
        zero_points = [tensor.zero_point] * len(tensor.scale)
        quantisation = schema.QuantizationParametersT(
            scale=list(tensor.scale), zeroPoint=zero_points
        )
    return schema.TensorT(
        shape=[abs(size) for size in tensor.shape],
        shapeSignature=list(tensor.shape),
        type=getattr(schema.TensorType, tensor.dtype.name.upper()),
        buffer=0 if tensor.constant is None else len(buffers) - 1,
        name=tensor.name,
        quantization=quantisation,
    )


def _name_and_version(step: Step) -> tuple[str, int]:
    return _OPERATORS[step.kind][0], _VERSIONS.get(step.output.dtype.name, {}).get(step.kind, 1)


def _operator_code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    # Older runtimes read the code from a signed byte.
    byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=byte, version=version)


def _operator(step: Step, code_index: int, places: dict[Tensor, int]) -> Any:
    inputs = [places[tensor] for tensor in step.inputs]
    operator = schema.OperatorT(code_index, inputs, [places[step.output]])
    _, options, fields = _OPERATORS[step.kind]
    if step.kind == "max_pool":  # over the whole width
        fields = {**fields, "filterWidth": step.inputs[0].shape[2]}
    if step.relu:
        fields = {**fields, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        operator.builtinOptions = getattr(schema, f"{options}T")(**fields)
    return operator
