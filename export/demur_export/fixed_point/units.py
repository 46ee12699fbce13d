"""Changes to inputs and hidden units that leave a float graph's answers as they are."""

from dataclasses import replace

import numpy as np

from demur_export.fixed_point.gradients import forward
from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

_PEAK = 7.75  # leaves a little room below a power of two
_FAINTEST = 1 / 16  # of a layer's largest peak; a unit that the rows hardly wake may yet rise
_WIDEST_COUNT = 1024
_WIDTH_STEP = 4  # empty units fill a layer up to a multiple, so that reuse factors divide it


def holds_counts(graph: Graph, features: Floats) -> bool:
    """Whether all numeric columns hold whole numbers in a short range, as pixels do."""
    encoding = graph.encoding
    numbers = features.take(encoding.numeric, axis=1)
    return bool(
        numbers.size
        and (numbers == np.round(numbers)).all()
        and not encoding.optional[encoding.numeric].any()
        and (encoding.high - encoding.low)[encoding.numeric].max() < _WIDEST_COUNT
        and all(isinstance(node, op.Dense) for node in graph.nodes if INPUTS in node.sources)
    )


def with_exact_counts(graph: Graph) -> Graph:
    """Scale the numeric columns by one power of two, so that few bits hold whole numbers."""
    old, numeric = graph.encoding, graph.encoding.numeric
    gain, center = old.gain.copy(), np.round(old.center)
    gain[numeric] = 2.0 ** min(round(float(np.log2(np.median(gain[numeric])))), 0)
    changed = []
    for reader, rows in _readers(graph, INPUTS):
        weights, rows = reader.weights.copy(), slice(rows.start, rows.start + len(numeric))
        bias = reader.bias + ((center - old.center) * old.gain)[numeric] @ weights[..., rows, :]
        weights[..., rows, :] *= (old.gain / gain)[numeric, None]
        changed.append(replace(reader, weights=weights, bias=bias))
    return replace(with_nodes(graph, *changed), encoding=replace(old, gain=gain, center=center))


def with_equal_peaks(graph: Graph, inputs: Floats) -> Graph:
    """Scale each hidden unit to the same largest value, so that each fills its layer's format."""
    values = forward(graph.nodes, inputs)
    for name in _hidden(graph):
        peaks = values[name].max(axis=-2)
        gain = _PEAK / np.maximum(peaks, _FAINTEST * peaks.max() or _PEAK)
        layer = _layer(graph, name)
        changed = [
            replace(layer, weights=layer.weights * gain[..., None, :], bias=layer.bias * gain)
        ]
        for reader, rows in _readers(graph, name):
            weights = reader.weights.copy()
            weights[..., rows, :] /= gain[..., None]
            changed.append(replace(reader, weights=weights))
        graph = with_nodes(graph, *changed)
    return graph


def without_idle_units(graph: Graph) -> Graph:
    """Remove the hidden units that nothing reads, and fold constant ones into biases."""
    hidden = _hidden(graph)
    for name in (*hidden, *reversed(hidden)):
        layer, readers = _layer(graph, name), _readers(graph, name)
        read = np.any([reader.weights[rows].any(axis=1) for reader, rows in readers], axis=0)
        busy = read & layer.weights.any(axis=0)
        constants = np.where(busy, 0, np.maximum(layer.bias, 0))
        spare = -busy.sum() % _WIDTH_STEP if busy.any() else 1
        kept = busy | (np.cumsum(~busy) <= spare)
        weights, bias = (layer.weights * busy)[:, kept], (layer.bias * busy)[kept]
        changed = [replace(layer, weights=weights, bias=bias)]
        for reader, rows in readers:
            weights, bias = reader.weights.copy(), reader.bias + constants @ reader.weights[rows]
            weights[rows] *= busy[:, None]
            weights = np.delete(weights, rows.start + np.flatnonzero(~kept), axis=0)
            changed.append(replace(reader, weights=weights, bias=bias))
        graph = with_nodes(graph, *changed)
    return graph


def with_nodes(graph: Graph, *changed: op.Operation) -> Graph:
    """The graph with these operations in place of those of the same names."""
    by_name = {node.name: node for node in changed}
    return replace(graph, nodes=tuple(by_name.get(node.name, node) for node in graph.nodes))


def _hidden(graph: Graph) -> list[str]:
    """The ReLU layers of the classifier and student that only dense layers read."""
    dense = [node for node in graph.nodes if isinstance(node, op.Dense)]
    read = {source for node in dense for source in node.sources}
    read -= {source for node in graph.nodes if node not in dense for source in node.sources}
    model = graph.nodes_for(PROBABILITY, UNCERTAINTY)
    return [node.name for node in dense if node.relu and node.name in read and node in model]


def _layer(graph: Graph, name: str) -> op.Dense:
    return next(node for node in graph.nodes if isinstance(node, op.Dense) and node.name == name)


def _readers(graph: Graph, name: str) -> list[tuple[op.Dense, slice]]:
    """Each layer that reads a value, with the rows of its weights that meet it."""
    readers = []
    for node in graph.nodes:
        if isinstance(node, op.Dense) and name in node.sources:
            earlier = node.sources[: node.sources.index(name)]
            start = sum(graph.shapes[source][-1] for source in earlier)
            readers.append((node, slice(start, start + graph.shapes[name][-1])))
    return readers
