"""Float-to-float passes, which leave only the operations that logic is built for."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from demur_export.quantization.equalizing import with_nodes
from demur_export.quantization.expanding import (
    place_of,
    readers_of,
    with_convolutions,
    with_fused_relus,
)
from demur_fpga.number_format import unsupported
from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS, NOISE, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

_NETWORK = (op.Dense, op.Conv, op.Add, op.Concatenate, op.Reshape, op.MaxPool)
_POOLS = (op.GlobalAveragePool, op.GlobalMaxPool)
_DECISION = (op.Margins, op.Anchor, op.Largest, op.Softmax, op.HalfSigmoid, op.HalfClamp)
_REWRITTEN = (op.Affine, op.Activation, op.AveragePool, op.Pad)
_KNOWN = (*_NETWORK, *_POOLS, *_DECISION, *_REWRITTEN, op.Mean, op.Spread, op.Trees)

_WIDEST_COUNT = 64  # whole numbers in a wider range take more bits than they are worth


def outputs_of(graph: Graph) -> tuple[str, ...]:
    """The values that a design should follow."""
    return (*graph.answer_values, *graph.scoring_values)


def require_operations(nodes: Iterable[op.Operation]) -> None:
    for node in nodes:
        if isinstance(node, op.Exponential) and node.name in (UNCERTAINTY, NOISE):
            continue  # left to whoever reads the ports
        if type(node) not in _KNOWN or node.quantization:
            raise unsupported(node)
        if isinstance(node, op.AveragePool) and node.padding != op.NO_PADDING:
            raise unsupported(node, "with padding")


def lowered(graph: Graph) -> Graph:
    """The same model, with plain layers in place of activations, padding and average pooling."""
    graph = replace(graph, nodes=graph.nodes_for(*outputs_of(graph)))
    require_operations(graph.nodes)
    graph = with_convolutions(with_fused_relus(graph), bits=16)
    nodes = [each for node in graph.nodes for each in _plain(graph, node)]
    return _with_one_logit(replace(graph, nodes=tuple(nodes)))


def _plain(graph: Graph, node: op.Operation) -> list[op.Operation]:
    shapes = [graph.shapes[source] for source in node.sources]
    channels = shapes[0][-1]
    same, zeros = np.eye(channels), np.zeros(channels)
    match node:
        case op.Conv():
            return [replace(node, weights=_full_kernel(node), groups=1, dilation=(1, 1))]
        case op.AveragePool():
            weights = np.broadcast_to(same / np.prod(node.size), (*node.size, *same.shape))
            return [op.Conv(node.name, node.sources, weights, zeros, False, stride=node.stride)]
        case op.Pad() if len(node.padding) == 3 and node.padding[2] == (0, 0):
            padding = node.padding[0], node.padding[1]
            return [
                op.Conv(node.name, node.sources, same[None, None], zeros, False, padding=padding)
            ]
        case op.Pad():
            raise unsupported(node, "of channels or of a flat value")
        case op.Add() if shapes[0] != shapes[1]:
            raise unsupported(node, "of two shapes")
        case op.Activation(function="relu" | "relu6"):
            # relu6(x) = relu(x) - relu(x - 6)
            starts, signs = ([0], [1]) if node.function == "relu" else ([0, -6], [1, -1])
            image = op.Reshape(f"{node.name}_in", node.sources, (1, *_as_a_list(shapes[0])))
            copies, bias = np.tile(same, len(starts)), np.repeat(np.array(starts, float), channels)
            hinges = op.Conv(f"{node.name}_hinges", (image.name,), copies[None, None], bias, True)
            sums = np.kron(np.c_[signs], same)[None, None]
            total = op.Conv(f"{node.name}_total", (hinges.name,), sums, zeros, relu=True)
            return [image, hinges, total, op.Reshape(node.name, (total.name,), shapes[0])]
    return [node]


def _as_a_list(shape: tuple[int, ...]) -> tuple[int, int]:
    return int(np.prod(shape[:-1])), shape[-1]


def _full_kernel(conv: op.Conv) -> Floats:
    """With zeros between groups and dilated taps, which cost no adders."""
    *members, _, _, inputs, outputs = conv.weights.shape
    reach = [(size - 1) * step + 1 for size, step in zip(conv.size, conv.dilation, strict=True)]
    in_group = np.kron(np.eye(conv.groups), np.ones((inputs, outputs // conv.groups)))
    kernel = np.zeros((*members, *reach, inputs * conv.groups, outputs))
    rows, columns = conv.dilation
    kernel[..., ::rows, ::columns, :, :] = np.tile(conv.weights, (conv.groups, 1)) * in_group
    return kernel


def _with_one_logit(graph: Graph) -> Graph:
    """Of two classes, only the difference of the logits counts, so the first can be 0."""
    (layer,) = (node for node in graph.nodes if node.name == LOGITS)
    readers = readers_of(graph, LOGITS)
    if graph.classes != 2 or not all(isinstance(n, op.Margins | op.Softmax) for n in readers):
        return graph
    if not isinstance(layer, op.Dense) or layer.relu:
        return graph
    weights, bias = (each - each[..., :1] for each in (layer.weights, layer.bias))
    return with_nodes(graph, replace(layer, weights=weights, bias=bias))


def with_shortcuts(graph: Graph) -> Graph:
    """A head's last layer also reads all that its first does, so it outlives its hidden layers."""
    anchors = [node for node in graph.nodes if isinstance(node, op.Anchor)]
    classifier = graph.nodes_for(LOGITS)
    layers = [
        node
        for anchor in anchors
        for node in graph.nodes_for(anchor.sources[0])
        if isinstance(node, op.Dense) and node not in classifier
    ]
    if len(layers) < 2:
        return graph
    first, last = layers[0], layers[-1]
    # Weights that are exactly zero would not be trained.
    weights = np.vstack([last.weights, np.full((len(first.weights), len(last.bias)), 1e-9)])
    return with_nodes(graph, replace(last, sources=last.sources + first.sources, weights=weights))


def holds_counts(graph: Graph, features: Floats) -> bool:
    """Whether all numeric columns of a table hold whole numbers in a short range."""
    encoding = graph.encoding
    numbers = features.take(encoding.numeric, axis=1)
    return bool(
        numbers.size
        and (numbers == np.round(numbers)).all()
        and not encoding.optional[encoding.numeric].any()
        and (encoding.high - encoding.low)[encoding.numeric].max() < _WIDEST_COUNT
        and all(isinstance(node, op.Dense) for node in readers_of(graph, INPUTS))
    )


def with_exact_counts(graph: Graph) -> Graph:
    """Scale the numeric columns by one power of two, so that few bits hold whole numbers."""
    old, numeric = graph.encoding, graph.encoding.numeric
    gain, center = old.gain.copy(), np.round(old.center)
    gain[numeric] = 2.0 ** min(round(float(np.log2(np.median(gain[numeric])))), 0)
    changed = []
    for reader, rows in dense_readers(graph, INPUTS):
        weights, rows = reader.weights.copy(), slice(rows.start, rows.start + len(numeric))
        bias = reader.bias + ((center - old.center) * old.gain)[numeric] @ weights[..., rows, :]
        weights[..., rows, :] *= (old.gain / gain)[numeric, None]
        changed.append(replace(reader, weights=weights, bias=bias))
    return replace(with_nodes(graph, *changed), encoding=replace(old, gain=gain, center=center))


def dense_readers(graph: Graph, name: str) -> list[tuple[op.Dense, slice]]:
    """Each dense layer that reads a value, with the rows of its weights that meet it."""
    readers = (node for node in readers_of(graph, name) if isinstance(node, op.Dense))
    return [(node, place_of(graph, node, name)) for node in readers]
