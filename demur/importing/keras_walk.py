"""Goes through the calls of a Keras 3 or tf-keras model, nested models included."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats

MODELS = ("Sequential", "Functional")

_LIBRARIES = ("keras", "tf_keras", "tensorflow_probability")

# From a layer, its arguments and whether it is called with `training=True`, to its result.
Visit = Callable[[Any, Sequence[Any], dict[str, Any], bool], Any]


def walk(model: Any, inputs: Any, visit: Visit, training: bool = False) -> Any:
    """The model's first output, where `visit` stands in for each layer."""

    def call(layer: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        told = training or keywords.get("training") is True
        if kind_of(layer) in MODELS:
            return walk(layer, arguments[0], visit, told)
        others = {key: each for key, each in keywords.items() if key not in ("training", "mask")}
        return visit(layer, arguments, others, told)

    if kind_of(model) == "Sequential":
        for layer in model.layers:
            inputs = inputs if kind_of(layer) == "InputLayer" else call(layer, [inputs], {})
        return inputs

    given = inputs if isinstance(inputs, list) else [inputs]
    known = dict(zip(map(id, model.inputs), given, strict=True))

    def resolved(given: Any) -> Any:
        is_list = isinstance(given, list | tuple)
        return [*map(resolved, given)] if is_list else known.get(id(given), given)

    for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if hasattr(node, "operation"):  # Keras 3
                layer, arguments, keywords = (
                    node.operation,
                    node.arguments.args,
                    node.arguments.kwargs,
                )
            else:
                layer, arguments, keywords = node.layer, node.call_args, node.call_kwargs
            if kind_of(layer) != "InputLayer":
                result = node.outputs[0] if isinstance(node.outputs, list) else node.outputs
                named = {key: resolved(each) for key, each in keywords.items()}
                known[id(result)] = call(layer, resolved(arguments), named)
    return known[id(model.outputs[0])]


def kind_of(layer: Any) -> str:
    """The name of a library's class. Of users' subclasses, only those of dropout have one."""
    for place, kind in enumerate(type(layer).__mro__):
        if kind.__module__.partition(".")[0] in _LIBRARIES:
            return kind.__name__ if place == 0 or "Dropout" in kind.__name__ else ""
    return ""


def as_array(tensor: Any) -> Floats:
    tensor = tensor.detach().cpu() if hasattr(tensor, "detach") else tensor  # Keras on PyTorch
    return np.asarray(tensor, np.float64)
