"""The calibration slope and intercept, as studies of clinical prediction models report them."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit, stdtrit

from demur.evaluation.intervals import FEWEST_GROUPS, TAILS, Estimate
from demur_runtime.arrays import Flags, Floats, Integers

_SMALLEST_PROBABILITY = 1e-30  # keeps the log-odds finite where float32 rounded to 0
_WIDEST_SHIFT = 200  # in log-odds; beyond those of any probability above that


def calibration_line(
    probability: Floats, labels: Integers, units: Integers, positive: int | None
) -> dict[str, Estimate]:
    """For the positive class, or with none for each row's likeliest one.

    The slope is b in the logistic regression `logit P(event) = a + b * logit(p)`, and the intercept
    is a with b held at 1. They are 1 and 0 for calibrated probabilities.
    """
    judged = probability.argmax(axis=1) if positive is None else np.full(len(labels), positive)
    chosen = np.arange(probability.shape[1]) == judged[:, None]
    probability = np.maximum(probability.astype(np.float64), _SMALLEST_PROBABILITY)
    log_odds = np.log(probability[chosen] / probability.sum(axis=1, where=~chosen))
    event, slope, intercept = labels == judged, Estimate(), Estimate()
    if event.any() and not event.all():
        design = np.column_stack([np.ones(len(event)), log_odds])
        shift = brentq(
            lambda a: expit(log_odds + a).mean() - event.mean(), -_WIDEST_SHIFT, _WIDEST_SHIFT
        )
        intercept = _with_interval(shift, design[:, :1], expit(log_odds + shift), event, units)
        # Where a threshold parts the events from the rest, the best slope is infinite.
        yes, no = log_odds[event], log_odds[~event]
        if yes.min() < no.max() and no.min() < yes.max():
            line = _logistic_regression(design, event)
            slope = _with_interval(line[1], design, expit(design @ line), event, units)
    return {"calibration_slope": slope, "calibration_intercept": intercept}


def _logistic_regression(design: Floats, event: Flags) -> Floats:
    """The likeliest coefficients. scikit-learn's setting for no penalty differs by its version."""
    signs = np.where(event, 1, -1)
    found = minimize(
        lambda line: -log_expit(signs * (design @ line)).mean(),
        np.zeros(design.shape[1]),
        method="trust-exact",
        jac=lambda line: (expit(design @ line) - event) @ design / len(event),
        hess=lambda line: _information(design, expit(design @ line)) / len(event),
        tol=1e-7,
    )
    return np.asarray(found.x)


def _information(design: Floats, fitted: Floats) -> Floats:
    """Fisher's, of a logistic regression's coefficients."""
    return np.asarray(design.T @ (design * (fitted * (1 - fitted))[:, None]))


def _with_interval(
    value: float, design: Floats, fitted: Floats, event: Flags, units: Integers
) -> Estimate:
    """The coefficient of the last column, with the sandwich estimate of its variance."""
    groups = len(np.unique(units))
    if groups < FEWEST_GROUPS:
        return Estimate(float(value))
    inverse = np.linalg.pinv(_information(design, fitted))
    influence = np.bincount(units, design @ inverse[-1] * (event - fitted))
    reach = stdtrit(groups - 1, TAILS[1]) * np.sqrt(influence @ influence * groups / (groups - 1))
    return Estimate(float(value), [float(value - reach), float(value + reach)])
