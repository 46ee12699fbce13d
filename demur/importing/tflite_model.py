"""Reads a `.tflite` file: float, int8, or float with smaller weights."""

import copy
import math
import os
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from demur.importing import limits
from demur.importing.builder import Padding
from demur.importing.limits import UnsupportedError
from demur.importing.original import Original
from demur.importing.trial import require_survivable
from demur.importing.values import Constant, Ending, Value
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import operations as op
from demur_runtime.graph.quantization import Quantization


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_OPERATORS, _TYPES = _names(schema.BuiltinOperator), _names(schema.TensorType)
_FUSED = _names(schema.ActivationFunctionType)
_ACTIVATIONS = {
    "RELU": "relu",
    "RELU6": "relu6",
    "LEAKY_RELU": "leaky_relu",
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "HARD_SWISH": "hard_swish",
    "GELU": "gelu",
}
_ARITHMETIC = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}
_POOLS: dict[str, type[op.Pool]] = {"AVERAGE_POOL_2D": op.AveragePool, "MAX_POOL_2D": op.MaxPool}
_REDUCTIONS: dict[str, type[op.Operation]] = {
    "MEAN": op.GlobalAveragePool,
    "REDUCE_MAX": op.GlobalMaxPool,
}
_ENDINGS: dict[str, Ending] = {"SOFTMAX": "softmax", "LOG_SOFTMAX": "log_softmax"}


def read_tflite(given: Any) -> Original:
    name = "the TFLite model"
    if isinstance(given, str | os.PathLike):
        limits.require_file(Path(given))
        name, given = str(given), Path(given).read_bytes()
    if not isinstance(given, bytes):
        raise DemurError(f"{type(given).__name__} is not a TFLite model; pass its path or bytes")
    with limits.as_damage(f"{name} is not a whole TFLite model", "convert it again"):
        _interpreter(given)  # LiteRT verifies the file's structure
        return _TfliteOriginal(name, given)


class _TfliteOriginal(Original):
    def __init__(self, name: str, content: bytes) -> None:
        self._content, self._model = content, schema.ModelT.InitFromPackedBuf(content, 0)
        graph = self._model.subgraphs[0]
        self._tensors = graph.tensors
        shape = tuple(map(int, self._tensors[graph.inputs[0]].shape))
        if len(graph.inputs) != 1 or len(graph.outputs) != 1 or shape[0] != 1 or not shape[1:]:
            raise DemurError(
                f"{name} has {len(graph.inputs)} inputs, the first of the shape {shape}, and "
                f"{len(graph.outputs)} outputs; convert it with one input, which is a batch of "
                "one row, and one output"
            )
        made = (self._tensors[each.outputs[0]].shape for each in graph.operators)
        size = sum(math.prod(map(int, each)) for each in made if each is not None)
        limits.require_within(name, size, limits.MOST_VALUES, "activations for a row")
        super().__init__(name, shape[1:])
        require_survivable("LiteRT", content)
        with self.reading("the input"):
            values = {graph.inputs[0]: self._as_stored(self.builder.input, graph.inputs[0])}
        self._known: dict[int, Value | Constant | None] = dict(values)
        for number, operator in enumerate(graph.operators, 1):
            code = self._model.operatorCodes[operator.opcodeIndex]
            kind = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")
            kind = (code.customCode or b"").decode(errors="replace") or kind
            with self.reading(f"operator {number} ({kind})"):
                self._known[operator.outputs[0]] = self._read(kind, operator)
        output = self._known[graph.outputs[0]]
        if not isinstance(output, Value):
            raise ValueError("its output does not depend on its input")
        self.finish(output)

    def steady_outputs(self, rows: Floats) -> Floats:
        interpreter = _interpreter(self._content)
        interpreter.allocate_tensors()
        (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
        scale, zero_point = given["quantization"]
        if scale:
            ends = np.iinfo(given["dtype"])
            rows = (np.floor(rows / scale + 0.5) + zero_point).clip(ends.min, ends.max)
        outputs = np.array([_run(interpreter, row[None].astype(given["dtype"])) for row in rows])
        scale, zero_point = result["quantization"]
        return (outputs.astype(np.float64) - zero_point) * scale if scale else outputs

    def _read(self, kind: str, operator: Any) -> Value | Constant | None:
        """None stands for a shape, which only a reshaping reads, and the file states its result."""
        x, *others = operands = [self._operand(index) for index in operator.inputs]
        if not any(isinstance(each, Value) for each in operands) or kind == "SHAPE":
            return x if kind == "DEQUANTIZE" else None
        result = self._apply(kind, operator, x, others)
        fused = _FUSED[getattr(operator.builtinOptions, "fusedActivationFunction", 0)]
        if fused != "NONE":
            if fused not in _ACTIVATIONS:
                raise UnsupportedError(f"has the activation {fused}")
            result = self.builder.activation(result, _ACTIVATIONS[fused])
        return self._as_stored(result, operator.outputs[0])

    def _apply(self, kind: str, operator: Any, x: Any, others: list[Any]) -> Value:
        b, options = self.builder, operator.builtinOptions
        shape = self._tensors[operator.outputs[0]].shape[1:].tolist()
        if kind in _ARITHMETIC:
            return b.arithmetic(_ARITHMETIC[kind], x, others[0])
        if kind == "CONCATENATION" and all(isinstance(each, Value) for each in (x, *others)):
            return b.concatenate([x, *others], options.axis)
        if not isinstance(x, Value) or any(isinstance(each, Value) for each in others):
            raise UnsupportedError("is not supported")
        if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            return self._layer(kind, options, x, *others).reshaped(shape)
        if kind in _POOLS:
            size, stride = (options.filterHeight, options.filterWidth), _stride(options)
            return b.pool(x, _POOLS[kind], size, stride, _padding(options))
        if kind in _REDUCTIONS:
            return b.reduce(x, _REDUCTIONS[kind], others[0].values.ravel(), True).reshaped(shape)
        if kind in _ACTIVATIONS:
            function = "gelu_tanh" if getattr(options, "approximate", False) else _ACTIVATIONS[kind]
            table = self._table(operator) if b.quantization(x.name) else None
            return b.activation(x, function, getattr(options, "alpha", 0), table)
        if kind in _ENDINGS and getattr(options, "beta", 1) == 1:
            return b.end(x, _ENDINGS[kind])
        if kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "QUANTIZE", "DEQUANTIZE", "CAST"):
            return x.reshaped(shape)
        if kind == "TRANSPOSE":
            return x.transposed(others[0].values.tolist())
        if kind == "PAD":
            return b.pad(x, others[0].values[1:].tolist())
        raise UnsupportedError("is not supported")

    def _layer(
        self, kind: str, options: Any, x: Value, weights: Constant, bias: Any = None
    ) -> Value:
        source, scales = self.builder.quantization(x.name), weights.scales
        if weights.zero_point and source:
            raise UnsupportedError("has uint8 weights, of TensorFlow 1; convert the model to int8")
        if bias is not None and source and scales is not None:
            # The codes count steps of the sums, which only `FULLY_CONNECTED` finds in float32.
            step = scales.astype(np.float64) * source.scale
            in_float32 = kind == "FULLY_CONNECTED" and not scales.ndim
            bias = Constant(bias.values * (step.astype(np.float32) if in_float32 else step))
        bias, kernel = None if bias is None else bias.values, weights.values
        if kind == "FULLY_CONNECTED":
            rows, inputs = x.places.size // kernel.shape[1], kernel.shape[1]
            return self.builder.dense(x.reshaped((rows, inputs)), Constant(kernel.T, scales), bias)
        kernel = kernel.transpose((1, 2, 3, 0) if kind == "CONV_2D" else (1, 2, 0, 3))
        dilation = (options.dilationHFactor, options.dilationWFactor)
        return self.builder.conv(
            x, Constant(kernel, scales), bias, _stride(options), _padding(options), dilation
        )

    def _operand(self, index: int) -> Value | Constant | None:
        if index < 0 or index in self._known:
            return self._known.get(index)
        tensor = self._tensors[index]
        data, kind = self._model.buffers[tensor.buffer].data, _TYPES[tensor.type].lower()
        if data is None or tensor.sparsity or not kind.endswith(("8", "16", "32", "64")):
            raise UnsupportedError("reads state, or weights that are sparse or of under 8 bits")
        shape = () if tensor.shape is None else tensor.shape
        values, codes = np.frombuffer(bytes(data), kind).reshape(shape), tensor.quantization
        if values.itemsize > 1 or codes is None or codes.scale is None:
            return Constant(values.astype(np.float32) if kind == "float16" else values)
        self.rounds = True
        scales, zero_point = codes.scale.astype(np.float32), int(codes.zeroPoint[0])
        along = [-1 if axis == codes.quantizedDimension else 1 for axis in range(values.ndim)]
        real = (values.astype(np.float32) - zero_point) * scales.reshape(along)
        return Constant(real, scales if len(scales) > 1 else scales.reshape(()), zero_point)

    def _as_stored(self, value: Value, index: int) -> Value:
        tensor = self._tensors[index]
        kind, codes = _TYPES[tensor.type], tensor.quantization
        if codes is None or codes.scale is None or kind == "FLOAT32":
            return value
        if kind not in ("INT8", "UINT8"):
            raise UnsupportedError(f"has {kind.lower()} values; convert the model to int8 or float")
        zero_point = int(codes.zeroPoint[0]) - 128 * (kind == "UINT8")
        return self.builder.quantized(value, Quantization(codes.scale[0], zero_point, 8))

    def _table(self, operator: Any) -> Integers:
        """What the operator's own kernel makes of each code, from a model of it alone."""
        model, graph, alone = schema.ModelT(), schema.SubGraphT(), copy.copy(operator)
        graph.tensors = [copy.copy(self._tensors[i]) for i in (*operator.inputs, *operator.outputs)]
        for tensor in graph.tensors:
            tensor.shape, tensor.shapeSignature, tensor.buffer = [1, 256], None, 0
        graph.inputs, graph.outputs = alone.inputs, alone.outputs = [0], [1]
        graph.operators, model.subgraphs, model.buffers = [alone], [graph], [schema.BufferT()]
        model.version, model.operatorCodes = self._model.version, self._model.operatorCodes
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        interpreter = _interpreter(bytes(builder.Output()))
        interpreter.allocate_tensors()
        return np.asarray(
            _run(interpreter, np.arange(-128, 128).astype(np.int8)[None])[0], np.int64
        )


def _interpreter(content: bytes) -> Any:
    reference = litert.OpResolverType.BUILTIN_REF
    return litert.Interpreter(model_content=content, experimental_op_resolver_type=reference)


def _run(interpreter: Any, batch: Any) -> Any:
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], batch)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def _stride(options: Any) -> tuple[int, int]:
    return options.strideH, options.strideW


def _padding(options: Any) -> Padding:
    return "same" if options.padding == schema.Padding.SAME else "valid"
