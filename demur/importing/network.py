"""An imported network or ensemble, and how it is joined to the user's rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from demur.data.examples import Examples, shaped_schema
from demur.data.tables.in_memory import is_named
from demur.data.tables.rows import Rows
from demur.estimators.base import BayesianEstimator
from demur.estimators.classifier import BayesianClassifier
from demur.estimators.regressor import BayesianRegressor
from demur.importing.imported_teacher import ImportedTeacher, seen_classes
from demur.importing.joining import joined, require_complete
from demur.importing.label_check import require_fit
from demur.importing.original import Original
from demur.importing.regression import regression_teacher
from demur.importing.windows import on_windows
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, listed
from demur_runtime.graph import LOGITS, NEVER
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Label, Schema, class_column
from demur_train.networks.architecture import values_of, without_quantization
from demur_train.networks.folding import fold
from demur_train.networks.parameters import flatten, parameters_of
from demur_train.tasks import Targets
from demur_train.tasks.classification import Classification
from demur_train.teachers.laplace import with_laplace
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.sequential import with_outputs_at
from demur_train.teachers.teacher import Teacher

_ROWS_TO_CHECK_ON, _ROWS_FOR_THE_ORIGINAL = 500, 16
_MEMBERS_TO_CHECK_WITH = 16
_SHARE_FOR_THE_PRIOR = 0.2


class ImportedNetwork(ImportedTeacher):
    """What `from_tflite`, `from_keras`, `from_onnx`, `from_sklearn` and `load_network` return.

    A network with nothing stochastic gets its posterior from rows: those of `with_rows` or
    `distill`, or else the very rows that it is asked to sample on.
    """

    def __init__(
        self,
        originals: Sequence[Original],
        classes: Iterable[Label] | None,
        columns: Iterable[str] | None,
        laplace: bool = False,
    ) -> None:
        super().__init__(classes, columns)
        if not originals:
            raise DemurError("the list of networks is empty; give one network or more")
        first, alone = originals[0], len(originals) == 1
        for other in originals:
            if (other.input_shape, other.outputs) != (first.input_shape, first.outputs):
                raise DemurError(
                    f"{first.name} takes {first.input_shape} and has {first.outputs} classes, and "
                    f"{other.name} {other.input_shape} and {other.outputs}; an ensemble needs the "
                    "same of each"
                )
        self.input_shape, self.outputs = first.input_shape, first.outputs
        self.width = math.prod(self.input_shape)
        graphs = [original.checked_graph(alone) for original in originals]
        if not alone:
            graphs = [replace(each, nodes=without_quantization(each.nodes)) for each in graphs]
            _require_ensemble(graphs, laplace)
        # The largest goes first, since a model's classifier starts from it.
        order = np.argsort([-sum(n.macs for n in each.nodes) for each in graphs], kind="stable")
        self._originals, self._graphs = [originals[i] for i in order], [graphs[i] for i in order]
        if laplace:
            self._graphs = [replace(graphs[0], posterior=())]
        self.is_plain = alone and not self._graphs[0].posterior
        self.is_quantized = self._graphs[0].nodes[-1].quantization is not None
        self.gives_a_number = all(each.gives_a_number for each in originals) and not self.classes
        self._require_named_outputs(self.outputs)
        if self.columns is not None and (len(self.columns),) != self.input_shape:
            raise DemurError(
                f"the network takes {self.width} inputs, and {len(self.columns)} columns are "
                "named; name each input of a network for tables, in its order"
            )
        # Not folded, since float32 weights cannot take up a large offset and gain of raw inputs.
        task = Classification(self.outputs)
        self._teacher = Teacher(tuple(self._graphs), self.input_shape, task, kept=alone)

    def sample_proba(self, X: Any, n: int = 100, seed: int = 0) -> Floats:
        return self._sampling(inputs := self._inputs(X)).sample_proba(inputs, n, seed)

    def moments(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        return self._sampling(inputs := self._inputs(X)).moments(inputs, n, seed)

    def predict_proba(self, X: Any) -> Floats:
        if self.is_plain:
            return self._teacher.sample_proba(self._inputs(X), 1, 0)[0]  # type: ignore[no-any-return]
        return super().predict_proba(X)

    def classes_for(self, seen: tuple[Label, ...], outputs: int) -> tuple[Label, ...]:
        """One linear output is a number, and no logit, if the labels are more than two."""
        is_regression = self._originals[0].is_regressor or (self.gives_a_number and len(seen) > 2)
        return () if is_regression else super().classes_for(seen, outputs)

    def with_rows(self, X: Any, y: Any = None) -> BayesianEstimator:
        if len(self.input_shape) > 1:
            schema = self.array_schema(seen_classes(y))
            features = self._inputs(X).reshape(-1, self.width)
        else:
            frame = self._frame(X)
            schema = self._schema(frame, y, self.outputs)
            features = schema.encode(frame)
        if y is None or np.size(y) != len(features):
            return self.with_schema(schema, features)
        rows = Examples("y", features, pd.Series(np.ravel(y), name="y")).rows(schema)
        return self.with_schema(schema, rows.features, labels=rows.targets)

    def with_schema(
        self, schema: Schema, features: Floats, seed: int = 0, labels: Targets | None = None
    ) -> BayesianEstimator:
        """The same teacher for data that is read already, given its training features.

        The columns are the network's inputs in order, and the classes its outputs unless those
        have names. Labels serve to check that, and to choose a Laplace posterior's prior.
        """
        if not schema.spatial_shape:
            self.require_columns(schema.names)
            require_complete(schema.names, features)
        rows = Rows(features, np.zeros(len(features), int) if labels is None else labels)
        rows = rows.take(np.random.default_rng(seed).permutation(len(rows)))
        graphs = self._checked_graphs(schema, rows.features[:_ROWS_FOR_THE_ORIGINAL])
        if not schema.classes:
            self.require_a_number()
            if labels is None:
                raise DemurError("a regression needs true values; name their column in --target")
            encoding, graphs = joined(graphs, schema, rows.features)
            inputs = encoding.inputs(rows.features)
            teacher = regression_teacher(graphs, encoding.input_shape, inputs, rows.labels, seed)  # type: ignore[arg-type]
            return BayesianRegressor.from_teacher(schema, encoding, teacher, seed)
        order = self._places_of_outputs(schema)
        if order != sorted(order):
            graphs = [with_outputs_at(graph, order) for graph in graphs]
        encoding, graphs = joined(graphs, schema, rows.features)
        teacher = self._teacher_of(graphs, encoding.input_shape)
        if labels is not None:
            some = rows.take(np.arange(min(len(rows), _ROWS_TO_CHECK_ON)))
            probability = _usual_answers(teacher, encoding.inputs(some.features), seed)
            names = [schema.classes[place] for place in order]
            require_fit(probability[:, order], np.argsort(order)[some.labels], names)
        if not self.is_plain:
            return BayesianClassifier.from_teacher(schema, encoding, teacher, seed)
        held_out = rows.take(np.arange(math.ceil(_SHARE_FOR_THE_PRIOR * len(rows))))
        inputs, labels = encoding.inputs(rows.features), None if labels is None else held_out.labels
        rest = inputs[len(held_out) :] if len(rows) > 1 else inputs
        teacher = with_laplace(teacher, rest, inputs[: len(held_out)], labels, seed)
        fitted = BayesianClassifier.from_teacher(schema, encoding, teacher, seed)
        fitted.seen_ = held_out.fingerprints()
        return fitted

    def in_own_units(self, X: Any) -> BayesianClassifier:
        """The same teacher with no scaling and no guard."""
        schema, teacher = self.array_schema(()), self._sampling(self._inputs(X))
        if is_named(X) or self.columns:
            schema = Schema(tuple(map(Column, self._table(X).columns)), schema.classes)
        ones, counts = np.ones(len(schema.columns), np.float32), np.zeros(len(schema.columns), int)
        encoding = Encoding(-NEVER * ones, NEVER * ones, 0 * ones, ones, ones < 0, counts)
        encoding = replace(encoding, spatial_shape=schema.spatial_shape)
        return BayesianClassifier.from_teacher(schema, encoding, teacher)

    def array_schema(self, seen: tuple[Label, ...]) -> Schema:
        """For rows in the network's own shape, whose labels hold these classes."""
        schema = shaped_schema(self.input_shape, self.classes_for(seen, self.outputs))
        first = self._originals[0]
        is_planar = first.builder.is_planar and schema.spatial_shape
        return replace(schema, planes=first.row_shape) if is_planar else schema

    def require_a_number(self) -> None:
        if not self.gives_a_number:
            raise DemurError(
                "a regression needs a network with one linear output, and this one gives classes; "
                "name the column of classes in --target, and leave out --task"
            )

    def require_columns(self, names: tuple[str, ...], hint: str = "--keep keeps one") -> None:
        if len(names) != self.width:
            raise DemurError(
                f"the network takes {self.width} inputs, and the table gives {len(names)} columns "
                f"({listed(names)}); give the columns that it was trained on, in that order and "
                f"encoded alike (--drop leaves a column out, and {hint})"
            )

    def __repr__(self) -> str:
        sizes = f"{len(self._graphs)} networks, {self.width} inputs, {self.outputs} classes"
        return f"ImportedNetwork({sizes})"

    def _checked_graphs(self, schema: Schema, features: Floats) -> list[StochasticGraph]:
        """The graphs for the schema's rows, once they have answered these as the originals do."""
        if schema.sampling:
            pairs = zip(self._originals, self._graphs, strict=True)
            return [on_windows(*pair, schema, features) for pair in pairs]
        for original in self._originals if not any(c.categories for c in schema.columns) else ():
            original.require_same_answers(features)
        return self._graphs

    def _teacher_of(self, graphs: list[StochasticGraph], shape: tuple[int, ...]) -> Teacher:
        folded = tuple(graph.folded() for graph in graphs)
        return Teacher(folded, shape, Classification(self.outputs), kept=len(graphs) == 1)

    def _sampling(self, inputs: Floats) -> Teacher:
        return (
            with_laplace(self._teacher, inputs, inputs, None, 0) if self.is_plain else self._teacher
        )

    def _places_of_outputs(self, schema: Schema) -> list[int]:
        """For each output, the index of its class in the data."""
        if self.classes is None or self.classes == schema.classes:
            return list(range(self.outputs))
        places = list(map(class_column(schema.classes).index, self.classes))
        return list(range(self.outputs)) if UNKNOWN_CATEGORY in places else places

    def _table(self, X: Any) -> pd.DataFrame:
        return self._frame(np.atleast_2d(X) if np.ndim(X) == 1 else X)

    def _inputs(self, X: Any) -> Floats:
        if self._originals[0].is_regressor:
            raise DemurError(
                "a regressor's uncertainty needs true values; call with_rows(X, y) first"
            )
        if len(self.input_shape) > 1:
            schema = self.array_schema(())
            examples = Examples("X", np.atleast_2d(schema.encode(np.asarray(X))))
            examples.require_finite()
            return examples.x.reshape(-1, *self.input_shape)
        frame = self._table(X)
        self.require_columns(tuple(frame.columns))
        inputs = Schema(tuple(map(Column, frame.columns)), ()).encode(frame)
        require_complete(tuple(frame.columns), inputs)
        return inputs


def _usual_answers(teacher: Teacher, inputs: Floats, seed: int) -> Floats:
    if not teacher.kept or teacher.graphs[0].posterior:
        return teacher.moments(inputs, _MEMBERS_TO_CHECK_WITH, seed)[0]
    return teacher.task.predict(values_of(teacher.central_network, inputs, LOGITS)[0])


def _require_ensemble(graphs: list[StochasticGraph], laplace: bool) -> None:
    if laplace:
        raise DemurError("a Laplace posterior is for one network; give one, or drop --teacher")
    first, *others = (flatten(parameters_of(fold(graph.nodes))) for graph in graphs)
    if not any(g.posterior for g in graphs) and all(np.array_equal(first, x) for x in others):
        raise DemurError(
            "the networks of this ensemble are all the same, so it has nothing stochastic; "
            "give one of them alone, or networks that were trained apart"
        )
