"""The `tflite` format: a flatbuffer of builtin operators, written without TensorFlow."""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from demur_export.agreement import check_float
from demur_export.job import Check, ExportJob
from demur_export.tensor_program import Step, Tensor, lower
from demur_runtime.backends.tflite import TfliteBackend
from demur_runtime.graph import Graph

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
    "matmul": ("BATCH_MATMUL", "BatchMatMulOptions", {}),
    "max": ("MAXIMUM", None, {}),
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
_TYPES = {"f": schema.TensorType.FLOAT32, "i": schema.TensorType.INT32, "b": schema.TensorType.BOOL}


def export(job: ExportJob, path: Path) -> Check:
    path.write_bytes(to_tflite(job.graph))
    return check_float(job, "LiteRT", lambda: TfliteBackend(path.read_bytes()))


def to_tflite(graph: Graph) -> bytes:
    program = lower(graph)
    program.steps = [_with_tflite_inputs(step) for step in program.steps]
    places = {tensor: index for index, tensor in enumerate(program.tensors)}
    kinds = list(dict.fromkeys(step.kind for step in program.steps))
    buffers = [schema.BufferT()]

    def ports(tensors: tuple[Tensor, ...]) -> list[Any]:
        return [schema.TensorMapT(tensor.name, places[tensor]) for tensor in tensors]

    subgraph = schema.SubGraphT(
        tensors=[_tensor(tensor, buffers) for tensor in places],
        inputs=[places[program.features]],
        outputs=[places[output] for output in program.outputs],
        operators=[_operator(step, kinds.index(step.kind), places) for step in program.steps],
        name="main",
    )
    signature = schema.SignatureDefT(
        ports((program.features,)), ports(program.outputs), "serving_default"
    )
    model = schema.ModelT(
        version=_SCHEMA_VERSION,
        operatorCodes=[_operator_code(kind) for kind in kinds],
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
    if step.kind == "dense" and (weights := inputs[1].constant) is not None:
        inputs[1] = Tensor(inputs[1].name, weights.T.shape, weights.dtype, weights.T)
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
    return schema.TensorT(
        shape=[abs(size) for size in tensor.shape],
        shapeSignature=list(tensor.shape),
        type=_TYPES[tensor.dtype.kind],
        buffer=0 if tensor.constant is None else len(buffers) - 1,
        name=tensor.name,
    )


def _operator_code(kind: str) -> Any:
    code = getattr(schema.BuiltinOperator, _OPERATORS[kind][0])
    # Older runtimes read the code from a signed byte.
    byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=byte)


def _operator(step: Step, code_index: int, places: dict[Tensor, int]) -> Any:
    inputs = [places[tensor] for tensor in step.inputs]
    operator = schema.OperatorT(code_index, inputs, [places[step.output]])
    _, options, fields = _OPERATORS[step.kind]
    if step.relu:
        fields = {**fields, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        operator.builtinOptions = getattr(schema, f"{options}T")(**fields)
    return operator
