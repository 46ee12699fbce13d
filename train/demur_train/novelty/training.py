"""Trains the novelty head to tell real rows from synthetic outliers."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_runtime.graph.operations import Dense
from demur_train.networks.parameters import Key, parameters_of, with_parameters
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import Name, optimise
from demur_train.training.quiet_tensorflow import Tensor, tf

# These were set by trial on tables with a class left out.
_STEPS = 1500
_BATCH_SIZE = 128
_LEARNING_RATE = 0.01
_LEAST_SPREAD = 0.3  # of the median; a faint unit is mostly rounding noise in an integer format
_LEAST_VARIANCE = 0.1  # and so is a faint direction of the standardised sources


def fit_log_odds(
    score: Callable[[dict[Name, Tensor], Tensor], Tensor],
    start: Mapping[Name, Floats],
    real: Floats,
    outlying: Floats,
    random: np.random.Generator,
    *,
    steps: int,
    learning_rate: float,
    real_weight: float = 1.0,
) -> dict[Name, Floats]:
    """The parameters with which `score` gives the log-odds of an outlier, for equally many rows.

    The logistic loss makes it estimate `log(outliers' density / real rows' density)`.
    """

    def loss(parameters: dict[Name, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        of_real, of_outliers = tf.split(score(parameters, tf.concat(batch, axis=0)), 2)
        return tf.reduce_mean(real_weight * tf.nn.softplus(of_real) + tf.nn.softplus(-of_outliers))

    ((parameters, _),) = optimise(
        loss,
        start,
        [real.astype(np.float32), outlying.astype(np.float32)],
        epochs=1,
        steps=steps,
        batch_size=_BATCH_SIZE,
        learning_rate=learning_rate,
        random=random,
        remedy="scale the columns, so that the network's values stay small",
    )
    return parameters


def trained_head(
    head: tuple[Dense, ...], real: Floats, outlying: Floats, random: np.random.Generator
) -> tuple[Dense, ...]:
    """An image's novelty layers, fitted to rows of their sources.

    Those are whitened while it learns, which helps with channels that are nearly copies of others.
    """
    both = np.concatenate([real, outlying[::4]])
    mean, spread = both.mean(axis=0), both.std(axis=0)
    scaling = np.diag(1 / np.maximum(spread, max(_LEAST_SPREAD * np.median(spread), 1e-6)))
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov((both @ scaling).T)))
    scaling = scaling @ (directions / np.sqrt(variances + _LEAST_VARIANCE) @ directions.T)
    nodes = (replace(head[0], sources=(INPUTS,)), *head[1:])

    def score(parameters: dict[Key, Tensor], rows: Tensor) -> Tensor:
        return traced(nodes, {INPUTS: rows}, parameters)[head[-1].name]

    real, outlying = ((each - mean) @ scaling for each in (real, outlying))
    start = parameters_of(nodes)
    parameters = fit_log_odds(
        score, start, real, outlying, random, steps=_STEPS, learning_rate=_LEARNING_RATE
    )
    first, *rest = with_parameters(head, parameters)
    weights = (scaling @ first.weights).astype(np.float32)
    bias = (first.bias - mean @ weights).astype(np.float32)
    return (replace(first, weights=weights, bias=bias), *rest)
