"""The trainable arrays of a graph's operations, by name and as one flat vector."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Layer, Operation

Nodes = tuple[Operation, ...]
Key = tuple[str, str]  # an operation's name and one of its fields, such as ("logits", "bias")
Parameters = dict[Key, Floats]

Name = TypeVar("Name")
Node = TypeVar("Node", bound=Operation)


def parameters_of(nodes: Iterable[Operation]) -> Parameters:
    """Each layer's weights and then its bias, in the order of the layers."""
    return {
        (node.name, field): getattr(node, field)
        for node in nodes
        if isinstance(node, Layer)
        for field in ("weights", "bias")
    }


def with_parameters(nodes: Iterable[Node], parameters: Mapping[Key, Floats]) -> tuple[Node, ...]:
    """The same operations, with these arrays in place of their own."""
    changes: dict[str, dict[str, Any]] = {}
    for (name, field), array in parameters.items():
        changes.setdefault(name, {})[field] = array
    return tuple(
        replace(node, **changes[node.name]) if node.name in changes else node for node in nodes
    )


def flatten(arrays: Mapping[Name, Floats]) -> Floats:
    return np.concatenate([np.ravel(array) for array in arrays.values()], dtype=np.float32)


def unflatten(flat: Floats, like: Mapping[Name, Floats]) -> dict[Name, Floats]:
    """The inverse of `flatten`, as views of `flat` in the shapes of `like`."""
    arrays, end = {}, 0
    for name, array in like.items():
        arrays[name] = flat[end : (end := end + array.size)].reshape(array.shape)
    return arrays
