"""From a graph with roundings to one that logic computes exactly."""

import math
from dataclasses import replace

import numpy as np

from demur_export.quantization.equalizing import with_nodes
from demur_export.quantization.expanding import readers_of
from demur_export.quantization.pruning import with_units
from demur_fpga.number_format import fractions_of
from demur_fpga.search.lowering import dense_readers
from demur_fpga.search.tables import with_tables
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op

_MEAN_BITS = 8  # of the factor that stands for a division by the number of positions


def with_rounded_weights(graph: Graph, bits: int) -> Graph:
    """Plain rounding, to so many bits below the largest weight on each input."""
    layers = []
    for node in graph.nodes:
        if isinstance(node, op.Layer):
            largest = np.abs(node.weights).max(axis=-1, keepdims=True)
            largest = np.maximum(largest, largest.max() * 2.0**-8)
            weights = op.round_to_fraction(node.weights, bits - np.frexp(largest)[1])
            layers.append(replace(node, weights=weights))
    return with_nodes(graph, *layers)


def finished(graph: Graph) -> Graph:
    """With fixed-point biases, sums for means, and tables for a softmax and for members."""
    rounds = {node.name: node for node in graph.nodes if isinstance(node, op.Round)}
    after = {node.sources[0]: node for node in rounds.values()}
    nodes: list[op.Operation] = []
    for node in graph.nodes:
        if isinstance(node, op.Layer):
            # Cutting a bias to the precision of the products changes no rounded sum.
            read = np.concatenate(
                [
                    np.resize(rounds[s].fraction if s in rounds else 4, graph.shapes[s][-1])
                    for s in node.sources
                ]
            )
            products = (fractions_of(node.weights) + read[:, None]).reshape(-1, node.bias.shape[-1])
            own = np.asarray(after[node.name].fraction) + 1
            fraction = np.clip(products.max(axis=0), own, own + 4)
            node = replace(node, bias=np.ldexp(np.floor(np.ldexp(node.bias, fraction)), -fraction))
        elif isinstance(node, op.GlobalAveragePool):
            count = math.prod(graph.shapes[node.sources[0]][:-1])
            factor = op.round_to_fraction(np.array(1 / count), _MEAN_BITS + count.bit_length())
            node = op.GlobalSum(node.name, node.sources, float(factor))
        nodes.append(node)
    return with_tables(replace(graph, nodes=tuple(nodes)))


def without_unused_units(graph: Graph) -> Graph:
    """Remove the dense units that nothing reads or that are constant, which changes no bit."""
    hidden = [
        node.name
        for node in graph.nodes
        if isinstance(node, op.Round) and np.ndim(node.fraction) and _is_hidden(graph, node)
    ]
    for name in (*hidden, *reversed(hidden)):
        nodes, readers = {node.name: node for node in graph.nodes}, dense_readers(graph, name)
        rounding = nodes[name]
        layer = nodes[rounding.sources[0]]
        assert isinstance(layer, op.Dense)
        read = np.any([reader.weights[rows].any(axis=1) for reader, rows in readers], axis=0)
        busy = read & layer.weights.any(axis=0)
        kept = np.flatnonzero(busy) if busy.any() else np.arange(1)  # a layer cannot be empty
        constants = np.where(busy, 0, rounding.apply(layer.bias))
        graph = with_units(graph, name, (kept, np.diag(1.0 * busy)[kept], constants))
    return graph


def _is_hidden(graph: Graph, rounding: op.Round) -> bool:
    neighbours = [node for node in graph.nodes if node.name in rounding.sources]
    readers = readers_of(graph, rounding.name)
    return bool(neighbours and readers) and all(
        isinstance(node, op.Dense) for node in (*neighbours, *readers)
    )
