"""The calibration slope and intercept, as studies of clinical prediction models report them."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, stdtrit
from sklearn.linear_model import LogisticRegression

from demur.evaluation.intervals import FEWEST_GROUPS, TAILS, Estimate
from demur_runtime.arrays import Flags, Floats, Integers

_SMALLEST_PROBABILITY = 1e-30  # keeps the log-odds finite where float32 rounded to 0
_WIDEST_SHIFT = 200  # in log-odds; beyond those of any probability above that
_NO_PENALTY = 1e12  # as scikit-learn's C, since its name for no penalty differs between versions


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
            fit = LogisticRegression(C=_NO_PENALTY, tol=1e-7, max_iter=1000)
            fitted = fit.fit(design[:, 1:], event).predict_proba(design[:, 1:])[:, 1]
            slope = _with_interval(fit.coef_[0, 0], design, fitted, event, units)
    return {"calibration_slope": slope, "calibration_intercept": intercept}


def _with_interval(
    value: float, design: Floats, fitted: Floats, event: Flags, units: Integers
) -> Estimate:
    """The coefficient of the last column, with the sandwich estimate of its variance."""
    groups = len(np.unique(units))
    if groups < FEWEST_GROUPS:
        return Estimate(float(value))
    information = design.T @ (design * (fitted * (1 - fitted))[:, None])
    influence = np.bincount(units, design @ np.linalg.pinv(information)[-1] * (event - fitted))
    reach = stdtrit(groups - 1, TAILS[1]) * np.sqrt(influence @ influence * groups / (groups - 1))
    return Estimate(float(value), [float(value - reach), float(value + reach)])
