"""Brings members to one shape, and stacks them into operations with a members' axis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Affine, Conv, Dense, Layer, Operation, Reshape
from demur_train.networks.architecture import Shape, dense_chain, shapes_of
from demur_train.networks.parameters import Nodes


def stacked(members: Sequence[Nodes], input_shape: Shape) -> Nodes:
    """Members of one shape as one graph. Layers before the first that differs stay single."""
    if len(set(map(_outline, members))) > 1:
        raise DemurError(
            "the networks of this ensemble differ in their layers, so they cannot be exported as "
            "members; export the distilled model, or give networks of one architecture"
        )
    shapes = shapes_of(members[0], input_shape)
    last_layer = [node for node in members[0] if isinstance(node, Layer)][-1]
    nodes: list[Operation] = []
    varying: set[str] = set()
    for alike in zip(*members, strict=True):
        node = alike[0]
        follows = not varying.isdisjoint(node.sources)
        if isinstance(node, Layer):
            weights, bias = _stack(alike, "weights"), _stack(alike, "bias")
            # The logits have members even where the draws happen to be the same.
            if follows := follows or _differ(weights, bias) or node is last_layer:
                node = replace(node, weights=weights, bias=bias, members=len(members))
        elif isinstance(node, Affine) and _differ(*(both := _affine_arrays(alike))):
            *before, node = _as_convolution(node, *both, shapes[node.name])
            nodes, follows = nodes + before, True
        nodes.append(node)
        varying |= {node.name} if follows else set()
    return tuple(nodes)


def common_widths(networks: Sequence[Nodes]) -> list[int] | None:
    """The layer widths into which chains of dense layers of unequal shapes all fit."""
    chains = [chain for chain in map(dense_chain, networks) if chain]
    if len(chains) < len(networks) or len(set(map(_outline, networks))) == 1:
        return None
    shapes = [[len(layer.bias) for layer in chain] for chain in chains]
    depth = max(map(len, shapes))
    grown = [
        # A chain with no hidden layer passes each logit on as a positive and a negative part.
        [*shape[:-1], *(shape[-2:-1] or [2 * shape[-1]]) * (depth - len(shape)), shape[-1]]
        for shape in shapes
    ]
    return [len(chains[0][0].weights), *map(max, zip(*grown, strict=True))]


def padded(network: Nodes, widths: list[int]) -> Nodes:
    """The same function in layers of these widths, with ReLU on all but the last."""
    *hidden, (weights, bias) = ((layer.weights, layer.bias) for layer in dense_chain(network) or ())
    if not hidden and len(widths) > 2:
        signs = np.hstack([np.eye(len(bias)), -np.eye(len(bias))])
        hidden, weights, bias = [(weights @ signs, bias @ signs)], signs.T, 0 * bias
    while len(hidden) < len(widths) - 2:  # what has passed one ReLU passes any more unchanged
        hidden.append((np.eye(len(weights)), np.zeros(len(weights))))
    names = [INPUTS, *(f"hidden{number + 1}" for number in range(len(hidden))), LOGITS]
    layers = []
    for place, (matrix, offsets) in enumerate([*hidden, (weights, bias)]):
        block = np.zeros((widths[place] + 1, widths[place + 1]), np.float32)
        block[: len(matrix), : len(offsets)], block[-1, : len(offsets)] = matrix, offsets
        name = names[place + 1]
        layers.append(Dense(name, (names[place],), block[:-1], block[-1], name != LOGITS))
    return tuple(layers)


def _as_convolution(node: Affine, gains: Floats, offsets: Floats, shape: Shape) -> Nodes:
    """Only layers have members, so a dropout mask that did not fold becomes a depthwise one."""
    members, channels = gains.shape
    image = Reshape(f"{node.name}_in", node.sources, (1, int(np.prod(shape[:-1])), channels))
    weights, name = gains.reshape(members, 1, 1, 1, channels), f"{node.name}_mask"
    mask = Conv(name, (image.name,), weights, offsets, False, members=members, groups=channels)
    return image, mask, Reshape(node.name, (name,), shape)


def _affine_arrays(alike: Sequence[Operation]) -> tuple[Floats, Floats]:
    return _stack(alike, "gain"), _stack(alike, "offset")


def _stack(alike: Sequence[Operation], field: str) -> Floats:
    return np.stack([getattr(node, field) for node in alike])


def _differ(*stacks: Floats) -> bool:
    return any((stack != stack[0]).any() for stack in stacks)


def _outline(nodes: Nodes) -> tuple[object, ...]:
    """All of a network but the numbers in its arrays."""
    fields = (value for node in nodes for value in (type(node), *vars(node).values()))
    return tuple(each.shape if isinstance(each, np.ndarray) else each for each in fields)
