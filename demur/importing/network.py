"""An imported network or ensemble, and how it is joined to a table."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from demur.classifier import BayesianClassifier
from demur.importing.imported_teacher import ImportedTeacher
from demur.importing.label_check import require_fit
from demur.importing.reading import Reading
from demur_runtime import cells
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, listed
from demur_runtime.graph import INPUTS, NEVER
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import Activation, Affine
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Label, Schema, class_column
from demur_train.folding import fold
from demur_train.parameters import flatten, parameters_of
from demur_train.scaling import encoding_for
from demur_train.tasks.classification import Classification
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.sequential import with_decoding, with_outputs_at
from demur_train.teachers.teacher import Teacher

_ROWS_TO_BALANCE_ON = 2000
_MEMBERS_TO_CHECK_WITH = 16
_TRUTH = {"false": 0.0, "true": 1.0}


class ImportedNetwork(ImportedTeacher):
    """What `from_keras`, `from_onnx` and `load_network` return."""

    def __init__(
        self,
        readings: Sequence[Reading],
        classes: Iterable[Label] | None,
        columns: Iterable[str] | None,
    ) -> None:
        super().__init__(classes, columns)
        if not readings:
            raise DemurError("the list of networks is empty; give one network or more")
        graphs = [reading.checked_graph(len(readings) == 1) for reading in readings]
        # The largest goes first, since a model's classifier starts from it.
        self._graphs = sorted(graphs, key=lambda graph: -sum(node.macs for node in graph.nodes))
        shapes = [(math.prod(each.input_shape), max(each.shape[0], 2)) for each in readings]
        for reading, shape in zip(readings, shapes, strict=True):
            if shape != shapes[0]:
                raise DemurError(
                    f"{readings[0].name} has {shapes[0][0]} inputs and {shapes[0][1]} classes, and "
                    f"{reading.name} {shape[0]} and {shape[1]}; an ensemble needs the same of each"
                )
        self.width, self.outputs = shapes[0]
        self._require_stochastic(readings[0].name)
        self._require_named_outputs(self.outputs)
        if self.columns is not None and len(self.columns) != self.width:
            raise DemurError(
                f"the network takes {self.width} inputs, and {len(self.columns)} columns are "
                "named; name each, in the order of its inputs"
            )
        self._teacher = self._teacher_of(self._graphs, self.width)

    def sample_proba(self, X: Any, n: int = 100, seed: int = 0) -> Floats:
        return self._teacher.sample_proba(self._inputs(X), n, seed)

    def moments(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        return self._teacher.moments(self._inputs(X), n, seed)

    def with_rows(self, X: Any, y: Any = None) -> BayesianClassifier:
        frame = self._frame(X)
        schema = self._schema(frame, y, self.outputs)
        labels = None
        if y is not None and np.size(y) == len(frame):
            places = class_column(schema.classes).encode(pd.Series(np.ravel(y)), frozenset())
            labels = np.nan_to_num(places, nan=UNKNOWN_CATEGORY).astype(int)
        return self.with_schema(schema, schema.encode(frame), labels=labels)

    def with_schema(
        self, schema: Schema, features: Floats, seed: int = 0, labels: Integers | None = None
    ) -> BayesianClassifier:
        """The same teacher for a table that is read already, given its training features.

        The columns are the network's inputs in order, and the classes its outputs unless those
        have names. `labels` serve only to check that.
        """
        self._require_columns(schema.names)
        if len(schema.classes) != self.outputs:
            raise DemurError(
                f"the network answers with {self.outputs} classes, and the table has "
                f"{len(schema.classes)}; give a table with rows of each class that it knows"
            )
        graphs, order_of_classes = self._graphs, self._places_of_outputs(schema)
        if order_of_classes != sorted(order_of_classes):
            graphs = [with_outputs_at(graph, order_of_classes) for graph in graphs]
        _require_complete(schema.names, features)
        encoding = encoding_for(schema, features)
        columns, gain, offset = _decoding(schema, encoding)
        if self.columns is not None:
            places = Schema(tuple(map(Column, self.columns)), ()).find(schema.names)
            order = np.array([schema.names.index(name) for name in places])
            columns, offset = np.argsort(order)[columns], offset[order]
        step = 1 + len(features) // _ROWS_TO_BALANCE_ON
        some = encoding.inputs(features[::step])
        graphs = [_balanced(with_decoding(graph, columns, gain, offset), some) for graph in graphs]
        teacher = self._teacher_of(graphs, encoding.width)
        if labels is not None:
            known = labels[::step] != UNKNOWN_CATEGORY
            probability, _ = teacher.moments(some, _MEMBERS_TO_CHECK_WITH, seed)
            require_fit(
                probability[known][:, order_of_classes],
                np.argsort(order_of_classes)[labels[::step][known]],
                [schema.classes[place] for place in order_of_classes],
            )
        return BayesianClassifier.from_teacher(schema, encoding, teacher, seed)

    def in_own_units(self, X: Any) -> BayesianClassifier:
        """The same teacher with no scaling and no guard. Only the columns' names come from `X`."""
        frame = self._frame(np.atleast_2d(X) if np.ndim(X) == 1 else X)
        self._inputs(frame)  # refuses rows that the network cannot take
        schema = Schema(tuple(map(Column, frame.columns)), self._classes_for((), self.outputs))
        ones, counts = np.ones(self.width, np.float32), np.zeros(self.width, int)
        encoding = Encoding(-NEVER * ones, NEVER * ones, 0 * ones, ones, ones < 0, counts)
        return BayesianClassifier.from_teacher(schema, encoding, self._teacher)

    def __repr__(self) -> str:
        sizes = f"{len(self._graphs)} networks, {self.width} inputs, {self.outputs} classes"
        return f"ImportedNetwork({sizes})"

    def _teacher_of(self, graphs: list[StochasticGraph], width: int) -> Teacher:
        folded = tuple(graph.folded() for graph in graphs)
        return Teacher(folded, (width,), Classification(self.outputs))

    def _places_of_outputs(self, schema: Schema) -> list[int]:
        """For each output, the index of its class in the table."""
        if self.classes is None or self.classes == schema.classes:
            return list(range(self.outputs))
        places = list(map(class_column(schema.classes).index, self.classes))
        if sorted(places) != list(range(self.outputs)):
            raise DemurError(
                f"the network's classes are {listed(self.classes)}, and the table's "
                f"{listed(schema.classes)}; name the table's, in the order of the outputs"
            )
        return places

    def _inputs(self, X: Any) -> Floats:
        frame = self._frame(np.atleast_2d(X) if np.ndim(X) == 1 else X)
        self._require_columns(tuple(frame.columns))
        inputs = Schema(tuple(map(Column, frame.columns)), ()).encode(frame)
        _require_complete(tuple(frame.columns), inputs)
        return inputs

    def _require_columns(self, names: tuple[str, ...]) -> None:
        if len(names) != self.width:
            raise DemurError(
                f"the network takes {self.width} inputs, and the table gives {len(names)} columns "
                f"({listed(names)}); give the columns that it was trained on, in that order and "
                "encoded alike (--drop leaves a column out, and --keep keeps one)"
            )

    def _require_stochastic(self, name: str) -> None:
        if any(graph.posterior for graph in self._graphs):
            return
        first, *others = (flatten(parameters_of(fold(graph.nodes))) for graph in self._graphs)
        if all(np.array_equal(first, other) for other in others):
            raise DemurError(
                f"{name} has nothing stochastic, so it has no uncertainty to distill; give a "
                "network with Dropout or variational layers (from PyTorch, export it with "
                "Dropout in training mode), or several different networks as an ensemble"
            )


def _require_complete(names: tuple[str, ...], features: Floats) -> None:
    if len(incomplete := np.flatnonzero(~np.isfinite(features).all(axis=0))):
        raise DemurError(
            f'column "{names[incomplete[0]]}" has missing or infinite values, which the network '
            "cannot take; fill them as you did for its training"
        )


def _decoding(schema: Schema, encoding: Encoding) -> tuple[Integers, Floats, Floats]:
    """The inverse of an encoding that flags no missing values, as `with_decoding` takes it."""
    slots = [number for column in schema.columns for number in _category_numbers(column)]
    gain = np.concatenate([1 / encoding.gain[encoding.numeric].astype(np.float64), slots])
    offset = np.where(encoding.categories == 0, encoding.center, 0).astype(np.float64)
    return encoding.input_columns, gain, offset


def _balanced(graph: StochasticGraph, inputs: Floats) -> StochasticGraph:
    """The same function, with activations near 1 on `inputs`, as distilling expects them.

    A network that was trained on raw readings may have them in the thousands. A ReLU commutes
    with a positive factor, and a power of two changes no rounding.
    """
    values = forward(graph.nodes, {INPUTS: inputs})
    for relu in (node for node in graph.nodes if isinstance(node, Activation)):
        value, (source,) = values[relu.name], relu.sources
        size = np.full(value.shape[1], 2 ** np.ceil(np.log2(np.sqrt(np.mean(value**2)) or 1.0)))
        for name, gain in ((source, 1 / size), (relu.name, size)):
            graph = graph.followed_by(name, Affine(f"{name}_scaled", (name,), gain, 0 * gain))
    return graph


def _category_numbers(column: Column) -> list[float]:
    """The numbers that categories such as "3" and "True" stood for in training."""
    numbers = []
    for category in column.categories:
        number = _TRUTH.get(category.lower(), cells.read_number(category, "."))
        if number is None:
            raise DemurError(
                f'column "{column.name}" holds text such as "{category}", and the network takes '
                "numbers; encode the column as you did for its training"
            )
        numbers.append(number)
    return numbers
