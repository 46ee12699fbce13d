"""The drift test: exponentially weighted moving averages (EWMA) of three scores for each column.

A value's bin, from 0 to 8, is the number of its column's edges that lie below it. Its scores are

    location = bin,   spread = 2 |bin - 4|,   absence = 8 if it is missing or out of range, else 0.

Each score, less its training mean among rows with the same answer, enters an average over about
128 rows. A fourth statistic, the relation, is the location less what the column's closest partner
predicts of it. All of this is integer arithmetic, which the exported C repeats bit for bit.
"""

from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph.encoding import Encoding
from demur_runtime.stored import stored

LOCATION, SPREAD, ABSENCE, RELATION = range(4)
SCORES = 3  # the statistics that have a state

EDGES = 8
UNIT = 30  # a score of 1, so that the highest fits a byte
MEMORY_BITS = 7  # a row has the weight 1/128 in an average, which then fits 16 bits
MEMORY = 1 << MEMORY_BITS
SLOPE_ONE = 64


@stored("baseline", "edges", "means", "partners", "slopes", "limits")
@dataclass(frozen=True, eq=False)
class Baseline:
    """What the training data looks like to the monitor. It holds no row of it."""

    edges: Floats  # columns × EDGES, rising
    means: Integers  # answers × columns × SCORES, times UNIT
    partners: Integers  # for each column, the one that it correlates with most
    slopes: Integers  # of a column's location on its partner's, times SLOPE_ONE
    limits: Integers  # columns × statistics, times UNIT and MEMORY

    def __post_init__(self) -> None:
        columns = len(self.edges)
        wanted = (
            (self.means, (len(self.means), columns, SCORES), 0, EDGES * UNIT),
            (self.partners, (columns,), 0, columns - 1),
            (self.slopes, (columns,), -SLOPE_ONE, SLOPE_ONE),
            (self.limits, (columns, SCORES + 1), 1, 0xFFFF),
        )
        if not (
            self.edges.shape == (columns, EDGES)
            and self.edges.dtype == np.float32
            and np.isfinite(self.edges).all()
            and all(
                each.shape == shape
                and each.dtype == np.int32
                and lowest <= each.min() <= each.max() <= highest
                for each, shape, lowest, highest in wanted
            )
        ):
            raise ValueError("the monitor's constants are malformed")

    def statistics(self, averages: Integers) -> Integers:
        """From … × columns × SCORES to … × columns × statistics, in the unit of the limits."""
        location = averages[..., LOCATION]
        # Rounded towards zero, as C divides.
        predicted = (location[..., self.partners] * self.slopes / SLOPE_ONE).astype(np.int32)
        return np.concatenate([averages, (location - predicted)[..., None]], axis=-1)

    @property
    def unwatched(self) -> Flags:
        """The columns that wandered so far in training that no value in range would be news."""
        means, highest = self.means[..., :ABSENCE], EDGES * UNIT
        farthest = np.maximum(means, highest - means).max(axis=0) * MEMORY
        return np.asarray((self.limits[:, :ABSENCE] >= farthest).all(axis=1))


def scores(features: Floats, edges: Floats, encoding: Encoding) -> Integers:
    """Rows × columns × SCORES, times UNIT. A channel's scores are means over its positions."""
    positions = encoding.size // encoding.columns
    values = features.reshape(len(features), positions, encoding.columns)
    missing = encoding.missing(values)
    bins = np.zeros(values.shape, np.int8)
    for edge in edges.T:
        bins += values > edge
    bins[missing] = EDGES // 2
    absent = missing | (values < encoding.low) | (values > encoding.high)
    parts = bins, 2 * np.abs(bins - EDGES // 2), absent * np.int8(EDGES)
    sums = np.stack([each.sum(axis=1, dtype=np.int32) for each in parts], axis=-1)
    return np.asarray(sums * UNIT // positions)


def moving_averages(deviations: Integers, start: Integers | int = 0) -> Integers:
    """After each row, times MEMORY: a ← a + deviation - round(a / MEMORY)."""
    averages = deviations.astype(np.int32)
    last = start + MEMORY // 2  # with this half added throughout, a shift rounds to the nearest
    for row in averages:
        row += last
        row -= last >> MEMORY_BITS
        last = row
    return averages - MEMORY // 2
