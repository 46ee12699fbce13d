"""The teacher as a scikit-learn estimator: what the classifier and the regressor share."""

import warnings
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from demur.data.example_split import plan_shaped
from demur.data.examples import Examples, shaped_schema
from demur.data.shapes import shape_for
from demur.data.tables import columns
from demur.data.tables.in_memory import as_array, as_frame, is_named, not_rows
from demur.data.tables.layout import positional_names
from demur.data.tables.rows import Rows, early_stopping_half
from demur.data.tables.splitting import SplitPlan, plan_split
from demur.data.tasks import task_of
from demur.settings import validated
from demur.storage.layout import TEACHER_RECORD
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, listed
from demur_runtime.graph.encoding import Encoding
from demur_runtime.manifest import describes
from demur_runtime.records import as_damage, read_record, write_record
from demur_runtime.schema import Label, Schema
from demur_train.inputs.scaling import encoding_for
from demur_train.networks.architecture import dense_network
from demur_train.progress import Progress, silent
from demur_train.settings import TeacherSettings
from demur_train.tasks import Task
from demur_train.teachers.fitting import History, fit_teacher
from demur_train.teachers.migration import FORMAT_1
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.recipes import recipe_for
from demur_train.teachers.teacher import Teacher

_ESTIMATORS = {
    "classification": "demur.estimators.classifier:BayesianClassifier",
    "regression": "demur.estimators.regressor:BayesianRegressor",
}
_ARRAYS = "teacher.npz"
PREDICTING_MEMBERS = 200


def _signature() -> Signature:
    """The estimator's parameters: `method`, the other settings of a teacher, and the seed."""
    defaults = {name: field.default for name, field in TeacherSettings.model_fields.items()}
    method = Parameter("method", Parameter.POSITIONAL_OR_KEYWORD, default=defaults.pop("teacher"))
    named = (
        Parameter(name, Parameter.KEYWORD_ONLY, default=default)
        for name, default in (defaults | {"random_state": 0}).items()
    )
    return Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), method, *named])


_SIGNATURE = _signature()


class _CellError(DemurError, TypeError):
    """scikit-learn expects a TypeError for a cell of the wrong type."""


class BayesianEstimator(BaseEstimator):  # type: ignore[misc]
    """A Bayesian neural network for arrays or data frames, with categories and missing values.

    The parameters are the teacher's settings, with `method` for `teacher`. With early
    stopping, `fit` holds out 15% of the rows: half to stop on, and half for thresholds. They
    are chosen as for a file: in whole groups, with their copies, or as the end of a log.
    A data frame's identifiers and clocks are left out, while an array keeps all its columns.
    An array of signals or images, with the channels last, gets a convolutional network.
    """

    random_state: Any
    schema_: Schema
    encoding_: Encoding
    teacher_: Teacher
    seen_: NDArray[np.uint64]  # fingerprints of the rows that fitting has met

    def __init__(self, *method: str, **parameters: Any) -> None:
        given = _SIGNATURE.bind(self, *method, **parameters)
        given.apply_defaults()
        self.__dict__.update(list(given.arguments.items())[1:])

    # scikit-learn and help() read the parameters from here.
    __init__.__signature__ = _SIGNATURE  # type: ignore[attr-defined]

    @classmethod
    def from_settings(cls, settings: TeacherSettings, seed: int) -> Self:
        values = settings.model_dump(include=set(TeacherSettings.model_fields))
        return cls(values.pop("teacher"), random_state=seed, **values)

    @classmethod
    def from_teacher(
        cls, schema: Schema, encoding: Encoding, teacher: Teacher, seed: int = 0
    ) -> Self:
        """A fitted estimator around a teacher that was trained elsewhere."""
        return cls(random_state=seed)._become(schema, encoding, teacher, seed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def settings(self) -> TeacherSettings:
        values = self.get_params()
        values["teacher"] = values.pop("method")
        del values["random_state"]
        return validated(TeacherSettings, values)

    def fit(self, X: Any, y: Any) -> Self:
        shaped = None if is_named(X) else as_array(X, flat=False)
        shape = None if shaped is None else shape_for(shaped, self.settings.chosen_network)
        if shape is None and self.settings.network == "conv":
            raise DemurError('network="conv" is for signals and images; pass an array of numbers')
        frame = as_frame(X) if shape is None else X
        y = column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        classes, labels, values = self._read_targets(y)
        seed = _seed(self.random_state)
        if shaped is not None and shape is not None:
            Examples("X", shaped).require_finite()
            schema = shaped_schema(shape, classes, target="")
            rows = Rows(Examples("X", shaped).features(schema), labels, values=values)
            return self._fit_planned(schema, rows, plan_shaped(rows, seed), seed)
        try:
            plan = plan_split(frame, task_of(classes).strata(labels, values), 1, seed, strict=False)
            if is_named(X) and 0 < len(plan.no_inputs) < frame.shape[1]:
                frame = frame.drop(columns=[*plan.no_inputs])
                left_out = listed(plan.no_inputs)
                warnings.warn(f"identifiers and clocks are no inputs: {left_out}", stacklevel=2)
            schema = Schema(columns.usable_columns(frame, plan.owners), classes)
        except TypeError as error:
            raise _CellError(
                f"each cell of the X argument must be a string or a number ({error})"
            ) from error
        rows = Rows(schema.encode(frame), labels, values=values)
        return self._fit_planned(schema, rows, plan, seed)

    def _fit_planned(self, schema: Schema, rows: Rows, plan: SplitPlan, seed: int) -> Self:
        training, validation = plan.split(rows)
        if not self.settings.early_stopping:
            return self.fit_rows(schema, rows, rows.take(np.arange(0)), seed)
        training, validation = task_of(schema.classes).held_out(training, validation)
        return self.fit_rows(schema, training, early_stopping_half(validation), seed)

    def fit_rows(
        self,
        schema: Schema,
        training: Rows,
        validation: Rows,
        seed: int,
        progress: Progress = silent,
    ) -> Self:
        """Fit to rows that a schema has encoded already."""
        encoding = encoding_for(schema, training.features, self.settings.scaling)
        teacher, self.history_ = self._trained(
            schema, encoding, training, validation, seed, progress
        )
        seen = np.concatenate([training.fingerprints(), validation.fingerprints()])
        return self._become(schema, encoding, teacher, seed, seen)

    def untrained(self, schema: Schema, training: Rows) -> tuple[Teacher, Encoding]:
        """A teacher of the shape that `fit_rows` would give, with random weights and no noise."""
        settings, task = self.settings, self._task(schema, training)
        encoding = encoding_for(schema, training.features, settings.scaling)
        inputs, shape = encoding.inputs(training.features), encoding.input_shape
        recipe = recipe_for(
            schema, encoding, inputs, training.targets, task, settings, training.has_few_owners
        )
        dense = partial(dense_network, shape, [*settings.hidden, task.outputs])
        graph = StochasticGraph(recipe.get("architecture", dense)(np.random.default_rng(0)))
        return Teacher((graph,), shape, task, kept=settings.teacher == "laplace"), encoding

    def features(self, X: Any) -> Floats:
        """Rows as float32 features of rows × columns."""
        check_is_fitted(self)
        if not is_named(X):
            X = as_array(X, flat=not self.schema_.spatial_shape)
            if self.schema_.spatial_shape:
                return np.atleast_2d(self.schema_.encode(X))
            if X.ndim == 2 and X.shape[1] != self.n_features_in_:
                raise DemurError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input; pass the columns it was fitted on"
                )
        return np.atleast_2d(self.schema_.encode(X))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        content = {
            "settings": self.settings.model_dump(mode="json"),
            "seed": self.seed_,
            "schema": self.schema_,
            "encoding": self.encoding_,
            "teacher": self.teacher_,
            "seen": self.seen_,
        }
        write_record(folder / TEACHER_RECORD, folder / _ARRAYS, content)

    @classmethod
    def load(cls, folder: Path) -> Any:
        """A classifier or a regressor, whichever was saved."""
        saved = read_record(folder / TEACHER_RECORD, folder / _ARRAYS, FORMAT_1)
        with as_damage(folder / TEACHER_RECORD), np.errstate(all="ignore"):
            kind = estimator_for(saved["schema"])
            blank = kind.from_settings(validated(TeacherSettings, saved["settings"]), saved["seed"])
            schema, encoding, teacher = saved["schema"], saved["encoding"], saved["teacher"]
            loaded = blank._become(schema, encoding, teacher, saved["seed"], saved.get("seen"))
            tried = np.array(teacher.moments(loaded._inputs(encoding.usual_row), 2, 0))
            classes = 0 if teacher.task.quantity else tried.shape[-1]
            if not (describes(schema, encoding, classes) and np.isfinite(tried).all()):
                raise ValueError("its schema and its network do not match")
        return loaded

    def _read_targets(self, y: NDArray[Any]) -> tuple[tuple[Label, ...], Integers, Floats | None]:
        """The classes, and the `labels` and `values` of `Rows`."""
        raise NotImplementedError

    def _task(self, schema: Schema, training: Rows) -> Task:
        raise NotImplementedError

    def _trained(
        self,
        schema: Schema,
        encoding: Encoding,
        training: Rows,
        validation: Rows,
        seed: int,
        progress: Progress,
    ) -> tuple[Teacher, History]:
        inputs, task = encoding.inputs(training.features), self._task(schema, training)
        held_out = encoding.inputs(validation.features), validation.targets
        recipe = recipe_for(
            schema, encoding, inputs, training.targets, task, self.settings, training.has_few_owners
        )
        return fit_teacher(
            inputs, training.targets, *held_out, seed=seed, progress=progress, **recipe
        )

    def _require_rows(self, X: Any) -> None:
        if not is_named(X) and as_array(X).ndim < 2:
            raise not_rows(X)

    def _become(
        self,
        schema: Schema,
        encoding: Encoding,
        teacher: Teacher,
        seed: int,
        seen: NDArray[np.uint64] | None = None,
    ) -> Self:
        self.seen_ = np.empty(0, np.uint64) if seen is None else seen
        self.schema_, self.encoding_, self.teacher_, self.seed_ = schema, encoding, teacher, seed
        if schema.classes:
            self.classes_ = schema.labels
        self.n_features_in_ = encoding.size
        self.__dict__.pop("feature_names_in_", None)
        if not schema.spatial_shape and schema.names != positional_names(len(schema.columns)):
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        return self

    def _inputs(self, X: Any) -> Floats:
        features = self.features(X)  # first, since it says so if nothing is fitted
        return self.encoding_.inputs(features)


def estimator_for(schema: Schema) -> Any:
    """The class that suits the schema's target."""
    return resolve_name(_ESTIMATORS[schema.task])


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer) and 0 <= random_state < 2**31:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
