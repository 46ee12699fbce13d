"""Chains of dense layers, and their parameters as the one flat vector that training moves."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Dense

Network = tuple[Dense, ...]  # each layer reads the one before it


def random_network(
    widths: Sequence[int],
    random: np.random.Generator,
    *,
    sources: tuple[str, ...] = (INPUTS,),
    prefix: str = "hidden",
    output: str = LOGITS,
) -> Network:
    """Glorot-initialised layers between `widths`, with ReLU on all but the last."""
    layers = []
    for number, (inputs, outputs) in enumerate(pairwise(widths), start=1):
        hidden = number < len(widths) - 1
        weights = random.normal(0, (2 / (inputs + outputs)) ** 0.5, (inputs, outputs))
        name = f"{prefix}{number}" if hidden else output
        bias = np.zeros(outputs, np.float32)
        layers.append(Dense(name, sources, weights.astype(np.float32), bias, hidden))
        sources = (name,)
    return tuple(layers)


def activations(network: Network, inputs: Floats) -> list[Floats]:
    """Each layer's output, in the precision of `inputs`."""
    values = [inputs]
    for layer in network:
        values.append(layer.apply(values[-1]))
    return values[1:]


def parameter_arrays(network: Network) -> list[Floats]:
    """Weights and biases, in the order of the flat vector."""
    return [array for layer in network for array in (layer.weights, layer.bias)]


def flatten(network: Network) -> Floats:
    return np.concatenate([array.ravel() for array in parameter_arrays(network)])


def with_parameters(network: Network, flat: Floats) -> Network:
    """The same layers with other parameters; a leading axis of `flat` counts members."""
    arrays = parameter_arrays(network)
    pieces = np.split(flat, np.cumsum([array.size for array in arrays[:-1]]), axis=-1)
    shaped = [
        np.ascontiguousarray(piece.reshape(*flat.shape[:-1], *array.shape))
        for piece, array in zip(pieces, arrays, strict=True)
    ]
    members = len(flat) if flat.ndim == 2 else 0
    return tuple(
        replace(layer, weights=weights, bias=bias, members=members)
        for layer, weights, bias in zip(network, shaped[::2], shaped[1::2], strict=True)
    )
