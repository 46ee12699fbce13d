"""Rows moved away from the training data, on which a model should grow doubtful."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding

_RANGE_WIDTHS = 3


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


def out_of_range(features: Floats, training: Floats, encoding: Encoding, seed: int = 0) -> Floats:
    """One number of each row set three range-widths outside its training range.

    No rows come back if no numeric column has a range.
    """
    finite = np.isfinite(training)
    low = np.min(training, axis=0, where=finite, initial=np.inf).astype(np.float64)
    high = np.max(training, axis=0, where=finite, initial=-np.inf).astype(np.float64)
    usable = np.flatnonzero((encoding.categories == 0) & (high > low))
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
