"""Novelty: how unlike the training rows a row is, from a small head on any network's activations.

The head is dense layers only, so every format runs it. It holds weights, and no row of the data.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS, NOVELTY, NOVELTY_SCORE, PROBABILITY, Graph
from demur_runtime.graph.forward import forward, needed_for, renamed
from demur_runtime.graph.operations import Dense, Operation
from demur_train.networks.architecture import random_network, shapes_of, values_of
from demur_train.networks.curves import bends, layer, upper_quantiles
from demur_train.networks.parameters import Nodes
from demur_train.novelty.distance import (
    LEADING_CLASS,
    leading_class,
    plain_distance,
    trained_distance,
)
from demur_train.novelty.image_outliers import image_examples
from demur_train.novelty.outliers import outliers
from demur_train.progress import Progress, silent
from demur_train.students.head import flat_activations
from demur_train.students.laplace_head import DIRECTIONS

__all__ = ["NOVELTY_SCORE", "with_novelty", "with_novelty_of", "with_untrained_novelty"]

_STAGE = "Learning what is familiar"
# The head's multiply-adds: a share of the classifier's, which keeps the whole model within 1.25
# times the time, and limits that keep it useful on a tiny network and small beside a large one.
_BUDGET, _FEWEST_MACS, _MOST_MACS = 0.3, 800, 6000
_SHARE_FOR_IMAGES = 0.7  # of that; a wider head declined no more of them
_SECOND_WIDTH = 8
_WIDEST_BESIDE_LAPLACE = 32  # so that both heads stay within 16 kB of flash
# A distance's units take this share of the classifier's work. More classes need more directions.
_DISTANCE_BUDGET, _FEWEST_UNITS, _FEWEST_FOR_MANY_CLASSES, _MOST_UNITS = 0.2, 8, 16, 48
_WIDEST_INPUTS = 32  # that a distance reads; of more, the first hidden layer is a cheaper view
_LEAST_WIDTH = 4  # under a budget
_WIDEST_SOURCE = 256  # a wider value would leave the budget too few units
_ROWS, _FEWEST_ROWS = 16_000, 1000  # real ones, and as many outliers
_SIGNAL_ROWS = 4000  # enough for a covariance
_LEAST_CLASS_SHARE = 0.02  # of the real ones: a choice, twice the share that counts as unfamiliar
_MACS_TO_SPEND = 2e10  # on their activations: a few seconds
_VALUES_IN_A_BLOCK = 1 << 22
# The shares of more novel rows at which `novelty` is exact. They are dense where rules decide.
_TAILS = np.array([1, 0.9, 0.7, 0.4, 0.2, 0.1, 0.04, 0.01, 0])


def with_novelty(
    graph: Graph,
    training: Floats,
    held_out: Floats,
    seed: int,
    progress: Progress = silent,
    most_macs: float = np.inf,
) -> Graph:
    """The graph with `NOVELTY`, learnt on `training` features and ranked among `held_out` ones."""
    progress(_STAGE, 0, 1)
    random = np.random.default_rng(seed)
    graph, sources = _with_sources(graph)
    head = _trained_head(graph, sources, training, most_macs, random)
    graph = replace(graph, nodes=(*graph.nodes, *head))
    scores = graph.values(held_out, NOVELTY_SCORE)[0][:, 0]
    progress(_STAGE, 1, 1)
    return replace(graph, nodes=(*graph.nodes, *_ranking(scores)))


def with_untrained_novelty(graph: Graph, most_macs: float) -> Graph:
    """The operations that `with_novelty` would add, with random weights, to learn their cost."""
    graph, sources = _with_sources(graph)
    head = _untrained_head(graph, sources, most_macs, np.random.default_rng(0))
    return replace(graph, nodes=(*graph.nodes, *head, *_ranking(np.linspace(-1, 1, 100))))


def with_novelty_of(graph: Graph, model: Graph) -> Graph:
    """A graph of members with the model's novelty, if it has one, and the layers that it reads."""
    # A kept network has its layers before the first noisy one in both graphs.
    own, shared = {node.name: node for node in graph.nodes}, {INPUTS}
    for node in model.nodes_for(NOVELTY):
        if shared.issuperset(node.sources) and _is_same(node, own.get(node.name)):
            shared.add(node.name)
    nodes = [node for node in model.nodes_for(NOVELTY) if node.name not in shared]
    names = {n.name: f"novelty_{n.name}" for n in nodes if not n.name.startswith(NOVELTY)}
    return replace(graph, nodes=(*graph.nodes, *renamed(nodes, names)))


def _is_same(node: Operation, other: Operation | None) -> bool:
    pairs: Any = ((value, getattr(other, name, None)) for name, value in vars(node).items())
    return type(node) is type(other) and all(np.array_equal(*pair) for pair in pairs)


def _trained_head(
    graph: Graph,
    sources: tuple[str, ...],
    training: Floats,
    most_macs: float,
    random: np.random.Generator,
) -> tuple[Dense, ...]:
    axes = len(graph.encoding.spatial_shape)
    widths = {name: graph.shapes[name][0] for name in sources}
    if axes == 1:
        inputs = graph.encoding.inputs(_familiar_rows(graph, training, _SIGNAL_ROWS, random))
        real = np.hstack(values_of(graph.nodes, inputs, *sources))
        units = len(_untrained_head(graph, sources, most_macs, random)[0].bias)
        return plain_distance(widths, units, real, random)
    real, outlying = (image_examples if axes else _examples)(graph, sources, training, random)
    head = _untrained_head(graph, sources, most_macs, random)
    if _takes_distance(graph):
        return trained_distance(widths, len(head[0].bias), real, outlying, random)

    from demur_train.novelty.training import trained_head  # imports TensorFlow

    return trained_head(head, real, outlying, random)


def _with_sources(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """The graph with the pooling that the head needs, and the flat values that it reads."""
    pools, names = flat_activations(graph.nodes_for(LOGITS), graph.encoding.input_shape)
    narrow = [name for name in names if graph.shapes.get(name, (0,))[0] <= _WIDEST_SOURCE]
    names = narrow or names[-1:]
    is_signal = len(graph.encoding.spatial_shape) == 1
    if is_signal and len(names) > 3:  # the levels, the first filters, and what the last ones found
        names = [*names[:2], names[-2]]
    elif pools and DIRECTIONS in graph.shapes and len(names) > 3:
        # A Laplace head has spent its flash on the distance at the last layer. Where that layer is
        # wider than the earlier ones together, reading it again would take most of this head's.
        shapes = shapes_of((*graph.nodes_for(LOGITS), *pools), graph.encoding.input_shape)
        *earlier, last = (shapes[name][0] for name in names)
        names = names[:-1] if last > sum(earlier) else names
    added = [node for node in needed_for(pools, *names) if node.name not in graph.shapes]
    if not graph.encoding.spatial_shape:
        hidden = [name for name in names if name != INPUTS]
        if hidden:
            reads_inputs = graph.encoding.width <= _WIDEST_INPUTS
            names = [INPUTS] * reads_inputs + list(dict.fromkeys([hidden[0], hidden[-1]]))
    if _takes_distance(graph) and graph.classes > (1 if is_signal else 2):
        added, names = [*added, *leading_class(graph)], [*names, LEADING_CLASS]
    return replace(graph, nodes=(*graph.nodes, *added)), tuple(names)


def _takes_distance(graph: Graph) -> bool:
    """Whether the score is a distance, or else a small classifier of outliers."""
    return len(graph.encoding.spatial_shape) < 2


def _untrained_head(
    graph: Graph, sources: tuple[str, ...], most_macs: float, random: np.random.Generator
) -> tuple[Dense, ...]:
    inputs = sum(graph.shapes[name][0] for name in sources)
    macs = np.clip(_BUDGET * graph.macs_for(LOGITS), _FEWEST_MACS, _MOST_MACS)
    share = _SHARE_FOR_IMAGES if len(graph.encoding.spatial_shape) == 2 else 1
    width = int(
        np.clip(round(share * macs / (inputs + _SECOND_WIDTH) / 8) * 8, 8, 64)
    )  # fills C's vectors
    if DIRECTIONS in graph.shapes:
        width = min(width, _WIDEST_BESIDE_LAPLACE)
    # Beside a small network, a further layer's code would cost more flash than it is worth.
    widths = [inputs, width, _SECOND_WIDTH, 1] if macs == _MOST_MACS else [inputs, width, 1]
    if _takes_distance(graph):
        widths = [inputs, width := _distance_units(graph, inputs), 1]
    if inputs * width > most_macs:
        widths = [inputs, max(int(most_macs / inputs) // 2 * 2, _LEAST_WIDTH), 1]
    return random_network(widths, random, sources=sources, prefix="novelty_", output=NOVELTY_SCORE)


def _distance_units(graph: Graph, inputs: int) -> int:
    first = (n for n in graph.nodes_for(LOGITS) if isinstance(n, Dense) and INPUTS in n.sources)
    idle = len(graph.encoding.slot_columns) - len(graph.encoding.categorical)  # one-hot zeros
    work = graph.macs_for(LOGITS) - idle * sum(len(node.bias) for node in first)
    fewest = _FEWEST_FOR_MANY_CLASSES if graph.classes > 2 else _FEWEST_UNITS
    return int(np.clip(_DISTANCE_BUDGET * work / inputs // 8 * 8, fewest, _MOST_UNITS))


def _examples(
    graph: Graph, sources: tuple[str, ...], training: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """The sources side by side, for training rows and for equally many outliers."""
    count = int(np.clip(_MACS_TO_SPEND / (2 * graph.macs_for(*sources) + 1), _FEWEST_ROWS, _ROWS))
    inputs = graph.encoding.inputs(_familiar_rows(graph, training, count, random))
    nodes, step = graph.nodes_for(*sources), max(_VALUES_IN_A_BLOCK // graph.values_in_a_row, 1)

    def read(rows: Floats) -> Floats:
        blocks = (
            forward(nodes, {INPUTS: rows[at : at + step]}) for at in range(0, len(rows), step)
        )
        return np.concatenate([np.hstack([each[name] for name in sources]) for each in blocks])

    # A thousand at a time, so that images never fill the memory.
    drawn = (outliers(inputs, graph.encoding, 1000, random) for _ in range(count // 1000))
    outlying = np.concatenate([read(rows) for rows in drawn])
    real = read(inputs)
    return real[np.resize(np.arange(len(real)), len(outlying))], outlying


def _familiar_rows(
    graph: Graph, training: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Up to `count` training rows. Those of a rare class are repeated, or they would look novel."""
    rows = training[random.permutation(len(training))[: 3 * count]]
    if PROBABILITY not in graph.shapes:
        return rows[:count]
    answers = graph.values(rows, PROBABILITY)[0].argmax(axis=1)
    repeats = np.clip(_LEAST_CLASS_SHARE * len(rows) / np.bincount(answers)[answers], 1, 100)
    places = np.repeat(np.arange(len(rows)), repeats.round().astype(int))
    return rows.take(random.permutation(places)[:count], axis=0)


def _ranking(scores: Floats) -> Nodes:
    """Straight pieces from `NOVELTY_SCORE` to the share of `scores` that are below it.

    The ReLUs open downwards, so that any score beyond the highest gives exactly 1.
    """
    knots, tails = upper_quantiles(scores, _TAILS)
    below = layer(
        "novelty_below", [NOVELTY_SCORE], -np.ones((1, len(knots) - 1)), knots[:0:-1], True
    )
    return below, layer(NOVELTY, [below.name], -bends(-knots[::-1], tails[::-1]), 1, relu=True)
