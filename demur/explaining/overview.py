"""Views over many rows: relevance by a column's value, and the weights of the first layer."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.explaining.propagation import layers_of
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.encoding import Encoding
from demur_train.teachers.posterior import Gaussian
from demur_train.teachers.teacher import Teacher

FEWEST_IN_A_BIN = 10  # so that no bin shows a single row

_BINS = 12
_MEMBERS = 200


class FirstLayer(NamedTuple):
    mean: Floats  # network inputs × units
    deviation: Floats
    column: Integers  # for each input, the column that it comes from


def relevance_by_value(values: Floats, relevance: Floats, categorical: bool) -> pd.DataFrame:
    """For each bin or category: its mean `value`, its `rows`, and the quartiles of relevance.

    Missing values have their own bin, whose value is NaN. Bins with too few rows are left out.
    """
    bins = np.where(np.isnan(values), -2, values if categorical else _bins(values))
    kept = ~np.isinf(values)
    table = pd.DataFrame({"value": values.astype(float), "relevance": relevance})[kept]
    groups = table.groupby(bins[kept])
    found = pd.DataFrame({"value": groups["value"].mean(), "rows": groups.size()})
    for name, place in (("lower", 0.25), ("median", 0.5), ("upper", 0.75)):
        found[name] = groups["relevance"].quantile(place)
    return found[found["rows"] >= FEWEST_IN_A_BIN].reset_index(drop=True)


def first_layer(teacher: Teacher, encoding: Encoding) -> FirstLayer:
    """A variational teacher's own parameters, and for any other the moments over members."""
    graph, central = teacher.graphs[0], layers_of(teacher.central_network)[0]
    shape = central.weights.shape
    match graph.posterior:
        case (Gaussian(central.name, scales), *_) if scales.ndim == len(teacher.graphs) == 1:
            if graph.nodes[0] is central:  # nothing was folded into it
                deviation = scales[: central.weights.size].reshape(shape)
                return FirstLayer(central.weights, deviation, encoding.input_columns)
    count, (total, squares) = teacher.size or _MEMBERS, np.zeros((2, *shape))
    for index in range(count):
        weights = layers_of(teacher.member(index, 0))[0].weights
        total += weights
        squares += np.square(weights, dtype=float)
    mean = total / count
    deviation = np.sqrt(np.maximum(squares / count - mean**2, 0))
    return FirstLayer(mean, deviation, encoding.input_columns)


def _bins(values: Floats) -> Integers:
    """Bins of about equal size. A value that many rows share takes no bins from the others."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    size = max(FEWEST_IN_A_BIN, counts[counts < len(values) / _BINS].sum() / _BINS)
    edges, held, left = [], 0, counts.sum()
    for level, count in zip(levels, counts, strict=True):
        held, left = held + count, left - count
        if held >= size and left >= FEWEST_IN_A_BIN:
            edges.append(level)
            held = 0
    return np.searchsorted(edges, values)
