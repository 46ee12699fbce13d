"""Learns each column's scaling and guard limits from the training rows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur_runtime import cells
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Schema
from demur_train.inputs.guard import Limits, fit_limits, fit_most_pinned
from demur_train.settings.teacher import Scaling

_NARROWEST_RANGE = 1e-30  # below this, a gain would leave float32
_CONSTANT_TOLERANCE = 1e-3
_SPARSE_SPAN = 10.0  # the most that a nearly constant column's range may measure as an input
_ROWS_THAT_SHOW_THE_LEVELS = 1000
_MOST_READINGS = 2_000_000  # of windows or images; sorting more takes seconds and tells no more
_FEWEST_ALIKE = 16  # columns that show a shared range


class _Constants(NamedTuple):
    low: float
    high: float
    center: float
    gain: float
    codes: bool = False


class _SharedRange(NamedTuple):
    """What most columns have in common when, like pixels, they are readings of one kind."""

    levels: Floats  # the values that they take, in order
    scale: float


def encoding_for(schema: Schema, features: Floats, scaling: Scaling = "standard") -> Encoding:
    """The encoding of a schema's columns, in which its numeric marks mean a missing value."""
    categories = [len(column.categories) for column in schema.columns]
    if schema.spatial_shape:
        encoding = _fit_channels(features, schema.spatial_shape, scaling)
        if schema.is_signal:
            windows = features.reshape(len(features), *schema.shape)
            encoding = replace(encoding, most_pinned=fit_most_pinned(windows))
    else:
        encoding = fit_encoding(features, categories, scaling)
    largest = np.finfo(np.float32).max
    marks = {float(mark) for mark in cells.marked_numbers(schema.marks) if abs(mark) <= largest}
    return replace(encoding, marks=tuple(sorted(marks)))


def fit_encoding(
    features: Floats, categories: Sequence[int] | Integers, scaling: Scaling = "standard"
) -> Encoding:
    """The encoding for float32 rows × columns; `categories` counts each column's, 0 if numeric."""
    counts = np.asarray(categories, dtype=np.int64)
    if features.ndim != 2 or features.size == 0 or counts.shape != features.shape[1:]:
        raise DemurError(
            f"cannot learn an encoding of {counts.size} columns from features of shape "
            f"{features.shape}; pass at least one row, with a value for each column"
        )
    numeric = counts == 0
    finite = [column[np.isfinite(column)] for column in features.T]
    values = [column if len(column) else np.zeros(1, np.float32) for column in finite]
    shared = _shared_range([values[index] for index in np.flatnonzero(numeric)])
    constants = [
        _Constants(0, count - 1, 0, 1) if count else _standardising(column, shared)
        for column, count in zip(values, counts, strict=True)
    ]
    low, high, center, gain, codes = np.array(constants, dtype=np.float32).T.copy()
    if scaling != "standard":
        largest = max((np.abs(values[index]).max() for index in np.flatnonzero(numeric)), default=0)
        center[numeric] = 0
        gain[numeric] = 1 / largest if scaling == "maximum" and largest > _NARROWEST_RANGE else 1
    optional = np.asarray(np.isnan(features).any(axis=0))
    code_columns = tuple(np.flatnonzero(codes).tolist())
    return Encoding(low, high, center, gain, optional, counts, code_columns)


def _fit_channels(features: Floats, spatial_shape: tuple[int, ...], scaling: Scaling) -> Encoding:
    """Constants for each channel, from its readings at all positions in some of the rows."""
    readings = features.reshape(len(features), math.prod(spatial_shape), -1)
    some = readings[:: 1 + features.size // _MOST_READINGS].reshape(-1, readings.shape[-1])
    ends = [extreme.reduce(readings, axis=(0, 1)) for extreme in (np.fmin, np.fmax)]
    encoding = fit_encoding(np.vstack([some, *ends]), [0] * some.shape[1], scaling)
    required = np.zeros(encoding.columns, bool)
    return replace(encoding, optional=required, code_columns=(), spatial_shape=spatial_shape)


def _shared_range(columns: list[Floats]) -> _SharedRange | None:
    ranges = [(column.min(), column.max()) for column in columns]
    common = max(ranges, key=Counter(ranges).__getitem__, default=(0, 0))
    alike = [column for column, ends in zip(columns, ranges, strict=True) if ends == common]
    if len(alike) < max(_FEWEST_ALIKE, len(columns) / 2) or common[0] == common[1]:
        return None
    samples = [column[:_ROWS_THAT_SHOW_THE_LEVELS] for column in alike]
    scale = np.median([column.std(dtype=np.float64) for column in alike])
    return _SharedRange(np.union1d(np.concatenate(samples), common), float(scale))


def _standardising(column: Floats, shared: _SharedRange | None) -> _Constants:
    values = column.astype(np.float64)
    least, lower_quartile, upper_quartile, most = np.quantile(values, [0, 0.25, 0.75, 1])
    scale = float(values.std())
    readings = values
    if lower_quartile == upper_quartile:
        # A pixel at the edge says little of its own range, and the other pixels say all.
        if shared and np.isin(np.unique(column), shared.levels).all():
            least, most, scale = shared.levels[0], shared.levels[-1], max(scale, shared.scale)
            readings = np.resize(shared.levels, max(len(values), len(shared.levels)))
        scale = max(scale, (most - least) / _SPARSE_SPAN)
    if most - least < _NARROWEST_RANGE:
        scale = max(abs(most), 1.0)
        limits = Limits(least - _CONSTANT_TOLERANCE * scale, most + _CONSTANT_TOLERANCE * scale)
    else:
        limits = fit_limits(readings)
    return _Constants(limits.low, limits.high, float(values.mean()), 1 / scale, limits.codes)
