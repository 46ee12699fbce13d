"""Fits the drift monitor's constants to the training rows, in the order in which they came."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.baseline import (
    EDGES,
    LOCATION,
    MEMORY,
    SCORES,
    SLOPE_ONE,
    UNIT,
    Baseline,
    answer_count,
    answer_indexes,
    moving_averages,
    scores,
)
from demur_runtime.graph import Graph

# Evenly spaced for a normal column, where a bin is then 0.6 standard deviations wide.
_QUANTILES = [NormalDist().cdf(z) for z in np.linspace(-2.1, 2.1, EDGES)]

# A limit is the largest of four. The numbers were set by trial on the tables of
# benchmarks/monitoring.py that are not marked as unseen there.
_STANDARD_ERRORS = 5.6  # of an average of independent rows; a normal tail of 1e-8
_UNCERTAINTY = 4  # the variance of a training mean counts so many times, since its error lasts
_SMALLEST_SHIFT = 0.5  # in standard deviations of the score; less is no reason for an alarm
_SMALLEST_CHANGES = (0.5, 0.8, 1.0, 0.5)  # in scores, for columns that hardly vary: 1 row in 8
_PEAK_MARGIN = 2.0  # times the farthest that the average went on the training rows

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
    answers = answer_indexes(graph, graph.run(features).probability)
    means = _means(scored, answers, answer_count(graph))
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
    # An average with the weight w has w / 2 times the variance of independent rows.
    error = np.sqrt(1 / (2 * MEMORY) + _UNCERTAINTY / len(deviations))
    deviation = draft.statistics(deviations).std(axis=0)
    independent = deviation * max(_STANDARD_ERRORS * error, _SMALLEST_SHIFT)
    least = np.maximum(independent, np.multiply(_SMALLEST_CHANGES, UNIT)) * MEMORY
    peaks = np.abs(draft.statistics(moving_averages(deviations))).max(axis=0)
    return np.asarray(np.maximum(least, _PEAK_MARGIN * peaks).clip(max=0xFFFF), np.int32)
