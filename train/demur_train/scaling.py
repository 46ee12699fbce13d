"""Learns each column's scaling and guard limits from the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.encoding import Encoding
from demur_runtime.errors import DemurError

_NARROWEST_RANGE = 1e-30  # below this, a gain would leave float32
_CONSTANT_TOLERANCE = 1e-3
_SPARSE_SPAN = 10.0  # the most that a nearly constant column's range may measure as an input
_ROWS_THAT_SHOW_THE_RANGE = 1000


class _Scaling(NamedTuple):
    low: float
    high: float
    center: float
    gain: float


def fit_encoding(features: Floats, categories: Sequence[int] | Integers) -> Encoding:
    """The encoding for float32 rows × columns; `categories` counts each column's, 0 if numeric."""
    counts = np.asarray(categories, dtype=np.int64)
    if features.ndim != 2 or features.size == 0 or counts.shape != features.shape[1:]:
        raise DemurError(
            f"cannot learn an encoding of {counts.size} columns from features of shape "
            f"{features.shape}; pass at least one row, with a value for each column"
        )
    scalings = [
        _Scaling(0, count - 1, 0, 1) if count else _numeric_scaling(column)
        for column, count in zip(features.T, counts, strict=True)
    ]
    low, high, center, gain = np.array(scalings, dtype=np.float32).T.copy()
    return Encoding(low, high, center, gain, np.asarray(np.isnan(features).any(axis=0)), counts)


def _numeric_scaling(column: Floats) -> _Scaling:
    values = column[np.isfinite(column)].astype(np.float64)
    if not len(values):
        values = np.zeros(1)
    least, lower_quartile, upper_quartile, most = np.quantile(values, [0, 0.25, 0.75, 1])
    width = most - least
    if width < _NARROWEST_RANGE:
        scale = max(abs(most), 1.0)
        margin = _CONSTANT_TOLERANCE * scale
    else:
        scale = float(values.std())
        if lower_quartile == upper_quartile:
            scale = max(scale, width / _SPARSE_SPAN)
        # Few rows understate the range, so they get up to two widths in place of one.
        margin = width * (1 + min(1.0, _ROWS_THAT_SHOW_THE_RANGE / len(values)))
    return _Scaling(least - margin, most + margin, float(values.mean()), 1 / scale)
