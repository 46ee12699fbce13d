"""Rounds a layer's weights to sums of few powers of two, since each term is an adder in logic."""

import numpy as np

from demur_runtime.arrays import Floats

_MOST_DIGITS = 5  # which hold a weight to about one part in 10,000
_BEAM = 24  # on MAGIC and Letter, 8 took about 2% more logic
_MOST_WORK = 1e9  # multiply-adds for a curvature of each unit; a larger layer's units share one
_MOST_BEAM_WORK = 1e6  # units times the square of the inputs; a larger layer is rounded greedily
_DAMPING = (2e-4, 0.05)  # the least and the most, as a share of the curvature's diagonal
_UNSEEN = 1e-4  # the mean square assumed of an input that no row sets


def with_few_digits(
    weights: Floats, inputs: Floats, sums: Floats, sensitivity: Floats, prices: Floats
) -> Floats:
    """The weights of inputs × units that minimise

        mean(sensitivity * (inputs @ weights - sums) ** 2) + prices @ digits

    The last input is constant, and its weight, the bias, is not rounded. Least squares first takes
    up what earlier layers lost. Then weights are rounded in turn, and the unit's others make up for
    each error, as in GPTQ (Frantar et al., 2023), with a beam search over the choices.
    """
    (rows, size), units = inputs.shape, weights.shape[1]
    scale, weighting = np.ones((units, 1, 1)), sensitivity.T
    if rows * size**2 * units > _MOST_WORK:
        scale = (sensitivity.mean(axis=0) / sensitivity.mean())[:, None, None]
        weighting = sensitivity.mean(axis=1)[None]
    single = inputs.astype(np.float32)
    weighted = (single * np.sqrt(each, dtype=np.float32)[:, None] for each in weighting)
    curvature = np.stack([each.T @ each for each in weighted], dtype=np.float64) / rows
    # With few rows for each input, the weights would be fitted to those rows alone.
    damping, diagonal = np.clip((size / rows) ** 2, *_DAMPING), np.einsum("uii->ui", curvature)
    diagonal += damping * diagonal + _UNSEEN * weighting.mean(axis=1)[:, None]
    inverse = np.linalg.inv(curvature)
    gradient = (weighting * (sums - inputs @ weights).T) @ inputs / rows
    wanted = weights.T + (inverse @ gradient[..., None])[..., 0]

    # The inputs of most weight go first, while most others are left to make up for them.
    order = np.c_[np.argsort(-diagonal[:, :-1], kind="stable"), np.full(len(diagonal), size - 1)]
    inverse = inverse[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None]]
    factor = np.linalg.cholesky(inverse).swapaxes(1, 2)
    unit, beam = np.arange(units)[:, None], _BEAM if units * size**2 <= _MOST_BEAM_WORK else 1
    paths, costs = wanted[unit, order][:, None], np.zeros((units, 1))  # units × beam × inputs
    for place in range(size - 1):
        options, digits = _options(paths[..., place])
        errors = (paths[..., place, None] - options) / factor[:, place, place, None, None]
        totals = costs[..., None] + scale * errors**2 + prices[order[:, place], None, None] * digits
        best = np.argsort(totals.reshape(units, -1), kind="stable")[:, :beam]
        chosen = unit, best // len(digits), best % len(digits)
        paths, costs = paths[chosen[:2]], totals[chosen]
        paths[..., place:] -= errors[chosen][..., None] * factor[:, None, place, place:]
        paths[..., place] = options[chosen]
    return np.asarray(paths[unit, 0, np.argsort(order)].T)


def _options(wanted: Floats) -> tuple[Floats, Floats]:
    """Zero, and a number on either side for each count of digits, on a last axis; the counts."""
    taken = np.zeros_like(wanted)
    options = [taken]
    for _ in range(_MOST_DIGITS):
        mantissa, exponent = np.frexp(wanted - taken)
        power = np.ldexp(np.sign(mantissa) / 2, exponent)
        options += [taken + power, taken + 2 * power]
        taken = np.where(np.abs(mantissa) < 0.75, *options[-2:])
    return np.stack(options, axis=-1), np.ceil(np.arange(len(options)) / 2)
