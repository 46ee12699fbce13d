"""A tree student's account of its own estimate: the splits that a row passed, and what each did."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.explaining.propagation import column_sums
from demur.model import Model
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.operations import Trees
from demur_train.students.tree_rules import has_rules, split_in_words

_NODES_IN_A_BLOCK = 1 << 18


class Split(NamedTuple):
    test: str  # in the user's columns and units
    holds: bool
    estimate: float  # the mean of the training rows that came this far


@dataclass(frozen=True, eq=False)
class StudentExplanation:
    """For each row, `base + contributions.sum() == estimate`.

    A regression's estimate is the logarithm of its uncertainty in the target's units.
    """

    names: tuple[str, ...]  # the columns, then the classifier's probability of each class
    contributions: Floats  # rows × names: how far the splits on each moved the estimate
    base: Floats  # rows: the estimate before any split
    estimate: Floats  # rows; held between 0 and 0.5, this is the model's uncertainty
    explained: Integers  # rows: the index of the likeliest class, whose uncertainty this is
    features: Floats = field(repr=False)
    model: Model = field(repr=False)

    @property
    def label(self) -> NDArray[Any]:
        return self.model.schema.labels[self.explained]

    def path(self, row: int) -> list[Split]:
        """The splits of a `cart` student, from the root to the row's leaf."""
        graph = self.model.graph
        if not has_rules(graph):
            raise DemurError("only a cart student has one path; read the contributions instead")
        trees = _trees(graph)
        output = min(int(self.explained[row]), len(trees.bias) - 1)
        roots, values = _for_output(trees, output)
        steps = []
        for parents, children in _descend(trees, roots, _read(graph, self.features[[row]])):
            node, child = parents.item(), children.item()
            test, holds_on_the_left = split_in_words(
                self.model.schema, graph.encoding, trees.feature[node], trees.threshold[node]
            )
            holds = bool(child == trees.left[node]) == holds_on_the_left
            steps.append(Split(test, holds, float(values[child] + trees.bias[output])))
        return steps


def explain_student(model: Model, X: Any) -> StudentExplanation:
    """Credit each split that a row passes with the change in the mean answer that it brings."""
    if not isinstance(model, Model) or not model.graph.has_trees:
        raise DemurError(
            "only a model with a tree student explains its own estimate; distill with "
            "--student cart or --student xgboost, or explain the teacher"
        )
    graph, trees = model.graph, _trees(model.graph)
    features = np.atleast_2d(model.schema.encode(X)).copy()
    columns, width = graph.encoding.columns, graph.encoding.width
    explained = graph.values(features, graph.answer_values[0])[0].argmax(axis=1)
    outputs = np.minimum(explained, len(trees.bias) - 1)  # one output may serve all classes
    contributions, base = np.zeros((len(features), columns + graph.classes)), np.zeros(len(outputs))
    to_columns, step = (
        column_sums(graph.encoding),
        _NODES_IN_A_BLOCK // max(len(trees.roots), width) + 1,
    )
    for output in np.unique(outputs):
        roots, values = _for_output(trees, output)
        chosen = np.flatnonzero(outputs == output)
        base[chosen] = trees.bias[output] + values[roots].sum()
        for rows in np.split(chosen, range(step, len(chosen), step)):
            read = _read(graph, features[rows])
            moved, places = np.zeros(read.shape), np.arange(len(rows))[:, None]
            for parents, children in _descend(trees, roots, read):
                change = values[children] - values[parents]
                np.add.at(moved, (places, trees.feature[parents]), change)
            contributions[rows] = np.hstack([moved[:, :width] @ to_columns.T, moved[:, width:]])
    names = (*model.schema.names, *(f"probability of {label}" for label in model.schema.classes))
    estimate = base + contributions.sum(axis=1)
    return StudentExplanation(names, contributions, base, estimate, explained, features, model)


def _trees(graph: Graph) -> Trees:
    trees = next(node for node in graph.nodes if isinstance(node, Trees))
    return (
        replace(trees, bias=trees.bias + np.log(graph.quantity.scale)) if graph.quantity else trees
    )


def _read(graph: Graph, features: Floats) -> Floats:
    return np.concatenate(graph.values(features, *_trees(graph).sources), axis=1, dtype=np.float32)


def _for_output(trees: Trees, output: int) -> tuple[Integers, Floats]:
    """The roots of the trees that add to an output, and each node's value for it."""
    place = output % trees.values.shape[1]
    return trees.roots[trees.first_output == output - place], trees.values[:, place].astype(float)


def _descend(trees: Trees, roots: Integers, read: Floats) -> Iterator[tuple[Integers, Integers]]:
    """Each level's nodes and the children that rows go to, as rows × trees. A leaf is its own."""
    nodes = np.broadcast_to(roots, (len(read), len(roots)))
    while ((children := trees.children(nodes, read)) != nodes).any():
        yield nodes, children
        nodes = children
