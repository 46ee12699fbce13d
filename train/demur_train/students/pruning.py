"""Cuts a trained chain of layers down to given widths, as the start of a smaller classifier."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import Conv, Dense, GlobalAveragePool, Operation, Reshape
from demur_train.networks.parameters import Nodes

_RIDGE = 1e-3  # of the mean variance; it keeps a fit on few rows or idle units bounded


def is_prunable(network: Nodes) -> bool:
    """Whether it is a chain like those that demur trains, with a hidden layer."""
    before = (INPUTS, *(node.name for node in network))
    return bool(hidden_layers(network)) and all(
        node.sources == (name,)
        and isinstance(node, Conv | Dense | GlobalAveragePool | Reshape)
        and getattr(node, "groups", 1) == 1
        for node, name in zip(network, before, strict=False)
    )


def hidden_layers(network: Nodes) -> list[Conv | Dense]:
    return [node for node in network if isinstance(node, Conv | Dense) and node.name != LOGITS]


def pruned(network: Nodes, widths: Sequence[int], rank: int, inputs: Floats) -> Nodes:
    """Each hidden layer keeps its most used units, and dense ones past `widths` are left out.

    A dense layer whose inputs changed is fitted again by least squares on the rows `inputs`. With
    a `rank`, the first dense layer reads a linear bottleneck of that width.
    """
    exact, hidden = forward(network, {INPUTS: inputs}), hidden_layers(network)
    counts = {layer.name: count for layer, count in zip(hidden, widths, strict=False)}
    nodes: list[Operation] = []
    value = inputs
    kept: Integers = np.arange(inputs.shape[-1])

    def add(node: Operation) -> Floats:
        nodes.append(replace(node, sources=(nodes[-1].name if nodes else INPUTS,)))
        return node.apply(value)

    for node in network:
        source = exact[node.sources[0]]
        if isinstance(node, Reshape) and len(node.shape) == 1:
            node = replace(node, shape=(math.prod(value.shape[1:]),))
        elif isinstance(node, Conv):
            read, kept = kept, _most_used(network, exact[node.name], node, counts[node.name])
            node = replace(node, weights=node.weights[:, :, read][..., kept], bias=node.bias[kept])
        elif isinstance(node, Dense):
            if node.name in counts:
                kept = _most_used(network, exact[node.name], node, counts[node.name])
                node = replace(node, weights=node.weights[:, kept], bias=node.bias[kept])
            elif node.name != LOGITS:
                continue
            sums = source @ node.weights + node.bias
            if rank:
                value, rank = add(_bottleneck(node, source, rank)), 0
            if not np.array_equal(value, source):
                node = _refitted(node, value, sums)
        value = add(node)
    return tuple(nodes)


def _most_used(network: Nodes, value: Floats, layer: Conv | Dense, count: int) -> Integers:
    """By a unit's standard deviation times the norm of the weights that read it."""
    later = network[network.index(layer) + 1 :]
    reader, units = next(n for n in later if isinstance(n, Conv | Dense)), len(layer.bias)
    outgoing = reader.weights.reshape(-1, units, len(reader.bias))
    use = value.reshape(-1, units).var(axis=0) * np.square(outgoing).sum(axis=(0, 2))
    return np.sort(np.argsort(-use, kind="stable")[:count])


def _bottleneck(layer: Dense, source: Floats, rank: int) -> Dense:
    """The principal components of the layer's sums, each scaled to a variance of 1."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((source @ layer.weights).T)))
    scales = np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-12)
    weights = (layer.weights @ (axes / scales)[:, ::-1][:, :rank]).astype(np.float32)
    return Dense("bottleneck", layer.sources, weights, -source.mean(axis=0) @ weights, False)


def _refitted(layer: Dense, value: Floats, sums: Floats) -> Dense:
    centered = value - value.mean(axis=0)
    gram = centered.T @ centered
    ridge = (_RIDGE * gram.diagonal().mean() + 1e-9) * np.eye(len(gram))
    weights = np.linalg.solve(gram + ridge, centered.T @ sums).astype(np.float32)
    bias = (sums - value @ weights).mean(axis=0, dtype=np.float32)
    return replace(layer, weights=weights, bias=bias)
