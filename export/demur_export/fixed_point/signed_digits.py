"""Rounds weights to sums of few powers of two, since each term costs an adder in logic."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.operations import Dense, round_to_grid

_BEAM = 32
_DAMPING = (2e-4, 0.05)  # the least and the most
_SHARED_SENSITIVITY = 0.03  # lets rows on which a unit is idle count a little
_UNSEEN = 1e-4  # the mean square assumed of an input that no row sets


def with_few_digits(
    layer: Dense, inputs: Floats, sensitivity: Floats, prices: Floats, bits: int, bias_fraction: int
) -> Dense:
    """The layer with only the digits that save more loss than their input's price.

    An error `e` in a unit's sum, on a row, adds `sensitivity * e ** 2` to the loss. Weights are
    rounded one by one, and the others of the unit make up for each error, as in GPTQ (Frantar et
    al., 2023). All fit a signed integer of `bits` bits, on one grid.
    """
    weights, bias = layer.weights.astype(np.float64), layer.bias.astype(np.float64)
    inputs = np.concatenate([inputs, np.ones_like(inputs[..., :1])], axis=-1)
    limit = 2.0 ** (math.frexp(float(np.abs(weights).max()))[1] + 1)
    finest = limit / 2 ** (bits - 1)
    for *member, unit in np.ndindex(bias.shape):
        column = weights[(*member, slice(None), unit)]
        used = np.flatnonzero(column)
        seen = (inputs[tuple(member)] if inputs.ndim > 2 else inputs)[:, np.append(used, -1)]
        curvature = _curvature(seen, sensitivity[(*member, slice(None), unit)])
        order = np.append(np.argsort(-np.diag(curvature)[:-1], kind="stable"), len(used))
        factor = np.linalg.cholesky(np.linalg.inv(curvature[np.ix_(order, order)])).T
        used = used[order[:-1]]
        wanted = np.append(column[used], bias[(*member, unit)])
        found = _cheapest(wanted / finest, factor / finest, prices[used], bits) * finest
        column[used], bias[(*member, unit)] = found[:-1], found[-1]
    return replace(layer, weights=weights, bias=round_to_grid(bias, bias_fraction))


def _curvature(inputs: Floats, sensitivity: Floats) -> Floats:
    typical = float(sensitivity.mean()) + 1e-9
    weighted = inputs * np.sqrt(sensitivity + _SHARED_SENSITIVITY * typical)[:, None]
    curvature: Floats = (weighted.T @ weighted).astype(np.float64) / len(inputs)
    # With few rows for each input, it would be fitted to those rows alone.
    damping = np.clip((inputs.shape[1] / len(inputs)) ** 2, *_DAMPING)
    curvature += np.diag(damping * np.diag(curvature) + _UNSEEN * typical)
    return curvature


def _cheapest(wanted: Floats, factor: Floats, prices: Floats, bits: int) -> Floats:
    """Whole numbers for all but the last of `wanted`, by a beam search over their order."""
    codes, digits = _candidates(bits)
    most = len(codes) // 2
    paths, costs = wanted[None, :].copy(), np.zeros(1)
    for place, price in enumerate(prices):
        now, pivot = paths[:, place], factor[place, place]
        cell = np.minimum(np.maximum(now + most, 0), len(codes) - 1).astype(int)
        options = codes[cell]
        errors = (now[:, None] - options) / pivot
        totals = (costs[:, None] + errors**2 + price * digits[cell]).ravel()
        best = totals.argsort(kind="stable")[:_BEAM]
        paths, costs = paths[best // options.shape[1]], totals[best]
        paths[:, place:] -= errors.ravel()[best, None] * factor[place, place:]
    return np.append(np.round(paths[0, :-1]), paths[0, -1])


@cache
def _candidates(bits: int) -> tuple[Floats, Floats]:
    """For each integer, the nearest ones below and above it with each number of digits."""
    numbers = np.arange(1 - 2 ** (bits - 1), 2 ** (bits - 1))
    counts = signed_digits(numbers)
    codes, digits = [np.zeros(len(numbers))], [np.zeros(len(numbers))]
    for count in range(1, bits // 2 + 1):
        alike = numbers[counts == count]
        above = np.searchsorted(alike, numbers, side="right")
        for index in (above - 1, above):
            codes.append(alike.take(index, mode="clip"))
            digits.append(np.where((index >= 0) & (index < len(alike)), count, 1e12))
    return np.stack(codes, axis=1), np.stack(digits, axis=1)


def signed_digits(numbers: Integers) -> Integers:
    """The fewest powers of two, added or subtracted, that give each number."""
    size = np.abs(numbers)
    return np.asarray(np.bitwise_count(3 * size ^ size), dtype=np.int64)
