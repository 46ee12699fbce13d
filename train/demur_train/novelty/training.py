"""Trains the novelty head to tell real rows from synthetic outliers."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_runtime.graph.operations import Dense
from demur_train.networks.parameters import Key, parameters_of, with_parameters
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import optimise
from demur_train.training.quiet_tensorflow import Tensor, tf

# These were set by trial on tables with a class left out.
_STEPS = 1500
_BATCH_SIZE = 128
_LEARNING_RATE = 0.01
_LEAST_SPREAD = 0.3  # of the mean; a faint unit is mostly rounding noise in an integer format
_LEAST_VARIANCE = 0.1  # and so is a faint direction of the standardised sources


def trained_head(
    head: tuple[Dense, ...],
    real: Floats,
    outlying: Floats,
    random: np.random.Generator,
    whiten: bool = False,
) -> tuple[Dense, ...]:
    """The layers that give the log-odds of an outlier, for equally many rows of their sources.

    That logistic loss makes them estimate `log(outliers' density / real rows' density)`.
    To `whiten` the sources while it learns helps with channels that are nearly copies of others.
    """
    both = np.concatenate([real, outlying[::4]])
    mean, spread = both.mean(axis=0), both.std(axis=0)
    usual = np.median(spread) if whiten else spread.mean()
    scaling = np.diag(1 / np.maximum(spread, max(_LEAST_SPREAD * usual, 1e-6)))
    if whiten:
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov((both @ scaling).T)))
        scaling = scaling @ (directions / np.sqrt(variances + _LEAST_VARIANCE) @ directions.T)
    nodes = (replace(head[0], sources=(INPUTS,)), *head[1:])

    def loss(parameters: dict[Key, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        scores = traced(nodes, {INPUTS: tf.concat(batch, axis=0)}, parameters)[head[-1].name]
        of_real, of_outliers = tf.split(scores, 2)
        return tf.reduce_mean(tf.nn.softplus(of_real) + tf.nn.softplus(-of_outliers))

    ((parameters, _),) = optimise(
        loss,
        parameters_of(nodes),
        [((each - mean) @ scaling).astype(np.float32) for each in (real, outlying)],
        epochs=1,
        steps=_STEPS,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        random=random,
        remedy="scale the columns, so that the network's values stay small",
    )
    first, *rest = with_parameters(head, parameters)
    weights = (scaling @ first.weights).astype(np.float32)
    bias = (first.bias - mean @ weights).astype(np.float32)
    return (replace(first, weights=weights, bias=bias), *rest)
