"""What each ONNX operator adds to a graph. Its tensors have the channels first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.importing.builder import Builder, Padding
from demur.importing.limits import UnsupportedError
from demur.importing.values import Constant, Value
from demur_runtime.graph import operations as op
from demur_runtime.graph.quantization import Quantization

ARITHMETIC = {"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}

_ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "HardSwish": "hard_swish"}
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Cast", "DequantizeLinear")
_REDUCTIONS: dict[str, type[op.Operation]] = {
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), op.GlobalAveragePool),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), op.GlobalMaxPool),
}


def add_node(
    b: Builder, kind: str, operands: Sequence[Any], options: dict[str, Any], shape: tuple[int, ...]
) -> Value:
    """`operands` are values, constants or None, and `shape` is that of a row of the result."""
    x, *others = operands
    if kind in ARITHMETIC and len(others) == 1:
        return b.arithmetic(ARITHMETIC[kind], x, others[0])
    if kind == "Concat" and all(isinstance(each, Value) for each in operands):
        return b.concatenate(operands, options["axis"])
    if not isinstance(x, Value) or any(isinstance(each, Value) for each in others):
        raise UnsupportedError("is not supported")
    constants: list[Any] = [each and each.values for each in (*others, None, None, None)]
    first, second, *rest = constants
    match kind:
        case _ if kind in _RESHAPING:
            return x.reshaped(shape)
        case _ if kind in _ACTIVATIONS:
            return b.activation(x, _ACTIVATIONS[kind])
        case _ if kind in _REDUCTIONS:
            axes = options.get("axes", range(2, x.places.ndim)) if first is None else first
            return b.reduce(x, _REDUCTIONS[kind], axes, True).reshaped(shape)
        case "Gemm" | "MatMul" if not options.get("transA") and first.ndim == 2:
            weights = (first.T if options.get("transB") else first) * options.get("alpha", 1)
            bias = None if second is None else second * options.get("beta", 1)
            return b.dense(x, others[0]._replace(values=weights), bias)
        case "Conv":
            kernel = others[0]._replace(values=first.transpose(*range(2, first.ndim), 1, 0))
            geometry = options.get("strides", [1]), _padding(options), options.get("dilations", [1])
            return b.conv(x.with_axis_moved(1, -1), kernel, second, *geometry).with_axis_moved(
                -1, 1
            )
        case "MaxPool" | "AveragePool":
            return _pool(b, kind, x.with_axis_moved(1, -1), options, shape).with_axis_moved(-1, 1)
        case "BatchNormalization":
            gain = first / np.sqrt(rest[1].astype(np.float64) + options.get("epsilon", 1e-5))
            x = b.scale(x.with_axis_moved(1, -1), gain, second - rest[0] * gain)
            return x.with_axis_moved(-1, 1)
        case "Scaler":
            gain = np.array(options.get("scale", 1))
            return b.scale(x, gain, -gain * options.get("offset", 0))
        case "Dropout":
            return b.dropout(x, 0.5 if first is None else first.item(), bool(second))
        case "LeakyRelu":
            return b.activation(x, "leaky_relu", options.get("alpha", 0.01))
        case "PRelu":
            return b.prelu(x, first)
        case "Gelu":
            return b.activation(x, "gelu_tanh" if options.get("approximate") == b"tanh" else "gelu")
        case "Clip" if first is not None:
            return b.clip(x, first.item(), np.inf if second is None else second.item())
        case "HardSigmoid":
            return b.clip(b.scale(x, options.get("alpha", 0.2), options.get("beta", 0.5)), 0, 1)
        case "Softmax" | "LogSoftmax":
            return b.end(x, "softmax" if kind == "Softmax" else "log_softmax")
        case "Transpose":
            return x.transposed(options["perm"])
        case "Pad" if options.get("mode", b"constant") == b"constant" and not np.any(second):
            return b.pad(x, first.reshape(2, -1).T[1:].tolist())
        case "QuantizeLinear" if first.size == 1 and (second is None or second.itemsize == 1):
            return _quantized(b, x, Quantization(first.item(), _signed(second), 8))
    raise UnsupportedError("is not supported")


def dequantized(values: Any, codes: Any, scales: Any, zero_point: Any = None) -> Constant:
    """A constant, with its scales if they fit the integer form: codes that are signed bytes."""
    steps = codes.astype(np.int64) - (0 if zero_point is None else zero_point.flat[0])
    if codes.itemsize > 1 or (zero_point is not None and np.ptp(zero_point)):
        return Constant(values)
    if scales.size == 1:
        return Constant(values, scales.reshape(()), _signed(zero_point, codes.dtype))
    return Constant(values, scales if steps.min() >= -128 and steps.max() < 128 else None)


def _quantized(b: Builder, x: Value, codes: Quantization) -> Value:
    """Quantisers drop a ReLU or a ReLU6 where the codes' own range does its work."""
    is_sum = isinstance(b.nodes.get(x.name), op.Layer | op.Add | op.Affine)
    if is_sum and codes.zero_point == codes.lowest and not (x.ending or b.quantization(x.name)):
        x = b.activation(x, "relu6" if abs(codes.values(codes.highest) - 6) < 1e-3 else "relu")
    return b.quantized(x, codes)


def _signed(zero_point: Any, dtype: Any = np.uint8) -> int:
    given = np.zeros(1, dtype) if zero_point is None else zero_point
    return int(given.item()) - (128 if given.dtype == np.uint8 else 0)


def _padding(options: dict[str, Any]) -> Padding:
    if options.get("auto_pad", b"").startswith(b"SAME"):
        return "same"
    return [(start, end) for start, end in np.reshape(options.get("pads", [0, 0]), (2, -1)).T]


def _pool(b: Builder, kind: str, x: Value, options: dict[str, Any], shape: Sequence[int]) -> Value:
    size, padding = options["kernel_shape"], _padding(options)
    stride = options.get("strides", [1] * len(size))
    if max(options.get("dilations", [1])) > 1:
        raise UnsupportedError("is dilated")
    if not isinstance(padding, str):
        padding = [*padding] * (len(size) // len(padding))
        if kind == "AveragePool" and options.get("count_include_pad") and np.any(padding):
            x, padding = b.pad(x, [*padding, (0, 0)]), [(0, 0)] * len(size)
        # With ceil_mode, the last window reaches past the end.
        reach = (np.array(shape[1:]) - 1) * stride + size - x.shape[:-1]
        padding = [(a, max(z, far - a)) for (a, z), far in zip(padding, reach, strict=True)]
    return b.pool(x, op.MaxPool if kind == "MaxPool" else op.AveragePool, size, stride, padding)
