"""Reads a Keras 3 or tf-keras model in memory, TensorFlow Probability's layers included."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from demur.importing.reading import Reading
from demur.importing.variational_layers import (
    VARIATIONAL_LAYERS,
    VariationalWeights,
    activated,
    read_variational,
    repeated_outputs,
)
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError

# Each layer, with the options that change what it answers or which weights it has.
PLAIN_LAYERS = {
    "Activation": ("activation",),
    "ActivityRegularization": (),
    "BatchNormalization": ("axis", "epsilon", "center", "scale"),
    "Dense": ("units", "activation", "use_bias"),
    "Dropout": ("rate", "noise_shape"),
    "Flatten": ("data_format",),
    "Identity": (),
    "InputLayer": (),
    "Normalization": ("axis", "invert", "mean", "variance"),
    "ReLU": ("max_value", "negative_slope", "threshold"),
    "Rescaling": ("scale", "offset"),
    "Softmax": ("axis",),
}
MODELS = ("Sequential", "Functional")

_LIBRARIES = ("keras", "tf_keras", "tensorflow_probability")
_KERAS_EPSILON = 1e-7


def read_keras(model: Any, name: str | None = None) -> Reading:
    if _kind(model) not in MODELS:
        raise DemurError(
            f"{type(model).__name__} is not a Sequential or functional Keras model; "
            "pass one of those, or wrap any other model with demur.from_sampler"
        )
    name = name or f'model "{model.name}"'
    try:
        shape, outputs = model.input_shape, model.outputs
    except (AttributeError, ValueError):
        raise DemurError(
            f"{name} has no input shape yet; start it with an Input layer, or call it once"
        ) from None
    if not isinstance(shape, tuple) or len(outputs) != 1 or None in shape[1:] or not shape[1:]:
        raise DemurError(
            f"{name} has the inputs {shape} and {len(outputs)} outputs; give a model with one "
            "input of a fixed shape and one output, or wrap it with demur.from_sampler"
        )
    return _KerasReading(name, model)


class _KerasReading(Reading):
    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model.input_shape[1:])
        self._model = model
        self._calls = list(_calls(model, training=False))
        self._means: dict[int, VariationalWeights] = {}  # by the identity of a variational layer
        self._dropping: list[Any] = []  # the Dropout layers that act in prediction
        # Names come first: branches would show as a mismatch of shapes before their join.
        for layer, _ in self._calls:
            if _kind(layer) not in (*PLAIN_LAYERS, *VARIATIONAL_LAYERS):
                raise self.refusal(_described(layer), "is not supported")
        for layer, training in self._calls:
            self._read(layer, training)

    def steady_outputs(self, rows: Floats) -> Floats:
        if self._means or self._dropping:
            return self._layer_by_layer(rows, dropping=())
        return _array(self._model(rows))

    def noisy_outputs(self, rows: Floats, draws: int, all_dropout: bool) -> Floats:
        if self._means:
            return repeated_outputs(self._model, rows, draws)
        # Keras 3 can pass one layer's training=True on to the layers after it, where a batch
        # normalisation would learn from these rows. Called singly, layers do as they are told.
        dropping = [layer for layer, _ in self._calls] if all_dropout else self._dropping
        return self._layer_by_layer(np.concatenate([rows] * draws), dropping)

    def _layer_by_layer(self, value: Any, dropping: Sequence[Any]) -> Floats:
        for layer, _ in self._calls:
            if mean := self._means.get(id(layer)):
                value = (_array(value) @ mean.weights + mean.bias).astype(np.float32)
                value = activated(layer, value)
            elif _kind(layer) == "Dropout":
                value = layer(value, training=True) if layer in dropping else value
            elif _kind(layer) != "InputLayer":
                value = layer(value)
        return _array(value)

    def _read(self, layer: Any, training: bool) -> None:
        kind, where = _kind(layer), _described(layer)
        if kind == "Dense":
            bias = _array(layer.bias) if layer.use_bias else np.zeros(layer.units)
            self.dense(where, _array(layer.kernel), bias)
        elif kind in VARIATIONAL_LAYERS:
            weights = read_variational(layer, self.shape[-1])
            if weights is None:
                raise self.refusal(where, "has a posterior that is not normal")
            self._means[id(layer)] = weights
            self.dense(where, *weights)
        elif kind == "Dropout":
            self._read_dropout(layer, where, training)
        elif kind in ("BatchNormalization", "Normalization"):
            self._read_normalization(layer, where, training)
        elif kind == "Rescaling":
            self.rescale(where, layer.scale, layer.offset)
        elif kind == "Flatten":
            if layer.data_format == "channels_first" and len(self.shape) > 1:
                raise self.refusal(where, "moves the channels")
            self.flatten()
        elif kind == "ReLU":
            if layer.max_value is not None or layer.negative_slope or layer.threshold:
                raise self.refusal(where, "has a slope, threshold or maximum")
            self.relu(where)
        elif kind == "Softmax":
            self.end(where, "softmax")
        if activation := getattr(layer, "activation", None):
            self._read_activation(activation, where)

    def _read_activation(self, activation: Any, where: str) -> None:
        name: Any = getattr(activation, "__name__", None) or _kind(activation).lower()
        name = name.removesuffix("_v2")  # TensorFlow's own functions
        if name == "relu":
            self.relu(where)
        elif name in ("softmax", "log_softmax", "sigmoid"):
            self.end(where, name)
        elif name != "linear":
            raise self.refusal(where, f"has the activation {name}")

    def _read_dropout(self, layer: Any, where: str, training: bool) -> None:
        if layer.noise_shape is not None:
            raise self.refusal(where, "has a noise_shape")
        # A subclass may drop whatever it is told, which is a common way to get MC dropout.
        ones = np.ones((2, *self.shape), np.float32)
        predicting = training or bool((_array(layer(ones)) != 1).any())
        if predicting:
            self._dropping.append(layer)
        self.dropout(where, float(layer.rate), predicting)

    def _read_normalization(self, layer: Any, where: str, training: bool) -> None:
        if _kind(layer) == "Normalization":
            mean, scale = _array(layer.mean), np.sqrt(_array(layer.variance))
            scale = np.maximum(scale, _KERAS_EPSILON)
            self.rescale(where, *((scale, mean) if layer.invert else (1 / scale, -mean / scale)))
            return
        if training and layer.trainable:
            raise self.refusal(where, "is called with training=True, so rows affect each other")
        if np.ravel(layer.axis).tolist() not in ([-1], [len(self.shape)]):
            raise self.refusal(where, "normalises another axis than the last")
        gain = 1 / np.sqrt(_array(layer.moving_variance) + layer.epsilon)
        gain = gain * _array(layer.gamma) if layer.scale else gain
        beta = _array(layer.beta) if layer.center else 0
        self.rescale(where, gain, beta - _array(layer.moving_mean) * gain)


def _calls(model: Any, training: bool) -> Iterator[tuple[Any, bool]]:
    """Each layer in the order of use, and whether it is called with `training=True`.

    Every supported layer has one input, so a model of those with one output is a chain.
    """
    calls: list[tuple[Any, dict[str, Any]]]
    if _kind(model) == "Sequential":
        calls = [(layer, {}) for layer in model.layers]
    else:
        calls = [
            (node.operation, node.arguments.kwargs)  # Keras 3
            if hasattr(node, "operation")
            else (node.layer, node.call_kwargs)
            for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True)
            for node in nodes
        ]
    for layer, keywords in calls:
        told = training or keywords.get("training") is True
        if _kind(layer) in MODELS:
            yield from _calls(layer, told)
        else:
            yield layer, told


def _described(layer: Any) -> str:
    return f'layer "{layer.name}" ({type(layer).__name__})'


def _kind(layer: Any) -> str:
    """The name of a library's class. Of users' subclasses, only those of Dropout have one."""
    for place, kind in enumerate(type(layer).__mro__):
        if kind.__module__.partition(".")[0] in _LIBRARIES:
            return kind.__name__ if place == 0 or kind.__name__ == "Dropout" else ""
    return ""


def _array(tensor: Any) -> Floats:
    tensor = tensor.detach().cpu() if hasattr(tensor, "detach") else tensor  # Keras on PyTorch
    return np.asarray(tensor, np.float64)
