"""Tells which rows of a file a run was built from, so that they are not scored as new."""

import numpy as np
from scipy.stats import fisher_exact

from demur.data.tables.rows import Rows, Split
from demur_runtime.arrays import Flags

# If more of the run's own test rows than this equal a training row, copies arise by chance.
_COPIES_BY_CHANCE = 0.02
_SIGNIFICANCE = 0.001


def used_in_training(rows: Rows, split: Split) -> Flags:
    """The rows that equal one of the run's training or validation rows.

    Where the columns have so few values that new rows often equal old ones, leaving those out
    would leave only the rare kinds. There it takes the same place in the file as well, or clearly
    more equal rows than the run's test rows have.
    """
    used = split.training.followed_by(split.validation)
    known, prints = used.fingerprints(), rows.fingerprints()
    equal, by_chance = np.isin(prints, known), np.isin(split.test.fingerprints(), known)
    if by_chance.mean() <= _COPIES_BY_CHANCE:
        return equal
    if used.numbers is not None and rows.numbers is not None:
        _, here, there = np.intersect1d(rows.numbers, used.numbers, return_indices=True)
        if len(here) and (prints[here] == known[there]).all():
            return np.isin(rows.numbers, used.numbers)
    counts = [[each.sum(), (~each).sum()] for each in (equal, by_chance)]
    return np.asarray(equal & (fisher_exact(counts, "greater").pvalue < _SIGNIFICANCE))
