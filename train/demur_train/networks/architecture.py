"""Untrained networks, and what any network's operations say of its shapes and its cost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.forward import downstream_of, forward, needed_for
from demur_runtime.graph.operations import Dense, Operation, Quantize, Reshape
from demur_train.networks.parameters import Nodes

Shape = tuple[int, ...]  # of one row, channels last

_VALUES_IN_A_BLOCK = 1 << 20


def random_network(
    widths: Sequence[int],
    random: np.random.Generator,
    *,
    sources: tuple[str, ...] = (INPUTS,),
    prefix: str = "hidden",
    output: str = LOGITS,
) -> tuple[Dense, ...]:
    """Glorot-initialised dense layers between `widths`, with ReLU on all but the last."""
    layers = []
    for number, (inputs, outputs) in enumerate(pairwise(widths), start=1):
        hidden = number < len(widths) - 1
        weights = random.normal(0, (2 / (inputs + outputs)) ** 0.5, (inputs, outputs))
        name = f"{prefix}{number}" if hidden else output
        bias = np.zeros(outputs, np.float32)
        layers.append(Dense(name, sources, weights.astype(np.float32), bias, hidden))
        sources = (name,)
    return tuple(layers)


def dense_network(input_shape: Shape, widths: Sequence[int], random: np.random.Generator) -> Nodes:
    """A random network from inputs of any shape, which it flattens, through `widths`."""
    size = math.prod(input_shape)
    if len(input_shape) == 1:
        return random_network([size, *widths], random)
    flat = Reshape("flat_inputs", (INPUTS,), (size,))
    return (flat, *random_network([size, *widths], random, sources=(flat.name,)))


def shapes_of(nodes: Nodes, input_shape: Shape) -> dict[str, Shape]:
    """Each value's shape. Operations that do not fit together are a `ValueError`."""
    values = forward(nodes, {INPUTS: np.zeros((0, *input_shape), np.float32)})
    return {name: value.shape[1:] for name, value in values.items()}


def macs_of(nodes: Nodes, input_shape: Shape) -> int:
    """The multiply-adds for one row."""
    shapes = shapes_of(nodes, input_shape)
    return sum(node.macs * math.prod(shapes[node.name][:-1]) for node in nodes)


def values_of(nodes: Nodes, rows: Floats, *names: str, start: str = INPUTS) -> list[Floats]:
    """The named values in float32, a few rows at a time, from those of the value `start`."""
    later = needed_for(nodes if start == INPUTS else downstream_of(nodes, start), *names)
    earlier = [node for node in nodes if node.name == start]
    size = sum(math.prod(x.shape[1:]) for x in forward(later, {start: rows[:0]}, earlier).values())
    step = max(_VALUES_IN_A_BLOCK // size, 1)
    blocks = (
        forward(later, {start: rows[at : at + step].astype(np.float32)}, earlier)
        for at in range(0, max(len(rows), 1), step)
    )
    kept = [[block[name] for name in names] for block in blocks]
    return [np.concatenate(parts, dtype=np.float32) for parts in zip(*kept, strict=True)]


def without_quantization(nodes: Iterable[Operation]) -> Nodes:
    """The float operations that quantised ones stand for."""
    plain: list[Operation] = []
    aliases: dict[str, str] = {}
    for node in nodes:
        sources = tuple(aliases.get(name, name) for name in node.sources)
        if isinstance(node, Quantize):
            aliases[node.name] = sources[0]
        else:
            cleared: dict[str, Any] = dict.fromkeys(
                vars(node).keys() & {"quantization", "weight_scales", "table"}
            )
            plain.append(replace(node, sources=sources, **cleared))
    return tuple(plain)


def dense_chain(nodes: Nodes) -> tuple[Dense, ...] | None:
    """The same operations, if they are dense layers of which each reads the one before it."""
    layers = tuple(node for node in nodes if isinstance(node, Dense))
    before = (INPUTS, *(node.name for node in nodes))
    chained = all(node.sources == (name,) for node, name in zip(nodes, before, strict=False))
    return layers if chained and len(layers) == len(nodes) else None
