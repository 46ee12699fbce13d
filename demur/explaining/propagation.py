"""Sends rows forwards through each member, and relevance back to the user's columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from demur.classifier import BayesianClassifier
from demur.explaining.rules import rules_for
from demur.explaining.settings import ExplainSettings
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import PROBABILITY, Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Dense, softmax
from demur_runtime.schema import UNKNOWN_CATEGORY, Schema, class_column
from demur_train.architecture import dense_chain
from demur_train.parameters import Nodes

_ROWS_IN_A_BLOCK = 256  # one member's activations stay in the cache
_VALUES_IN_A_BLOCK = 1 << 21


class Pass(NamedTuple):
    """One block of rows, through all members."""

    explained: Integers  # rows: the index of the class
    probability: Floats  # members × rows, of that class
    output: Floats  # members × rows: what is sent back
    relevance: Iterator[Floats]  # columns × rows, for one member after another


class Propagation:
    """The members that some settings draw, in float64, with a rule for each of their layers.

    With the graph of a `model`, the class to explain is by default that model's label.
    """

    def __init__(
        self, teacher: BayesianClassifier, settings: ExplainSettings, model: Graph | None = None
    ) -> None:
        self._model = model
        self.settings, self.schema, self.encoding = settings, teacher.schema_, teacher.encoding_
        self.teacher = source = teacher.teacher_
        self.members = [
            _in_float64(layers_of(source.member(index, settings.seed)))
            for index in range(source.size or settings.members)
        ]
        self._rules = rules_for(settings, len(source.central_network))
        self._label = None if settings.label is None else _class_index(self.schema, settings.label)
        self._to_columns = column_sums(self.encoding)

    def blocks(self, rows: int) -> list[slice]:
        units = len(self.members) * sum(len(layer.bias) for layer in self.members[0])
        step = min(max(_VALUES_IN_A_BLOCK // units, 1), _ROWS_IN_A_BLOCK)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def through(self, features: Floats) -> Pass:
        inputs = self.encoding.inputs(features).T.astype(np.float64, order="C")
        values = [_forwards(member, inputs) for member in self.members]
        logits = np.stack([each[-1] for each in values])  # members × classes × rows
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

    def _backwards(
        self, member: tuple[Dense, ...], values: list[Floats], relevance: Floats
    ) -> Floats:
        for place in reversed(range(len(member))):
            rule = self._rules[place]
            relevance = rule(member[place], values[place], values[place + 1], relevance)
        return np.asarray(self._to_columns @ relevance)


def layers_of(member: Nodes) -> tuple[Dense, ...]:
    if (layers := dense_chain(member)) is None:
        raise DemurError(
            "relevance is propagated through chains of dense layers, and this teacher has other "
            "operations; explain a dense teacher"
        )
    return layers


def column_sums(encoding: Encoding) -> csr_array:
    """Columns × inputs: adds up a column's number, its missing-value flag and its one-hot parts."""
    places = (encoding.input_columns, np.arange(encoding.width))
    return csr_array((np.ones(encoding.width), places), (encoding.columns, encoding.width))


def _in_float64(network: tuple[Dense, ...]) -> tuple[Dense, ...]:
    return tuple(
        replace(layer, weights=layer.weights.astype(float), bias=layer.bias.astype(float))
        for layer in network
    )


def _forwards(member: tuple[Dense, ...], inputs: Floats) -> list[Floats]:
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
