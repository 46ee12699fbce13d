"""Tells a log, whose neighbouring rows are nearly alike, from a table of independent rows.

The measure is a column's variogram: the mean difference in rank between rows that lie some
places apart, as a share of that between distant rows. It is 1 for independent rows. Only rows
of one class are compared, so a table that is merely sorted by class is no log.
"""

import numpy as np
import pandas as pd

from demur_runtime.arrays import Flags, Floats, Integers

# The numbers below are judgements. In an AR(1) series, the variogram is √(1 - correlation).
_ALIKE = 0.7  # a correlation of 0.5
_INDEPENDENT = 0.9  # a correlation of 0.2
_NOISE = 4  # over √pairs, about five standard errors of the variogram of independent rows
_SLOW_SHARE = 1 / 3  # of the columns, in a log
_SLOW_SHARE_WITH_A_CLOCK = 1 / 10
_FEW_VALUES = 12  # such a column may be a setting of a designed experiment, or a month
_HELD_SHARE, _JUMP = 0.25, 0.4  # of the steps, and of the difference between distant rows
_FEWEST_REPEATS = 4  # of each level of a balanced design
_MOST_SOURCES = 8  # of rows that take turns in one log
_MOST_COLUMNS, _MOST_PAIRS = 64, 5000  # that are looked at


def correlation_length(frame: pd.DataFrame, labels: Integers, has_clock: bool) -> int | None:
    """After how many rows of its class a log has forgotten a row, or None if it is no log.

    The rows are in the order of time, or of the file. `has_clock` says that a column shows that.
    """
    order = np.argsort(labels, kind="stable")
    labels = labels[order]
    ranks = _ranks(frame.iloc[order, :: 1 + frame.shape[1] // _MOST_COLUMNS])
    steps = np.diff(ranks, axis=0)[np.diff(labels) == 0]
    # The table may be sorted by such a column, or it may be a running total.
    sorted_by = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    fine = np.array([len(np.unique(column)) > _FEW_VALUES for column in ranks.T], bool)
    if (sorted_by & fine).any() and not has_clock:
        # Columns that go with the sorting one are alike in all rows nearby, and not just the next.
        distant = _differences(ranks, labels, max(2 * _MOST_SOURCES, len(labels) // 200))
        sorted_by |= _goes_with(ranks, labels, int(np.argmax(sorted_by & fine)))
    else:
        shuffled = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
        distant = _differences(ranks[shuffled], labels, 1)
    varying = (distant > 0) & ~sorted_by
    if not varying.any():
        return None
    ranks, distant, fine = ranks[:, varying], distant[varying], fine[varying]
    settings = ~fine | _is_balanced(ranks) | _holds_and_jumps(steps[:, varying], distant)
    if settings.all() and not has_clock:  # an experiment, listed in the order of its design
        return None
    near = np.fmin.reduce([_differences(ranks, labels, lag + 1) for lag in range(_MOST_SOURCES)])
    alike = near < min(_ALIKE, 1 - _NOISE / np.sqrt(len(steps))) * distant
    slow = alike & (fine | has_clock)
    share = _SLOW_SHARE_WITH_A_CLOCK if has_clock else _SLOW_SHARE
    if not slow.any() or slow.sum() < share * (slow.sum() + (~alike).sum()):
        return None
    ranks, distant, lag = ranks[:, slow], distant[slow], _MOST_SOURCES
    while np.median(_differences(ranks, labels, lag) / distant) < _INDEPENDENT:
        lag *= 2  # until no pair is left, at the latest
    return lag


def one_for_each_stretch(frame: pd.DataFrame, series: Integers) -> Integers:
    """The places of rows that lie a correlation length apart in their series; all, in no log."""
    length = correlation_length(frame, series, has_clock=False) or 1
    return np.flatnonzero(pd.Series(series).groupby(series).cumcount() % length == 0)


def _ranks(frame: pd.DataFrame) -> Floats:
    """Rows × columns. Text ranks by its spelling, and a missing value last."""
    columns = [
        values if values.dtype.kind in "biuf" else values.astype(str) for _, values in frame.items()
    ]
    ranks = [column.rank(na_option="bottom").to_numpy(np.float32) for column in columns]
    return np.array(ranks).reshape(len(columns), len(frame)).T


def _holds_and_jumps(steps: Floats, distant: Floats) -> Flags:
    """Which columns often repeat the row before, and otherwise go far from it.

    That is a recipe or a specimen that was measured several times. A sensor moves to a near value.
    """
    changes = np.count_nonzero(steps, axis=0)
    holds = changes < (1 - _HELD_SHARE) * len(steps)
    return np.asarray(holds & (np.abs(steps).sum(axis=0) > _JUMP * distant * changes))


def _is_balanced(ranks: Floats) -> Flags:
    """Which columns take each of their values about equally often."""
    counts = (np.unique(column, return_counts=True)[1] for column in ranks.T)
    return np.array([each.min() >= max(each.max() / 2, _FEWEST_REPEATS) for each in counts], bool)


def _goes_with(ranks: Floats, labels: Integers, column: int) -> Flags:
    """Which columns correlate with this one within the classes, enough to seem alike if sorted."""
    centred = pd.DataFrame(ranks) - pd.DataFrame(ranks).groupby(labels).transform("mean")
    with np.errstate(all="ignore"):  # a constant column correlates with none
        return np.asarray(centred.corrwith(centred[column]) ** 2 > 1 - _ALIKE**2)


def _differences(ranks: Floats, labels: Integers, lag: int) -> Floats:
    """Each column's mean difference between rows of one class that are `lag` apart, or NaN."""
    first = np.flatnonzero(labels[:-lag] == labels[lag:])
    if len(first) == 0:
        return np.full(ranks.shape[1], np.nan)
    first = np.random.default_rng(0).permutation(first)[:_MOST_PAIRS]
    return np.asarray(np.abs(ranks[first + lag] - ranks[first]).mean(axis=0))
