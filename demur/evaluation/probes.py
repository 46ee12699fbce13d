"""Rows moved away from the training data, on which a model should abstain more often."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding

_RANGE_WIDTHS = 3
_FAULTY_SHARE = 0.25  # of the numeric columns


def shifted(features: Floats, training: Floats, encoding: Encoding, seed: int = 0) -> Floats:
    """Each number moved up or down by its column's standard deviation.

    Rows stay within the guard's limits, and codes stay as they are, so that only the rule acts.
    """
    spread = np.ma.masked_invalid(training[:20_000]).astype(np.float64).std(axis=0).filled(0)
    signs = np.random.default_rng(seed).choice([-1, 1], features.shape)
    low, high, whole = (
        np.resize(a, encoding.size) for a in (encoding.low, encoding.high, encoding.whole)
    )
    moved = np.clip(features + signs * spread, low, high)
    return np.asarray(np.where(whole, features, moved), dtype=np.float32)


def faulty(features: Floats, training: Floats, encoding: Encoding, seed: int = 0) -> Floats:
    """A quarter of each row's numeric columns, at least one, stuck at an end of their usual range.

    The ends are the 1st and 99th percentiles, which the guard lets pass. In a window or an image, a
    whole channel is stuck. No rows come back if no numeric column has a range.
    """
    readings = training[:2000].reshape(-1, encoding.columns)
    readings = np.where(
        np.isfinite(readings) & ~np.isin(readings, encoding.marks), readings, encoding.center
    )
    ends = np.quantile(readings, [0.01, 0.99], axis=0, method="nearest")
    usable = np.flatnonzero((encoding.categories == 0) & (ends[0] < ends[1]))
    if len(usable) == 0:
        return features[:0]
    random, shape = np.random.default_rng(seed), (len(features), 1, len(usable))
    stuck = random.random(shape).argsort() < max(round(_FAULTY_SHARE * len(usable)), 1)
    levels = np.where(random.random(shape) < 0.5, *ends[:, usable])
    rows = features.reshape(len(features), -1, encoding.columns).copy()
    rows[..., usable] = np.where(stuck, levels, rows[..., usable])
    return rows.reshape(features.shape)


def out_of_range(features: Floats, training: Floats, encoding: Encoding, seed: int = 0) -> Floats:
    """One number of each row set three range-widths outside its training range.

    In a window or an image, that is its channel's range. No rows come back if no numeric column
    has a range.
    """
    readings = training.reshape(-1, encoding.columns)
    finite = np.isfinite(readings)
    low = np.min(readings, axis=0, where=finite, initial=np.inf).astype(np.float64)
    high = np.max(readings, axis=0, where=finite, initial=-np.inf).astype(np.float64)
    low, high = np.resize(low, encoding.size), np.resize(high, encoding.size)
    usable = np.flatnonzero(np.resize(encoding.categories == 0, encoding.size) & (high > low))
    if len(usable) == 0:
        return features[:0]
    random = np.random.default_rng(seed)
    column = random.choice(usable, len(features))
    reach = _RANGE_WIDTHS * (high[column] - low[column])
    moved = features.copy()
    upward = random.random(len(features)) < 0.5
    moved[np.arange(len(moved)), column] = np.where(
        upward, high[column] + reach, low[column] - reach
    )
    return moved
