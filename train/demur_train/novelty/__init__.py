"""Novelty: how unlike the training rows a row is, from a small head on any network's activations.

The head is dense layers only, so every format runs it. It holds weights, and no row of the data.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, NOVELTY, NOVELTY_SCORE, PROBABILITY, Graph
from demur_runtime.graph.forward import forward, renamed
from demur_runtime.graph.operations import Dense, Operation
from demur_train.networks.architecture import values_of
from demur_train.networks.curves import bends, layer, upper_quantiles
from demur_train.networks.parameters import Nodes
from demur_train.novelty.distance import plain_distance, trained_distance
from demur_train.novelty.image_outliers import image_examples
from demur_train.novelty.layout import IMAGE, SIGNAL, TABLE, kind_of, untrained_head, with_sources
from demur_train.novelty.outliers import outliers
from demur_train.progress import Progress, silent

__all__ = ["NOVELTY_SCORE", "with_novelty", "with_novelty_of", "with_untrained_novelty"]

_STAGE = "Learning what is familiar"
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
    graph, sources = with_sources(graph)
    head = _trained_head(graph, sources, training, most_macs, random)
    graph = replace(graph, nodes=(*graph.nodes, *head))
    scores = graph.values(held_out, NOVELTY_SCORE)[0][:, 0]
    progress(_STAGE, 1, 1)
    return replace(graph, nodes=(*graph.nodes, *_ranking(scores)))


def with_untrained_novelty(graph: Graph, most_macs: float) -> Graph:
    """The operations that `with_novelty` would add, with random weights, to learn their cost."""
    graph, sources = with_sources(graph)
    head = untrained_head(graph, sources, most_macs, np.random.default_rng(0))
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
    kind = kind_of(graph)
    widths = {name: graph.shapes[name][0] for name in sources}
    if kind == SIGNAL:
        inputs = graph.encoding.inputs(_familiar_rows(graph, training, _SIGNAL_ROWS, random))
        real = np.hstack(values_of(graph.nodes, inputs, *sources))
        units = len(untrained_head(graph, sources, most_macs, random)[0].bias)
        return plain_distance(widths, units, real, random)
    examples = image_examples if kind == IMAGE else _table_examples
    real, outlying = examples(graph, sources, training, random)
    head = untrained_head(graph, sources, most_macs, random)
    if kind == TABLE:
        return trained_distance(widths, len(head[0].bias), real, outlying, random)

    from demur_train.novelty.training import trained_head  # imports TensorFlow

    return trained_head(head, real, outlying, random)


def _table_examples(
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

    # A thousand at a time, so that a wide table never fills the memory.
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
