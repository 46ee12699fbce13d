"""Sends rows forwards through each member, and relevance back to the user's columns."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from demur.estimators.base import BayesianEstimator
from demur.explaining.graph_rules import relevance_of_inputs
from demur.explaining.rules import lrp_0, rules_for
from demur.explaining.settings import ExplainSettings
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import INPUTS, LOGITS, PROBABILITY, Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import Dense, Layer, softmax
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Schema, class_column
from demur_train.networks.architecture import dense_chain, shapes_of, without_quantization
from demur_train.networks.parameters import Nodes

_ROWS_IN_A_BLOCK = 256  # one member's activations stay in the cache
_VALUES_IN_A_BLOCK = 1 << 21


class Pass(NamedTuple):
    """One block of rows, through all members."""

    explained: Integers  # rows: the index of the class
    probability: Floats  # members × rows, of that class; in a regression, the value
    output: Floats  # members × rows: what is sent back
    relevance: Iterator[Floats]  # columns × rows, for one member after another


class Propagation:
    """The members that some settings draw, in float64, with a rule for each of their layers.

    With the graph of a `model`, the class to explain is by default that model's label.
    """

    def __init__(
        self, teacher: BayesianEstimator, settings: ExplainSettings, model: Graph | None = None
    ) -> None:
        if settings.label is not None or settings.start != "margin":
            teacher.schema_.require_classes("--start" if settings.label is None else "--label")
        self._model = model
        self.settings, self.schema, self.encoding = settings, teacher.schema_, teacher.encoding_
        self.teacher = source = teacher.teacher_
        drawn = [source.member(i, settings.seed) for i in range(source.size or settings.members)]
        chains = [None if each[0].quantization else dense_chain(each) for each in drawn]
        self.is_chain = all(chains) and not self.schema.spatial_shape
        self.members = [_in_float64(each) for each in drawn] if self.is_chain else drawn
        layers = [node.name for node in drawn[0] if isinstance(node, Layer)]
        self._rules = dict(zip(layers, rules_for(settings, len(layers)), strict=True))
        self._label = None if settings.label is None else _class_index(self.schema, settings.label)
        self._to_columns = column_sums(self.encoding)

    @cached_property
    def table(self) -> Schema:
        """The schema with a column for each number of a window or an image, such as `3_0_2`."""
        if not self.schema.spatial_shape:
            return self.schema
        names = ("_".join(map(str, place)) for place in np.ndindex(self.schema.shape))
        return Schema(tuple(map(Column, names)), self.schema.classes)

    def blocks(self, rows: int) -> list[slice]:
        shapes = shapes_of(self.members[0], self.encoding.input_shape)
        units = len(self.members) * sum(math.prod(shapes[n.name]) for n in self.members[0])
        step = min(max(_VALUES_IN_A_BLOCK // units, 1 if self.is_chain else 4), _ROWS_IN_A_BLOCK)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def through(self, features: Floats) -> Pass:
        inputs = self.encoding.inputs(features)
        if self.is_chain:
            inputs = inputs.T.astype(np.float64, order="C")
            values: list[Any] = [_forwards(member, inputs) for member in self.members]
            logits = np.stack([each[-1] for each in values])  # members × classes × rows
        else:
            values = _forwards_in_graphs(self.members, inputs)
            logits = np.stack([each[LOGITS].T for each in values], dtype=np.float64)
        if quantity := self.teacher.task.quantity:
            # What is sent back is the value's distance from the training mean, in its own units.
            sent = logits * [[quantity.scale], [0]]
            relevance = map(self._backwards, self.members, values, sent)
            return Pass(
                np.zeros(len(features), int), quantity.offset + sent[:, 0], sent[:, 0], relevance
            )
        probability = softmax(logits.swapaxes(1, 2)).swapaxes(1, 2)
        mean, rows = probability.mean(axis=0), np.arange(len(features))
        explained: Integers
        if self._label is not None:
            explained = np.full_like(rows, self._label)
        elif self._model is not None:
            explained = self._model.choose(self._model.values(features, PROBABILITY)[0])
        else:
            explained = mean.argmax(axis=0)
        chance = probability[:, explained, rows]

        sent = np.zeros_like(logits)
        if self.settings.start == "margin":
            mean[explained, rows] = -1
            rival = mean.argmax(axis=0)
            sent[:, explained, rows] = logits[:, explained, rows]
            sent[:, rival, rows] = -logits[:, rival, rows]
        else:
            sent[:, explained, rows] = 1 if self.settings.start == "one" else chance
        relevance = map(self._backwards, self.members, values, sent)
        return Pass(explained, chance, sent.sum(axis=1), relevance)

    def _backwards(self, member: Any, values: Any, relevance: Floats) -> Floats:
        if not self.is_chain:
            rules = {n.name: self._rules.get(n.name, lrp_0) for n in member if isinstance(n, Layer)}
            nodes = without_quantization(member)
            relevance = relevance_of_inputs(nodes, rules, values, relevance.T)
            relevance = relevance.reshape(len(relevance), -1).T
            return relevance if self.schema.spatial_shape else self._to_columns @ relevance
        for place, rule in reversed(list(enumerate(self._rules.values()))):
            relevance = rule(member[place], values[place], values[place + 1], relevance)
        return np.asarray(self._to_columns @ relevance)


def _forwards_in_graphs(members: list[Any], inputs: Floats) -> list[dict[str, Floats]]:
    """Each member's values, in float. What it has in common with the first is computed once."""
    first = forward(without_quantization(members[0]), {INPUTS: inputs})
    values = [first]
    for member in members[1:]:
        alike = takewhile(lambda pair: pair[0] is pair[1], zip(member, members[0], strict=False))
        names = {node.name for node, _ in alike}
        own = [node for node in without_quantization(member) if node.name not in names]
        values.append(forward(own, first))
    return values


def layers_of(member: Nodes) -> tuple[Dense, ...]:
    if (layers := dense_chain(member)) is None:
        raise DemurError(
            "the first layer's weights are shown only for a chain of dense layers; "
            "use plot_row and plot_ranking for this teacher"
        )
    return layers


def column_sums(encoding: Encoding) -> csr_array:
    """Columns × inputs: adds up a column's number, its missing-value flag and its one-hot parts."""
    places = (encoding.input_columns, np.arange(encoding.width))
    return csr_array((np.ones(encoding.width), places), (encoding.columns, encoding.width))


def _in_float64(network: Nodes) -> tuple[Dense, ...]:
    return tuple(
        replace(layer, weights=layer.weights.astype(float), bias=layer.bias.astype(float))
        for layer in layers_of(network)
    )


def _forwards(member: Any, inputs: Floats) -> list[Floats]:
    """The inputs and each layer's outputs, as units × rows, in which columns add up quickly."""
    values = [inputs]
    for layer in member:
        total = layer.weights.T @ values[-1]
        total += layer.bias[:, None]
        values.append(np.maximum(total, 0.0, out=total) if layer.relu else total)
    return values


def _class_index(schema: Schema, label: str) -> int:
    known = class_column(schema.classes)
    if (index := known.index(label)) == UNKNOWN_CATEGORY:
        raise DemurError(
            f'--label: there is no class "{label}"; {suggest(label, known.categories)}'
        )
    return index
