"""Float-to-float passes, which leave only operations that have an integer form."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import LOGITS, PROBABILITY, SCORES, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import renamed

# TFLite Micro has these for 8-bit codes, as functions of one code that a table can hold.
TABLES = ("sigmoid", "tanh")

_PIECES = {8: 12, 16: 24}  # they follow each activation to about 0.01 and 0.003
_CURVED = np.linspace(-8, 8, 1025)  # beyond this range every activation is straight


def readers_of(graph: Graph, name: str) -> list[op.Operation]:
    return [node for node in graph.nodes if name in node.sources]


def place_of(graph: Graph, reader: op.Operation, source: str) -> slice:
    """Where a source lies among an operation's inputs, and so among its rows of weights."""
    start = sum(graph.shapes[each][-1] for each in reader.sources[: reader.sources.index(source)])
    return slice(start, start + graph.shapes[source][-1])


def ending_in_logits_and_scores(graph: Graph) -> Graph:
    """The graph with logits and scores for its ports, and nothing that reads what comes after.

    Sampled members' logits are the logarithm of their mean, and their scores are their spread.
    """
    nodes = list(graph.nodes_for(*graph.answer_values, *graph.scoring_values))
    if SCORES not in graph.shapes:
        names = {LOGITS: "member_logits", PROBABILITY: "mean_probability", UNCERTAINTY: SCORES}
        nodes = renamed(nodes, names)
        nodes += [op.Logarithm(LOGITS, (names[PROBABILITY],)), op.HalfClamp(UNCERTAINTY, (SCORES,))]
    elif any(PROBABILITY in node.sources for node in nodes):
        nodes = renamed(nodes, {PROBABILITY: "inner_probability"})
    else:
        return replace(graph, nodes=tuple(nodes))
    return replace(graph, nodes=(*nodes, op.Softmax(PROBABILITY, (LOGITS,))))


def with_fused_relus(graph: Graph) -> Graph:
    """A layer or a sum that only a ReLU reads takes it in, and spends no codes below zero."""
    nodes = {node.name: node for node in graph.nodes}
    for node in graph.nodes:
        readers = readers_of(graph, node.name)
        if isinstance(node, op.Layer | op.Add) and not node.quantization and len(readers) == 1:
            (reader,) = readers
            if isinstance(reader, op.Activation) and reader.function == "relu6":
                nodes[node.name] = replace(node, relu=True)
            elif isinstance(reader, op.Activation) and reader.function == "relu":
                nodes[reader.name] = replace(nodes.pop(node.name), name=reader.name, relu=True)  # type: ignore[call-arg]
    return replace(graph, nodes=tuple(nodes.values()))


def with_convolutions(graph: Graph, bits: int) -> Graph:
    """Each `Affine`, and each curved activation that is no table, as 1×1 convolutions.

    Every TFLite runtime and accelerator computes those alike, which is not so for the activations.
    """
    nodes: list[op.Operation] = []
    for node in graph.nodes:
        if isinstance(node, op.Affine):
            nodes += _pointwise(graph, node, (node.gain[None], node.offset), groups=len(node.gain))
        elif (
            isinstance(node, op.Activation)
            and not node.quantization
            and node.function not in ("relu", "relu6", *(TABLES if bits == 8 else ()))
        ):
            nodes += _pointwise(graph, node, *_hinges(node, _PIECES[bits]), groups=1)
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _pointwise(
    graph: Graph, node: op.Operation, *layers: tuple[Floats, Floats], groups: int
) -> list[op.Operation]:
    """In place of the node, layers over `groups` channels at a time, with ReLUs between them."""
    shape = graph.shapes[node.name]
    positions = (int(np.prod(shape[:-1])), shape[-1] // groups)
    nodes: list[op.Operation] = [op.Reshape(f"{node.name}_in", node.sources, (*positions, groups))]
    for count, (weights, bias) in enumerate(layers, start=1):
        name, source, relu = f"{node.name}_layer{count}", nodes[-1].name, count < len(layers)
        nodes.append(op.Conv(name, (source,), weights[None, None], bias, relu, groups=groups))
    return [*nodes, op.Reshape(node.name, (nodes[-1].name,), shape)]


def _hinges(node: op.Activation, count: int) -> list[tuple[Floats, Floats]]:
    """Two layers that give the activation as a sum of ReLUs, each where the error was largest."""
    if node.function == "leaky_relu":
        return [
            (np.array([[1.0, -1]]), np.zeros(2)),
            (np.array([[1], [-node.slope]]), np.zeros(1)),
        ]
    curve, knots = node.apply(_CURVED), [_CURVED[0], _CURVED[-1]]
    for _ in range(count - 1):
        straight = np.interp(_CURVED, knots, node.apply(np.array(knots)))
        knots = sorted([*knots, _CURVED[np.abs(straight - curve).argmax()]])
    starts = np.array(knots[:-1])
    hinges = np.column_stack([np.maximum(_CURVED[:, None] - starts, 0), np.ones(len(curve))])
    slopes = np.linalg.lstsq(hinges, curve, rcond=None)[0]
    return [(np.ones((1, count)), -starts), (slopes[:-1, None], slopes[-1:])]
