"""Split conformal prediction: the multiple of a model's deviation that holds the true value."""

import math

import numpy as np

from demur_runtime.arrays import Floats, Integers

# For K groups the exact bound takes the quantile at coverage · (K + 1) / K. With K = `rows_needed`
# that is the worst row of all. With this many times as many groups, about (1 - coverage) / 3 of
# the rows lie above it, so no single row sets the interval.
_GROUPS_TO_SPARE = 1.5
_EXCESS = 0.1  # the share of 1 - coverage by which independent rows may cover too much


def rows_needed(coverage: float) -> int:
    """The fewest n for which a new row is below the largest of n with that chance, n / (n + 1)."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def groups_needed(coverage: float) -> int:
    return math.ceil(_GROUPS_TO_SPARE * rows_needed(coverage))


def conformal_factor(scores: Floats, coverage: float, groups: Integers | None = None) -> float:
    """The limit that a new row's score stays within, with a chance of at least `coverage`.

    For n independent rows, which must be in no order, it is the score of rank
    ⌈(n + 1) · coverage⌉. With groups, n counts those, and each group's rows share its weight: this
    is hierarchical conformal prediction (Lee, Barber and Willett, 2023). With too few groups, n is
    the number of independent rows whose coverage would vary as much as theirs does, and the chance
    is approximate.
    """
    units = np.arange(len(scores)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if units.max() + 1 == len(scores):
        scores = scores[: _rows_to_use(len(scores), coverage)]
        units = np.arange(len(scores))
    order = np.argsort(scores)
    sizes = np.bincount(units)
    shares = np.cumsum(1 / sizes[units[order]]) / len(sizes)

    def quantile(share: float) -> float:
        rank = int(np.searchsorted(shares, share - 1e-9))
        return float(scores[order[min(rank, len(scores) - 1)]])

    count = float(len(sizes))
    if count < min(groups_needed(coverage), len(scores)):
        covered = np.bincount(units, scores <= quantile(coverage)) / sizes
        variance = covered.var(ddof=1) / count if count > 1 else 1.0
        effective = coverage * (1 - coverage) / max(variance, 1e-12)
        # With fewer, one odd group's single worst row would set the factor.
        count = min(max(effective, count, 2 * rows_needed(coverage) + 1), len(scores))
    return quantile(coverage * (count + 1) / count)


def _rows_to_use(rows: int, coverage: float) -> int:
    """The most rows whose rank gives nearly the coverage: for 90%, 28 give 93% and 21 give 91%."""
    counts = np.arange(1, rows + 1)
    excess = np.ceil((counts + 1) * coverage - 1e-9) / (counts + 1) - coverage
    near = counts[excess <= _EXCESS * (1 - coverage)]
    return int(near[-1]) if len(near) else rows
