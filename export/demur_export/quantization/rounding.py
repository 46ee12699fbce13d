"""Rounds a layer's weights to 8 bits, refitted to the codes that the layer will be given."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations import Conv, Layer
from demur_runtime.graph.operations.sliding import taps
from demur_runtime.graph.quantization import Quantization

FINER = 128  # how much finer a second weight's steps are than the first one's

_LEVELS = np.arange(127, 111, -1)  # the codes that are tried for an output's largest weight
_LARGEST_BIAS = 2**29  # leaves room for the products in a 32-bit sum
_MULTIPLIERS = (2.0**-24, 127.0)  # within the shifts that TFLite's kernels allow
_MOST_PATCHES = 16_384
# Of the inputs' mean variance. It keeps the weights of rare inputs near their trained values.
_DAMPING = 3e-3


class Source(NamedTuple):
    """A value that a layer reads, on the calibration rows."""

    exact: Floats  # in the float graph
    rounded: Floats  # in the integer graph so far
    scale: float


def rounded_layer(
    layer: Layer,
    sources: list[Source],
    result: Quantization,
    importance: Floats,
    fine: bool = False,
) -> Layer:
    """The quantised layer whose sums are closest to the float layer's, on rows so weighted.

    A source has a members' axis if the layer has, and no other. A `fine` dense layer gets second
    weights after its first ones, for copies of its sources whose scales are `FINER` times larger.
    """
    if layer.members:
        members = [
            rounded_layer(
                layer.member(i),
                [Source(each.exact[i], each.rounded[i], each.scale) for each in sources],
                result,
                importance,
                fine,
            )
            for i in range(layer.members)
        ]
        arrays = {
            field: np.stack([getattr(member, field) for member in members])
            for field in ("weights", "bias", "weight_scales")
        }
        return replace(members[0], members=layer.members, **arrays)  # type: ignore[arg-type]

    scales = np.concatenate([np.full(each.exact.shape[-1], each.scale) for each in sources])
    exact = np.concatenate([each.exact for each in sources], axis=-1) / scales
    steps = np.concatenate([each.rounded for each in sources], axis=-1) / scales
    groups = 1
    if isinstance(layer, Conv):
        groups, scales = layer.groups, scales[:1]
        (exact, rows), (steps, _) = sampled_patches(layer, exact), sampled_patches(layer, steps)
        importance = importance[rows]
    # In steps of the sources and of the result, with the groups on the second axis.
    wanted = layer.weights * scales[:, None] / result.scale
    wanted = wanted.reshape(-1, groups, len(layer.bias) // groups)
    exact, steps = (each.reshape(len(each), -1, groups, 1) for each in (exact, steps))
    biases = layer.bias.reshape(groups, -1) / result.scale
    parts = [
        _fitted(steps[:, :, i, 0], exact[:, :, i, 0], wanted[:, i], biases[i], importance, fine)
        for i in range(groups)
    ]
    weights, bias, multiplier = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    weight_scales = (multiplier * result.scale / sources[0].scale).astype(np.float32)
    sum_scales = weight_scales.astype(np.float64) * sources[0].scale
    weights = weights.reshape(layer.weights.shape)
    if fine:
        weights = np.concatenate([np.round(weights), weights - np.round(weights)])
        scales = np.tile(scales, 2)
    return replace(
        layer,
        weights=weights * sum_scales / scales[:, None],
        bias=bias * sum_scales,
        weight_scales=weight_scales,
        quantization=result,
    )


def sampled_patches(layer: Conv, image: Floats) -> tuple[Floats, Integers]:
    """At a sample of positions, what each group reads, as inputs × groups; and each one's row."""
    read = taps(image, layer.size, layer.stride, layer.padding, layer.dilation)
    places = read[0].shape[:-1]
    count = int(np.prod(places))
    chosen = np.random.default_rng(0).choice(count, min(count, _MOST_PATCHES), replace=False)
    index = np.unravel_index(chosen, places)
    patches = np.stack([tap[index] for tap in read], axis=1)
    return patches.reshape(len(chosen), len(read), layer.groups, -1).swapaxes(2, 3), index[0]


def _fitted(
    steps: Floats, exact: Floats, weights: Floats, bias: Floats, importance: Floats, fine: bool
) -> tuple[Floats, Floats, Floats]:
    """Whole weights and bias, and the multiplier that takes their sums to `exact @ weights + bias`.

    Least squares first takes up what earlier layers lost.
    """
    shares = importance / importance.sum()
    target, mean = exact @ weights + bias, shares @ steps
    centered = steps - mean
    weighted = centered.T * shares
    covariance = weighted @ centered
    # With few rows for each input, the weights would be fitted to those rows alone.
    damping = max(_DAMPING, min((len(mean) * shares @ shares) ** 2, 1))
    covariance += np.eye(len(mean)) * max(damping * covariance.diagonal().mean(), 1e-3)
    weights = weights + np.linalg.solve(covariance, weighted @ (target - centered @ weights))

    mean_output = shares @ target
    multiplier = _multiplier(weights, covariance.diagonal(), mean_output)
    whole = _gptq(weights / multiplier, covariance, FINER if fine else 1)
    return whole, np.round(mean_output / multiplier - mean @ whole), multiplier


def _gptq(wanted: Floats, covariance: Floats, parts: int) -> Floats:
    """Inputs are rounded in turn, and the later ones make up for each error (Frantar, 2023)."""
    order = np.argsort(-covariance.diagonal(), kind="stable")
    factor = np.linalg.cholesky(np.linalg.inv(covariance[np.ix_(order, order)])).T
    whole, errors = np.empty_like(wanted), np.empty_like(wanted)
    for place, index in enumerate(order):
        pending = wanted[index] - factor[:place, place] @ errors[:place]
        whole[index] = np.clip(np.round(pending * parts) / parts, -127, 127)
        errors[place] = (pending - whole[index]) / factor[place, place]
    return whole


def _multiplier(weights: Floats, variance: Floats, mean_output: Floats) -> Floats:
    """For each output, the one among a few with which plain rounding errs least."""
    least = np.maximum(np.abs(mean_output) / _LARGEST_BIAS, _MULTIPLIERS[0])
    candidates = (np.abs(weights).max(axis=0) / _LEVELS[:, None]).clip(least, _MULTIPLIERS[1])
    errors = [variance @ (np.round(weights / each) * each - weights) ** 2 for each in candidates]
    return np.asarray(candidates[np.argmin(errors, axis=0), np.arange(weights.shape[1])])
