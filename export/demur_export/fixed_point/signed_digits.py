"""Rounds weights to sums of few powers of two, since each term costs an adder in logic."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations import Dense, round_to_grid

_BEAM = 32
_MOST_SEARCHED = 12_000  # weights in a layer
_FINEST = 2.0**-28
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
    step = max(2.0 ** (math.frexp(float(np.abs(weights).max()))[1] + 2 - bits), _FINEST)
    search = _unit_by_unit if np.count_nonzero(weights) <= _MOST_SEARCHED else _all_units_at_once
    for member in np.ndindex(bias.shape[:-1]):
        seen = inputs[member] if inputs.ndim > 2 else inputs
        wanted = np.vstack([weights[member], bias[member]]) / step
        found = search(wanted, seen, sensitivity[member], prices / step**2, bits) * step
        weights[member], bias[member] = found[:-1], found[-1]
    return replace(layer, weights=weights, bias=round_to_grid(bias, bias_fraction))


def _unit_by_unit(
    wanted: Floats, inputs: Floats, sensitivity: Floats, prices: Floats, bits: int
) -> Floats:
    """Whole numbers for all rows but the last, which is the bias, by a beam search."""
    found = np.zeros_like(wanted)
    for unit, column in enumerate(wanted.T):
        used = np.append(np.flatnonzero(column[:-1]), len(prices))
        order, factor = _ordered_factor(inputs[:, used], sensitivity[:, unit])
        used = used[order]
        paths, costs = column[None, used], np.zeros(1)
        for place, price in enumerate(prices[used[:-1]]):
            errors, digits = _options(paths[:, place], factor[place, place], bits)
            totals = (costs[:, None] + errors**2 + price * digits).ravel()
            best = totals.argsort(kind="stable")[:_BEAM]
            paths, costs = paths[best // errors.shape[1]], totals[best]
            paths[:, place:] -= errors.ravel()[best, None] * factor[place, place:]
        found[used, unit] = paths[0]
    found[:-1] = np.round(found[:-1])
    return found


def _all_units_at_once(
    wanted: Floats, inputs: Floats, sensitivity: Floats, prices: Floats, bits: int
) -> Floats:
    """The same, greedily and with one curvature for all units, which is far quicker."""
    order, factor = _ordered_factor(inputs, sensitivity.mean(axis=1))
    shares = (sensitivity.mean(axis=0) / (sensitivity.mean() + 1e-9)).clip(_SHARED_SENSITIVITY)
    paths, units = wanted[order], np.arange(wanted.shape[1])
    for place, price in enumerate(prices[order[:-1]]):
        errors, digits = _options(paths[place], factor[place, place], bits)
        best = (shares[:, None] * errors**2 + price * digits).argmin(axis=1)
        paths[place:] -= factor[place, place:, None] * errors[units, best]
    paths[:-1] = np.round(paths[:-1])
    return paths[np.argsort(order)]


def _ordered_factor(inputs: Floats, sensitivity: Floats) -> tuple[Integers, Floats]:
    """The inputs from the weightiest to the bias's, and the root of their inverse curvature."""
    typical = float(sensitivity.mean()) + 1e-9
    weighted = inputs * np.sqrt(sensitivity + _SHARED_SENSITIVITY * typical)[:, None]
    curvature = (weighted.T @ weighted).astype(np.float64) / len(inputs)
    # With few rows for each input, it would be fitted to those rows alone.
    damping = np.clip((inputs.shape[1] / len(inputs)) ** 2, *_DAMPING)
    curvature += np.diag(damping * np.diag(curvature) + _UNSEEN * typical)
    order = np.append(np.argsort(-np.diag(curvature)[:-1], kind="stable"), len(curvature) - 1)
    return order, np.linalg.cholesky(np.linalg.inv(curvature[np.ix_(order, order)])).T


def _options(wanted: Floats, pivot: float, bits: int) -> tuple[Floats, Floats]:
    """For each wanted number, the scaled error and the digits of each candidate."""
    codes, digits = _candidates(bits)
    cell = np.minimum(np.maximum(wanted + len(codes) // 2, 0), len(codes) - 1).astype(int)
    return (wanted[:, None] - codes[cell]) / pivot, digits[cell]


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
            digits.append(np.where((index >= 0) & (index < len(alike)), count, 1e30))
    return np.stack(codes, axis=1), np.stack(digits, axis=1)


def signed_digits(numbers: Integers) -> Integers:
    """The fewest powers of two, added or subtracted, that give each number."""
    size = np.abs(numbers)
    return np.asarray(np.bitwise_count(3 * size ^ size), dtype=np.int64)
