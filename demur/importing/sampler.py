"""Any function that samples probabilities, as a teacher that has no networks to hand out."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from demur.estimators.classifier import BayesianClassifier
from demur.importing.imported_teacher import ImportedTeacher
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Label, Schema
from demur_train.inputs.scaling import encoding_for
from demur_train.networks.architecture import random_network
from demur_train.networks.parameters import Nodes
from demur_train.tasks.classification import Classification
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.teacher import Precision, Sampler, Teacher

_MOST_AT_ONCE = 128  # samples asked for in one call
_ROWS_IN_A_BLOCK = 1024
_TRIAL_SAMPLES = 16
_SUM_TOLERANCE = 1e-2
_SEED_NAMES = ("seed", "random_state")
_COUNT_NAMES = ("n", "n_samples", "num_samples", "samples")


class ImportedSampler(ImportedTeacher):
    """What `from_sampler` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        hidden: tuple[int, ...],
        classes: Iterable[Label] | None,
        columns: Iterable[str] | None,
    ) -> None:
        super().__init__(classes, columns)
        self._call, self._hidden = _with_count_and_seed(function), hidden

    def sample_proba(self, X: Any, n: int = 100, seed: int = 0) -> Floats:
        return np.array(list(self.samples(X, n, seed)), np.float32)

    def moments(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        mean, square = reduce(np.add, (np.array([p, p**2]) / n for p in self.samples(X, n, seed)))
        return mean.astype(np.float32), np.sqrt(np.maximum(square - mean**2, 0), dtype=np.float32)

    def with_rows(self, X: Any, y: Any = None) -> BayesianClassifier:
        frame = self._frame(X)
        given: Any = np.asarray(X)
        if isinstance(X, pd.DataFrame):
            given = X if self.columns is None else frame
        trial = self.sample_proba(given[:_ROWS_IN_A_BLOCK], _TRIAL_SAMPLES)
        if not np.ptp(trial, axis=0).any():
            raise DemurError(
                "the sampler has nothing stochastic: its samples are all alike, so it has no "
                "uncertainty to distill; switch its dropout or its sampling of weights on"
            )
        schema = self._schema(frame, y, trial.shape[-1])
        features = schema.encode(frame)
        encoding = encoding_for(schema, features)
        widths = [encoding.width, *self._hidden, trial.shape[-1]]
        start = random_network(widths, np.random.default_rng(0))
        as_given = _like(given, frame, schema)
        teacher = _SampledTeacher(
            (StochasticGraph(start),),
            encoding.input_shape,
            Classification(widths[-1]),
            lambda inputs, n, seed: self.samples(as_given(_decoded(encoding, inputs)), n, seed),
        )
        return BayesianClassifier.from_teacher(schema, encoding, teacher)

    def samples(self, X: Any, n: int, seed: int) -> Iterator[Floats]:
        """`n` samples of rows × classes, from as many calls as that takes."""
        if n < 1 or seed < 0:
            raise DemurError(f"cannot draw {n} samples with seed {seed}; ask for 1 or more")
        seeds = np.random.default_rng(seed)
        calls = (
            _checked(self._call(X, min(n, _MOST_AT_ONCE), int(seeds.integers(2**31))), len(X))
            for _ in range(n)
        )
        return islice(chain.from_iterable(calls), n)


@dataclass(frozen=True, eq=False)
class _SampledTeacher(Teacher):
    """Its graph is untrained, and only gives the shape of the classifier to distill."""

    samples: Callable[[Floats, int, int], Iterator[Floats]]  # from inputs, a count and a seed

    _shares = 1  # the user's function may not be safe on threads

    def member(self, index: int, seed: int) -> Nodes:
        raise DemurError(
            "a sampler gives probabilities and no networks, so it has no members to export or "
            "explain; import the network with from_keras or from_onnx"
        )

    def _sampler(self, inputs: Floats, seed: int, precision: Precision) -> Sampler:
        def sample(share: Iterable[int]) -> Iterator[tuple[int, slice, Floats]]:
            indexes = list(share)
            for start in range(0, len(inputs), _ROWS_IN_A_BLOCK):
                rows = slice(start, start + _ROWS_IN_A_BLOCK)
                samples = self.samples(inputs[rows], len(indexes), seed)
                yield from ((i, rows, each) for i, each in zip(indexes, samples, strict=True))

        return sample


def _with_count_and_seed(function: Callable[..., Any]) -> Callable[[Any, int, int], Any]:
    """The function, called with as much of a count and a seed as it takes."""
    if not callable(function):
        raise DemurError(f"{type(function).__name__} is not a function; pass one that takes rows")
    try:
        _, *parameters = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may have no signature
        parameters = []
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    roles = {each.name: "seed" for each in named if each.name in _SEED_NAMES}
    roles |= {each.name: "count" for each in named if each.name in _COUNT_NAMES}
    free = [role for role in ("count", "seed") if role not in roles.values()]
    required = [
        each.name for each in named if each.default is each.empty and each.name not in roles
    ]
    if len(required) > len(free):
        raise DemurError(
            f'the sampler needs the argument "{required[-1]}"; pass a function of X, of X and n, '
            "or of X, n and seed"
        )
    roles |= dict(zip(required, free, strict=False))

    def call(rows: Any, count: int, seed: int) -> Any:
        values = {"count": count, "seed": seed}
        return function(rows, **{name: values[role] for name, role in roles.items()})

    return call


def _checked(result: Any, rows: int) -> Floats:
    """What a call returned, as float64 samples × rows × classes."""
    remedy = "return probabilities of samples × rows × classes, or one sample of rows × classes"
    try:
        samples = np.asarray(result, np.float64)
    except (RuntimeError, TypeError, ValueError) as error:
        raise DemurError(f"the sampler returned no array of numbers ({error}); {remedy}") from error
    shape = samples.shape
    samples = samples.reshape(1, -1, 1) if samples.ndim == 1 else samples
    samples = samples[None] if samples.ndim == 2 else samples
    if samples.ndim != 3 or samples.shape[1] != rows or not samples.size:
        raise DemurError(f"for {rows} rows the sampler returned the shape {shape}; {remedy}")
    if samples.shape[2] == 1:  # a sigmoid's output
        samples = np.concatenate([1 - samples, samples], axis=2)
    if not (samples.min() >= -1e-6 and np.abs(samples.sum(axis=2) - 1).max() <= _SUM_TOLERANCE):
        raise DemurError(
            "the sampler returned values that are negative, not finite or do not sum to 1 over "
            f"the classes; {remedy}, after any softmax"
        )
    return samples


def _decoded(encoding: Encoding, inputs: Floats) -> Floats:
    """Features that the encoding turns into `inputs`."""
    features = np.full((len(inputs), encoding.columns), np.nan)
    numeric, flagged = encoding.numeric, encoding.flagged
    scaled, flags, slots = np.split(inputs, np.cumsum([len(numeric), len(flagged)]), axis=1)
    features[:, numeric] = (
        scaled / encoding.gain[numeric].astype(np.float64) + encoding.center[numeric]
    )
    rows, hot = np.nonzero(slots)
    features[rows, encoding.slot_columns[hot]] = encoding.slot_values[hot]
    features[:, flagged] = np.where(flags, np.nan, features[:, flagged])
    return features


def _like(given: Any, frame: pd.DataFrame, schema: Schema) -> Callable[[Floats], Any]:
    """Turns features into rows like the `given` ones, of which `frame` is the table."""
    categories = {
        column.name: {column.index(cell): cell for cell in frame[column.name].dropna().unique()}
        for column in schema.columns
        if column.categories
    }

    def as_frame(features: Floats) -> pd.DataFrame:
        rows = pd.DataFrame(features, columns=frame.columns)
        for name, cells in categories.items():
            rows[name] = rows[name].map(cells)
            if isinstance(frame[name].dtype, pd.CategoricalDtype):
                rows[name] = rows[name].astype(frame[name].dtype)
        return rows

    def as_array(features: Floats) -> Any:
        dtype = given.dtype if given.dtype.kind == "f" else np.float32
        rows = as_frame(features).to_numpy() if categories else features.astype(dtype)
        return rows.reshape(-1, *given.shape[1:])

    if not isinstance(given, pd.DataFrame):
        return as_array
    return lambda features: as_frame(features).set_axis(given.columns, axis=1)
