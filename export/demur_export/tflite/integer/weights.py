"""Rounds a layer's weights to 8 bits, refitting it with the rounding in place."""

from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats

_LEVELS = np.arange(127, 111, -1)  # codes to try for an output's largest weight
_LARGEST_BIAS = 2**29
_LEAST_MULTIPLIER = 2.0**-24


class Rounded(NamedTuple):
    weights: Floats
    bias: Floats
    multiplier: Floats


def round_layer(codes: Floats, weights: Floats, target: Floats, damping: float) -> Rounded:
    """Whole weights for which `(codes @ weights + bias) * multiplier` is closest to `target`.

    Least squares first takes up what earlier layers lost. Then inputs are rounded one at a time,
    and those still to come make up for each one's error, as in GPTQ (Frantar and others, 2023).
    """
    mean = codes.mean(axis=0)
    centered = codes - mean
    covariance = centered.T @ centered / len(codes)
    covariance += np.eye(len(mean)) * max(damping * covariance.diagonal().mean(), 1e-3)
    order = np.argsort(-covariance.diagonal(), kind="stable")
    inverse = np.linalg.inv(covariance)
    weights = weights + inverse @ (centered.T @ (target - centered @ weights) / len(codes))

    multiplier = _multiplier(weights, covariance.diagonal(), target.mean(axis=0))
    carry = np.linalg.cholesky(inverse[np.ix_(order, order)]).T
    pending, whole = (weights / multiplier)[order], np.empty_like(weights)
    for place, index in enumerate(order):
        whole[index] = np.clip(np.round(pending[place]), -127, 127)
        error = (pending[place] - whole[index]) / carry[place, place]
        pending[place + 1 :] -= np.outer(carry[place, place + 1 :], error)
    return Rounded(whole, np.round(target.mean(axis=0) / multiplier - mean @ whole), multiplier)


def _multiplier(weights: Floats, variance: Floats, mean_output: Floats) -> Floats:
    candidates = np.abs(weights).max(axis=0) / _LEVELS[:, None]
    least = np.maximum(np.abs(mean_output) / _LARGEST_BIAS, _LEAST_MULTIPLIER)
    candidates = np.maximum(candidates, least).astype(np.float32)
    errors = [variance @ (np.round(weights / each) * each - weights) ** 2 for each in candidates]
    return np.asarray(candidates[np.argmin(errors, axis=0), np.arange(weights.shape[1])])
