"""Fits the drift monitor's constants to the training rows, in the order in which they came."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.baseline import (
    EDGES,
    LOCATION,
    MEMORY,
    RELATION,
    SCORES,
    SLOPE_ONE,
    UNIT,
    Baseline,
    moving_averages,
    scores,
)
from demur_runtime.graph import Graph

# Evenly spaced for a normal column, where a bin is then 0.6 standard deviations wide.
_QUANTILES = [NormalDist().cdf(z) for z in np.linspace(-2.1, 2.1, EDGES)]

# A limit is the largest of four. The numbers were set by trial, on simulated logs and on the
# tables of benchmarks/monitoring.py that are not marked as unseen there.
_STANDARD_ERRORS = 5.6  # of an average; a normal tail of 1e-8
_ERRORS_FOR_SKEWNESS = 2.5  # half of (5.6² - 1) / 6, since that expansion overshoots so far out
_UNCERTAINTY = 4  # the variance of a training mean counts so many times, since its error lasts
_LONG_MEMORY = 1.5  # a real log also wanders slowly, so its mean is less sure than AR(1) says
_SMALLEST_SHIFT = 0.5  # in standard deviations of the score; less is no reason for an alarm
_SMALLEST_CHANGES = (0.5, 0.8, 1.0, 0.5)  # in scores, for columns that hardly vary: 1 row in 8
# Binning alone parts two near copies by one bin, for as long as a slow signal rests between their
# edges. So over this range of inflation, a relation's smallest change rises to more than a bin.
_SLOW, _SMALLEST_SLOW_RELATION = (2, 6), 1.1
_PEAK_MARGIN = 2.0  # times the farthest that the average went on the training rows

_BATCH, _FEWEST_BATCHES = 32, 30  # longer batches would take a file sorted by class for a log
_FEWEST_ROWS_OF_AN_ANSWER = 10  # with fewer, its means would be noise, and tell of single rows
# These bound time and memory.
_MOST_VALUES, _MOST_ROWS, _FEWEST_ROWS = 8_000_000, 100_000, 1024
_STRETCH = 4 * MEMORY
_MOST_VALUES_FOR_EDGES = 50_000
_PARTNER_BLOCK = 1024  # a partner is sought among this many neighbouring columns


def fit_baseline(graph: Graph, features: Floats) -> Baseline:
    """`features` are in the order of time, or of the user's file."""
    encoding, features = graph.encoding, _stretches(features)
    values = features.reshape(-1, encoding.columns)
    values = values[np.random.default_rng(0).permutation(len(values))[:_MOST_VALUES_FOR_EDGES]]
    usable = ~encoding.missing(values) & np.isfinite(values)
    edges = np.array([_edges(each[kept]) for each, kept in zip(values.T, usable.T, strict=True)])
    scored = scores(features, edges, encoding)
    answers = graph.choose(graph.run(features).probability)
    means = _means(scored, answers, graph.task.widths[1])
    deviations = scored - means[answers]
    partners, slopes = _partners(deviations[..., LOCATION])
    draft = Baseline(edges, means, partners, slopes, np.ones((len(edges), SCORES + 1), np.int32))
    return replace(draft, limits=_limits(draft, deviations))


def _stretches(features: Floats) -> Floats:
    """Of many rows, evenly spaced stretches, in which neighbours stay together."""
    most = np.clip(_MOST_VALUES // features.shape[1], _FEWEST_ROWS, _MOST_ROWS)
    if len(features) <= most:
        return features
    length = min(_STRETCH, most // 32)  # so that a file sorted by class shows its classes
    starts = np.linspace(0, len(features) - length, most // length).astype(int)
    return np.asarray(features[(starts[:, None] + np.arange(length)).ravel()])


def _edges(values: Floats) -> Floats:
    """Edges lie halfway between distinct values, and around a value that many rows share."""
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    if len(distinct) > 1:
        halfway = (distinct[:-1] + distinct[1:]) / 2
        between = np.r_[2 * distinct[0] - halfway[0], halfway, 2 * distinct[-1] - halfway[-1]]
        edges = between[np.searchsorted((np.cumsum(counts) - counts / 2) / len(values), _QUANTILES)]
    else:
        only = distinct.sum()
        edges = only + np.repeat([-1e-3, 1e-3], EDGES // 2) * (abs(only) or 1)
    largest = np.finfo(np.float32).max
    return np.asarray(edges.clip(-largest, largest), np.float32)


def _means(scored: Integers, answers: Integers, count: int) -> Integers:
    means = np.tile(scored.mean(axis=0), (count, 1, 1))
    for answer in np.flatnonzero(np.bincount(answers) >= _FEWEST_ROWS_OF_AN_ANSWER):
        means[answer] = scored[answers == answer].mean(axis=0)
    return np.asarray(means.round(), np.int32)


def _partners(locations: Integers) -> tuple[Integers, Integers]:
    """For each column, the one that it correlates with most, and its regression slope on that."""
    partners, slopes = [], []
    for first in range(0, locations.shape[1], _PARTNER_BLOCK):
        block = locations[:, first : first + _PARTNER_BLOCK].astype(np.float64)
        products = block.T @ block
        squares = products.diagonal() + 1
        np.fill_diagonal(products, 0)
        best = (products**2 / squares).argmax(axis=1)
        partners.append(first + best)
        slopes.append(products[np.arange(len(best)), best] / squares[best])
    whole = (np.concatenate(slopes).clip(-1, 1) * SLOPE_ONE).round()
    return np.concatenate(partners).astype(np.int32), whole.astype(np.int32)


def _limits(draft: Baseline, deviations: Integers) -> Integers:
    each = draft.statistics(deviations).astype(np.float32)
    each -= each.mean(axis=0)
    spread = np.maximum(np.sqrt(np.mean(each * each, axis=0)), 1)
    each /= spread
    inflation = _inflation(each)
    # Rare values come in longer runs than a sample shows, so each score takes the inflation of its
    # column, and of the table. A relation does so as far as the partner leaves the column free.
    shared = inflation[:, :SCORES].max(axis=1)
    shared = np.maximum(shared, np.median(shared))
    inflation[:, :SCORES] = shared[:, None]
    free = (spread[:, RELATION] / spread[:, LOCATION]) ** 2
    inflation[:, RELATION] = np.maximum(inflation[:, RELATION], shared * free)
    # An average with the weight w has w / 2 times the variance of independent rows, and
    # √(8 w / 9) times their skewness, which lengthens its tail (Cornish and Fisher).
    of_training = _UNCERTAINTY * inflation**_LONG_MEMORY / len(each)
    error = np.sqrt(inflation / (2 * MEMORY) + of_training)
    skewness = np.abs(np.mean(each * each * each, axis=0)) * np.sqrt(inflation * 8 / 9 / MEMORY)
    by_chance = (_STANDARD_ERRORS + _ERRORS_FOR_SKEWNESS * skewness) * error
    changes = np.tile(_SMALLEST_CHANGES, (len(shared), 1))
    changes[:, RELATION] = np.interp(shared, _SLOW, (changes[0, RELATION], _SMALLEST_SLOW_RELATION))
    least = np.maximum(spread * np.maximum(by_chance, _SMALLEST_SHIFT), changes * UNIT)
    peaks = np.abs(draft.statistics(moving_averages(deviations))).max(axis=0)
    return np.asarray(np.maximum(least * MEMORY, _PEAK_MARGIN * peaks).clip(max=0xFFFF), np.int32)


def _inflation(standardised: Floats) -> Floats:
    """How many times alike neighbours raise the variance of an average, by two estimates.

    One is from the means of batches of rows. The other reaches further, by taking the correlation r
    of neighbours to fade as in an AR(1) series: (1 + q) / (1 - q), with q = r (1 - 1 / MEMORY).
    """
    rows = len(standardised)
    size = int(np.clip(rows // _FEWEST_BATCHES, 1, _BATCH))
    batches = standardised[: rows // size * size].reshape(-1, size, *standardised.shape[1:])
    by_batches = np.mean(batches.mean(axis=1) ** 2, axis=0) * size
    q = np.sum(standardised[1:] * standardised[:-1], axis=0) / rows * (1 - 1 / MEMORY)
    return np.asarray(np.maximum(by_batches, (1 + q) / (1 - q)).clip(min=1))
