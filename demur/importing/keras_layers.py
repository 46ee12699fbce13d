"""What each Keras layer adds to a graph. The tables here are all that a file may name."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from demur.importing.builder import Builder
from demur.importing.keras_walk import as_array, kind_of
from demur.importing.limits import UnsupportedError
from demur.importing.values import Constant, Value
from demur.importing.variational_layers import read_variational
from demur_runtime.graph import operations as op

_KERAS_EPSILON = 1e-7

ACTIVATIONS = {
    **{name: name for name in ("linear", "relu", "relu6", "tanh", "sigmoid", "gelu", "swish")},
    **{name: name for name in ("leaky_relu", "hard_swish", "softmax", "log_softmax")},
    "silu": "swish",
    "hard_silu": "hard_swish",
}
# Operators on tensors, as Keras 3 and tf-keras record them.
ARITHMETIC = {
    **{"Add": "add", "Subtract": "subtract", "Multiply": "multiply"},
    **{"Divide": "divide", "TrueDivide": "divide", "__operators__.add": "add", "math.add": "add"},
    **{"math.subtract": "subtract", "math.multiply": "multiply", "math.truediv": "divide"},
}


def add_layer(b: Builder, layer: Any, arguments: Sequence[Any], training: bool) -> Value:
    kind, x = getattr(layer, "symbol", None) or kind_of(layer), arguments[0]
    if kind in ARITHMETIC:
        given = x if isinstance(x, list) and len(arguments) == 1 else arguments[:2]
        operands = [v if isinstance(v, Value) else Constant(as_array(v)) for v in given]
        result: Any = reduce(lambda p, q: b.arithmetic(ARITHMETIC[kind], p, q), operands)
        return result  # type: ignore[no-any-return]
    if kind not in LAYERS:
        raise UnsupportedError("is not supported")
    if kind == "BatchNormalization" and training and layer.trainable:
        raise UnsupportedError("is called with training=True, so rows affect each other")
    x = x[0] if isinstance(x, list) and kind not in ("Concatenate", "Average") else x
    channels_first = getattr(layer, "data_format", None) == "channels_first"
    x = LAYERS[kind](b, layer, x.with_axis_moved(1, -1) if channels_first else x)
    x = x.with_axis_moved(-1, 1) if channels_first else x
    return _activated(b, getattr(layer, "activation", None), x)


def activation_name(function: str) -> str:
    """Its name in Keras, without the ending of TensorFlow's own functions."""
    name = function.removesuffix("_v2")
    if name not in ACTIVATIONS:
        raise UnsupportedError(f"has the activation {name}")
    return name


def _activated(b: Builder, activation: Any, x: Value) -> Value:
    if kind_of(activation) in LAYERS:
        return add_layer(b, activation, [x], False)
    given = "linear" if activation is None else getattr(activation, "__name__", "of its own")
    name: Any = ACTIVATIONS[activation_name(given)]
    if name.endswith("softmax"):
        return b.end(x, name)
    return x if name == "linear" else b.activation(x, name, 0.2 * (name == "leaky_relu"))


def _bias(layer: Any) -> Any:
    return as_array(layer.bias) if layer.use_bias else None


def _slide(b: Builder, layer: Any, x: Value, kernel: Any, bias: Any, noise: Any = None) -> Value:
    padding = layer.padding
    if padding == "causal":
        padding = [(layer.dilation_rate[0] * (len(kernel) - 1), 0)]
    return b.conv(x, Constant(kernel), bias, layer.strides, padding, layer.dilation_rate, noise)


def _depthwise(b: Builder, layer: Any, x: Value) -> Value:
    """A separable convolution is a depthwise one and a pointwise one."""
    kernel = as_array(
        layer.depthwise_kernel if hasattr(layer, "depthwise_kernel") else layer.kernel
    )
    kernel = kernel.reshape(*kernel.shape[:-2], 1, -1)
    if not hasattr(layer, "pointwise_kernel"):
        return _slide(b, layer, x, kernel, _bias(layer))
    x = _slide(b, layer, x, kernel, None)
    return b.conv(x, Constant(as_array(layer.pointwise_kernel)), _bias(layer))


def _variational(b: Builder, layer: Any, x: Value) -> Value:
    weights, bias, noise = read_variational(layer, x.shape[-1])
    if weights.ndim == 2:
        return b.dense(x, Constant(weights), bias, noise)
    return _slide(b, layer, x, weights, bias, noise)


def _batch_normalization(b: Builder, layer: Any, x: Value) -> Value:
    axis = int(np.ravel(layer.axis).item())
    gain = 1 / np.sqrt(as_array(layer.moving_variance) + layer.epsilon)
    gain = gain * as_array(layer.gamma) if layer.scale else gain
    offset = (as_array(layer.beta) if layer.center else 0) - as_array(layer.moving_mean) * gain
    return b.scale(x.with_axis_moved(axis, -1), gain, offset).with_axis_moved(-1, axis)


def _normalization(b: Builder, layer: Any, x: Value) -> Value:
    mean = as_array(layer.mean)
    scale = np.maximum(np.sqrt(as_array(layer.variance)), _KERAS_EPSILON)
    return b.scale(x, *((scale, mean) if layer.invert else (1 / scale, -mean / scale)))


def _relu(b: Builder, layer: Any, x: Value) -> Value:
    most, slope = layer.max_value, float(layer.negative_slope)
    if layer.threshold or (slope and most is not None):
        raise UnsupportedError("has a threshold, or a slope and a maximum")
    if most is None:
        return b.activation(x, "leaky_relu" if slope else "relu", slope)
    return b.clip(x, 0, float(most))


def _leaky_relu(b: Builder, layer: Any, x: Value) -> Value:
    slope = layer.negative_slope if hasattr(layer, "negative_slope") else layer.alpha
    return b.activation(x, "leaky_relu", slope)


def _pool(kind: type[op.Pool]) -> "Reader":
    return lambda b, layer, x: b.pool(x, kind, layer.pool_size, layer.strides, layer.padding)


def _global_pool(kind: type[op.Operation]) -> "Reader":
    return lambda b, layer, x: b.reduce(x, kind, range(1, len(x.shape)), layer.keepdims)


def _average(b: Builder, _: Any, values: list[Value]) -> Value:
    return b.scale(reduce(lambda p, q: b.arithmetic("add", p, q), values), 1 / len(values), 0)


def _each_rank(**readers: "Reader") -> dict[str, "Reader"]:
    return {f"{name}{rank}D": reader for name, reader in readers.items() for rank in (1, 2)}


Reader = Callable[[Builder, Any, Any], Value]

# In prediction, these only apply their activation, if they have one.
_IDLE = ("Activation", "ActivityRegularization", "Identity", "GaussianNoise", "GaussianDropout")
_AUGMENTING = ("Flip", "Rotation", "Zoom", "Translation", "Contrast", "Brightness")
DROPOUTS = ("Dropout", "SpatialDropout1D", "SpatialDropout2D")
VARIATIONAL_LAYERS = (
    *("DenseVariational", "DenseLocalReparameterization"),
    *(f"{a}{b}" for a in ("Dense", "Conv1D", "Conv2D") for b in ("Flipout", "Reparameterization")),
)
LAYERS: dict[str, Reader] = {
    **dict.fromkeys((*_IDLE, *(f"Random{name}" for name in _AUGMENTING)), lambda _, __, x: x),
    **dict.fromkeys(VARIATIONAL_LAYERS, _variational),
    **_each_rank(
        Conv=lambda b, layer, x: _slide(b, layer, x, as_array(layer.kernel), _bias(layer)),
        DepthwiseConv=_depthwise,
        SeparableConv=_depthwise,
        MaxPooling=_pool(op.MaxPool),
        AveragePooling=_pool(op.AveragePool),
        GlobalMaxPooling=_global_pool(op.GlobalMaxPool),
        GlobalAveragePooling=_global_pool(op.GlobalAveragePool),
        ZeroPadding=lambda b, layer, x: b.pad(x, [*np.reshape(layer.padding, (-1, 2)), (0, 0)]),
    ),
    "Dense": lambda b, layer, x: b.dense(x, Constant(as_array(layer.kernel)), _bias(layer)),
    "BatchNormalization": _batch_normalization,
    "Normalization": _normalization,
    "Rescaling": lambda b, layer, x: b.scale(x, layer.scale, layer.offset),
    "Flatten": lambda _, __, x: x.reshaped((x.places.size,)),
    "Reshape": lambda _, layer, x: x.reshaped(x.places.reshape(layer.target_shape).shape),
    "Permute": lambda _, layer, x: x.transposed((0, *layer.dims)),
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "PReLU": lambda b, layer, x: b.prelu(x, as_array(layer.alpha)),
    "Softmax": lambda b, _, x: b.end(x, "softmax"),
    "Concatenate": lambda b, layer, x: b.concatenate(x, layer.axis),
    "Average": _average,
}
