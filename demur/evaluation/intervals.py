"""95% confidence intervals that allow for groups of rows, such as a patient's."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from demur.data.tables.rows import Rows
from demur_runtime.arrays import Flags, Floats, Integers

RESAMPLES = 300
TAILS = (0.025, 0.975)
# With fewer groups, resampling them or summing their residuals gives intervals far too narrow.
FEWEST_GROUPS = 10


class Estimate(NamedTuple):
    """What the rows cannot give is None."""

    value: float | None = None
    interval: list[float] | None = None


class Measure(NamedTuple):
    """A figure that can be resampled."""

    under: Callable[[Floats], float]  # its value if each row counts so many times, or NaN
    interval: list[float] | None = None  # if there is a better one than the bootstrap's


def as_figures(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """Each value by its name, and the intervals under `intervals`."""
    intervals = {name: each.interval for name, each in estimates.items()}
    return {name: each.value for name, each in estimates.items()} | {"intervals": intervals}


def independent_units(rows: Rows) -> Integers:
    """Each row's group, counted from 0. With no groups, each row is its own."""
    if rows.groups is None:
        return np.arange(len(rows))
    return np.unique(rows.groups, return_inverse=True)[1]


def row_counts(rows: Rows) -> dict[str, Any]:
    """What intervals rest on. `groups` and `grouping` are None where the rows are independent."""
    groups = None if rows.groups is None else len(np.unique(rows.groups))
    return {"rows": len(rows), "groups": groups, "grouping": groups and rows.grouping}


def share(hits: Flags, among: Flags, units: Integers) -> Estimate:
    """The share of the rows `among` that are `hits`, with a Clopper-Pearson interval.

    Rows in groups count as the number of independent rows that would vary as much, and as fewer
    still where few groups show that variance (Korn and Graubard's interval).
    """
    sizes = np.bincount(units[among])
    counts = np.bincount(units[among], hits[among])[sizes > 0]
    sizes = sizes[sizes > 0]
    rows, groups = int(sizes.sum()), len(sizes)
    if rows == 0:
        return Estimate()
    value = float(counts.sum() / rows)
    if groups == 1 < rows:
        return Estimate(value)
    effective = float(groups)  # where all rows are alike, nothing shows that a group adds more
    if groups < rows and 0 < value < 1:
        variance = np.sum((counts - value * sizes) ** 2) / rows**2 * groups / (groups - 1)
        effective = value * (1 - value) / max(variance, value * (1 - value) / rows)
        effective *= (stdtrit(rows - 1, TAILS[1]) / stdtrit(groups - 1, TAILS[1])) ** 2
    found, missed = value * effective, (1 - value) * effective
    low = betaincinv(found, missed + 1, TAILS[0]) if found else 0.0
    high = betaincinv(found + 1, missed, TAILS[1]) if missed else 1.0
    return Estimate(value, [float(low), float(high)])


def mean_of(values: Floats | Flags, among: Flags | bool = True, power: float = 1) -> Measure:
    terms = np.array(np.broadcast_arrays(values * among, among), np.float64)

    def under(weights: Floats) -> float:
        total, count = np.einsum("tr,r->t", terms, weights)  # BLAS's threads would only spin
        return float(total / count) ** power if count else np.nan

    return Measure(under)


def share_of(hits: Flags, units: Integers, among: Flags | bool = True) -> Measure:
    interval = share(hits, np.broadcast_to(among, hits.shape), units).interval
    return Measure(mean_of(hits, among).under, interval)


def resampled_weights(units: Integers, count: int) -> Iterator[Floats]:
    """How often each row comes in each bootstrap sample of whole groups. Few groups give none."""
    groups, random = int(units.max()) + 1, np.random.default_rng(0)
    for _ in range(count if groups >= FEWEST_GROUPS else 0):
        times_drawn = np.bincount(random.integers(groups, size=groups), minlength=groups)
        yield times_drawn.astype(float)[units]


def percentile_interval(draws: ArrayLike) -> list[float] | None:
    """A draw is NaN if its sample gives no figure."""
    return (
        None if np.isnan(draws).all() else list(np.nanquantile(np.asarray(draws), TAILS).tolist())
    )
