"""Which of a network's values the novelty head reads, and how wide its layers are.

On a table or a signal, the head is a distance. On an image, it is a small classifier of outliers.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur_runtime.graph import INPUTS, LOGITS, NOVELTY_SCORE, Graph
from demur_runtime.graph.forward import needed_for
from demur_runtime.graph.operations import Dense
from demur_train.networks.architecture import Shape, random_network, shapes_of
from demur_train.novelty.distance import LEADING_CLASS, leading_class
from demur_train.students.head import flat_activations
from demur_train.students.laplace_head import DIRECTIONS

TABLE, SIGNAL, IMAGE = 0, 1, 2  # the number of a row's spatial axes

_LANES = 8  # widths are multiples of this, which fills C's vectors
_WIDEST_SOURCE = 256  # a wider value would leave the head too few units
_WIDEST_INPUTS = 32  # of a table; of more, the first hidden layer is a cheaper view
_LEAST_WIDTH = 4  # under a budget

# A distance takes this share of the classifier's work. More classes need more directions.
_DISTANCE_SHARE, _FEWEST_UNITS, _FEWEST_FOR_MANY_CLASSES, _MOST_UNITS = 0.2, 8, 16, 48

# An image's head takes this share of the classifier's multiply-adds, within limits that keep it
# useful on a tiny network and small beside a large one. A wider head declined no more odd images.
_IMAGE_SHARE, _FEWEST_MACS, _MOST_MACS = 0.21, 560, 4200
_WIDEST_LAYER, _SECOND_WIDTH = 64, 8
_WIDEST_BESIDE_LAPLACE = 32  # so that both heads stay within 16 kB of flash


def kind_of(graph: Graph) -> int:
    return len(graph.encoding.spatial_shape)


def with_sources(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """The graph with the operations that the head needs, and the flat values that it reads."""
    classifier, kind = graph.nodes_for(LOGITS), kind_of(graph)
    pools, names = flat_activations(classifier, graph.encoding.input_shape)
    narrow = [name for name in names if graph.shapes.get(name, (0,))[0] <= _WIDEST_SOURCE]
    names = narrow or names[-1:]
    if kind == TABLE:
        names = _table_sources(names, graph.encoding.width)
    elif kind == SIGNAL and len(names) > 3:
        names = [*names[:2], names[-2]]  # the levels, the first filters, and the last ones
    elif DIRECTIONS in graph.shapes and len(names) > 3:
        shapes = shapes_of((*classifier, *pools), graph.encoding.input_shape)
        names = _sources_beside_laplace(names, shapes)
    added = [node for node in needed_for(pools, *names) if node.name not in graph.shapes]
    if kind != IMAGE and graph.classes > (1 if kind == SIGNAL else 2):
        added, names = [*added, *leading_class(graph)], [*names, LEADING_CLASS]
    return replace(graph, nodes=(*graph.nodes, *added)), tuple(names)


def _table_sources(names: list[str], input_width: int) -> list[str]:
    """The inputs if they are few, and the first and the last hidden layer."""
    if not (hidden := [name for name in names if name != INPUTS]):
        return names
    return [INPUTS] * (input_width <= _WIDEST_INPUTS) + list(dict.fromkeys([hidden[0], hidden[-1]]))


def _sources_beside_laplace(names: list[str], shapes: Mapping[str, Shape]) -> list[str]:
    """A Laplace head reads the last layer already. If that is wide, twice would cost too much."""
    *earlier, last = (shapes[name][0] for name in names)
    return names[:-1] if last > sum(earlier) else names


def untrained_head(
    graph: Graph, sources: tuple[str, ...], most_macs: float, random: np.random.Generator
) -> tuple[Dense, ...]:
    """The head's layers with random weights, of which the first takes at most `most_macs`."""
    inputs = sum(graph.shapes[name][0] for name in sources)
    hidden = (_image_widths if kind_of(graph) == IMAGE else _distance_widths)(graph, inputs)
    if inputs * hidden[0] > most_macs:
        hidden = [max(int(most_macs / inputs) // 2 * 2, _LEAST_WIDTH)]
    widths = [inputs, *hidden, 1]
    return random_network(widths, random, sources=sources, prefix="novelty_", output=NOVELTY_SCORE)


def _distance_widths(graph: Graph, inputs: int) -> list[int]:
    first = (n for n in graph.nodes_for(LOGITS) if isinstance(n, Dense) and INPUTS in n.sources)
    idle = len(graph.encoding.slot_columns) - len(graph.encoding.categorical)  # one-hot zeros
    work = graph.macs_for(LOGITS) - idle * sum(len(node.bias) for node in first)
    fewest = _FEWEST_FOR_MANY_CLASSES if graph.classes > 2 else _FEWEST_UNITS
    return [int(np.clip(_DISTANCE_SHARE * work / inputs // _LANES * _LANES, fewest, _MOST_UNITS))]


def _image_widths(graph: Graph, inputs: int) -> list[int]:
    macs = np.clip(_IMAGE_SHARE * graph.macs_for(LOGITS), _FEWEST_MACS, _MOST_MACS)
    widest = _WIDEST_BESIDE_LAPLACE if DIRECTIONS in graph.shapes else _WIDEST_LAYER
    width = int(np.clip(round(macs / (inputs + _SECOND_WIDTH) / _LANES) * _LANES, _LANES, widest))
    # Beside a small network, a further layer's code would cost more flash than it is worth.
    return [width, _SECOND_WIDTH] if macs == _MOST_MACS else [width]
