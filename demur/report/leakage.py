"""Finds target leakage: a column that alone nearly gives the label, as one recorded later does."""

from typing import NamedTuple

import numpy as np

from demur.data.tables.rows import Rows
from demur_runtime.arrays import Floats, Integers

# These limits are judgements, and none is measured.
_MOST_ROWS = 10_000
_FEWEST_ROWS = 10  # in a bin, and behind a finding
_MOST_BINS_A_CLASS = 24
_NEARLY_ALL = 0.9
_RARE = 0.2
_MUCH_OF_A_CLASS = 0.25


class Leak(NamedTuple):
    column: int
    precision: float  # how often the column's guess is right
    # Of two classes, the column may betray only part of the rare one.
    rare_class: int | None = None
    recall: float = 1.0


def find_leaks(training: Rows, held_out: Rows, categories: Integers) -> list[Leak]:
    """Guess the label from each column by a table of its values, and try that on other rows."""
    training, held_out = (
        rows.take(np.arange(min(len(rows), _MOST_ROWS))) for rows in (training, held_out)
    )
    if len(held_out) < _FEWEST_ROWS:
        return []
    classes = int(max(training.labels.max(), held_out.labels.max())) + 1
    counts = np.bincount(held_out.labels, minlength=classes)
    errors_of_majority, rare = len(held_out) - counts.max(), int(counts.argmin())
    has_rare = classes == 2 and counts[rare] < _RARE * len(held_out)
    prior = np.bincount(training.labels, minlength=classes) / (len(training) + 1)  # breaks ties
    edges, found = _edges(training), []
    for column, count in enumerate(categories):
        cuts = np.arange(count) if count else np.unique(edges[:, column])
        known, new = (_bins(rows.features[:, column], cuts) for rows in (training, held_out))
        table = np.bincount(known * classes + training.labels, minlength=(len(cuts) + 2) * classes)
        guess = (table.reshape(-1, classes) + prior).argmax(axis=1)[new]
        right = guess == held_out.labels
        hits, calls = int(right[guess == rare].sum()), int(np.sum(guess == rare))
        if errors_of_majority >= _FEWEST_ROWS and (
            np.sum(~right) <= (1 - _NEARLY_ALL) * errors_of_majority
        ):
            found.append(Leak(column, float(right.mean())))
        elif has_rare and hits >= max(
            _FEWEST_ROWS, _NEARLY_ALL * calls, _MUCH_OF_A_CLASS * counts[rare]
        ):
            found.append(Leak(column, hits / calls, rare, hits / int(counts[rare])))
    return sorted(found, key=lambda each: -each.precision * each.recall)


def _edges(rows: Rows) -> Floats:
    """Edges × columns. Each class sets some, so that a rare one is cut as finely as the others."""
    edges = []
    for label in np.unique(rows.labels):
        ordered = np.sort(rows.features[rows.labels == label], axis=0)  # missing values come last
        present = np.sum(~np.isnan(ordered), axis=0)
        bins = min(len(ordered) // _FEWEST_ROWS + 1, _MOST_BINS_A_CLASS)
        edges.append(np.take_along_axis(ordered, np.arange(bins)[:, None] * present // bins, 0))
    return np.concatenate(edges)


def _bins(values: Floats, cuts: Floats) -> Integers:
    """Missing values get the last bin."""
    return np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values, side="right"))
