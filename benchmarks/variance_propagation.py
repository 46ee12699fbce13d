"""Uncertainty without sampling: means and variances, carried through a dropout teacher."""

import numpy as np
from scipy.stats import norm

from demur_runtime.graph.operations import softmax


def propagated(teacher, inputs):
    """Probabilities and uncertainties, with hidden units taken as independent and normal."""
    mean, variance = inputs.astype(np.float64), 0.0
    (graph,) = teacher.graphs
    rates = {dropout.node: dropout.rate for dropout in graph.posterior}
    for layer in (node for node in graph.nodes if node.macs):
        rate = rates.get(layer.sources[0], 0.0)
        variance = (variance + rate * mean**2) / (1 - rate)
        mean = mean @ layer.weights + layer.bias
        if layer.relu:
            mean, variance = _rectified(mean, variance @ layer.weights**2)
    # The logits keep their covariance, and the softmax is taken as linear around their mean.
    probability, weights = softmax(mean), layer.weights
    slopes = weights - (probability @ weights.T)[:, :, None]  # of log probability, by hidden unit
    spread = probability * np.sqrt(np.einsum("rh,rhc->rc", variance, slopes**2))
    return probability, np.minimum(spread, np.sqrt(probability * (1 - probability)))


def _rectified(mean, variance):
    """The mean and variance of a normal variable after a ReLU."""
    deviation = np.sqrt(variance) + 1e-12
    above, density = norm.cdf(mean / deviation), deviation * norm.pdf(mean / deviation)
    first = mean * above + density
    return first, np.maximum((mean**2 + variance) * above + mean * density - first**2, 0)
