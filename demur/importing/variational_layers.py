"""TensorFlow Probability's layers. Only a model that has them imports TensorFlow here."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from demur.importing.limits import UnsupportedError
from demur_runtime.arrays import Floats


def read_variational(layer: Any, inputs: int) -> tuple[Floats, Floats, Floats]:
    """The means of a layer's kernel and bias, and their scales as a `Gaussian` has them."""
    from demur_train.training.quiet_tensorflow import quietly, tf

    with quietly():
        if hasattr(layer, "kernel_posterior"):
            posteriors = [layer.kernel_posterior, layer.bias_posterior]
        else:  # one distribution over the flattened kernel and the bias
            posteriors = [layer._posterior(tf.zeros((1, inputs)))]
        parts = [_normal(each) for each in posteriors if each is not None]
    normals = [part for part in parts if part is not None]
    if len(normals) < len(parts) or (len(normals) > 1 and any(s.ndim > 1 for _, s in normals)):
        raise UnsupportedError("has a posterior that is not normal")
    means, scales = map(np.concatenate, zip(*normals, strict=True))
    is_dense = hasattr(layer, "units")
    shape = (inputs, layer.units) if is_dense else (*layer.kernel_size, inputs, layer.filters)
    no_bias = (0, math.prod(shape) + shape[-1] - len(means))
    weights, bias = np.split(np.pad(means, no_bias), [math.prod(shape)])
    return weights.reshape(shape), bias, np.pad(scales, no_bias)


def is_distribution(layer: Any) -> bool:
    return any(kind.__name__ == "DistributionLambda" for kind in type(layer).__mro__)


def class_probabilities(output: Any) -> Any:
    """Those of a categorical or Bernoulli distribution. Any other fails the check by its mean."""
    inner = getattr(output, "tensor_distribution", output)
    inner = getattr(inner, "distribution", inner)
    return inner.probs_parameter() if hasattr(inner, "probs_parameter") else inner.mean()


def repeated(outputs: Callable[[], Any], draws: int) -> Floats:
    """The outputs of several passes, one after another. Each pass draws its own weights."""
    from demur_train.training.quiet_tensorflow import quietly, tf

    with quietly():
        draw = tf.function(outputs, autograph=False)
        return np.concatenate([draw() for _ in range(draws)])


def _normal(posterior: Any) -> tuple[Floats, Floats] | None:
    """Flat means, with their standard deviations or the root of their covariance."""
    from demur_train.training.quiet_tensorflow import tfp

    kinds = tfp.distributions
    inner = getattr(posterior, "tensor_distribution", posterior)
    while isinstance(inner, kinds.Independent):
        inner = inner.distribution
    diagonal = (kinds.Normal, kinds.MultivariateNormalDiag, kinds.Deterministic)
    if isinstance(inner, (*diagonal, kinds.VectorDeterministic)):
        scales = np.ravel(inner.stddev())
    elif isinstance(inner, kinds.MultivariateNormalLinearOperator):
        scales = np.squeeze(inner.scale.to_dense())
    else:
        return None
    return np.ravel(inner.mean()).astype(np.float64), scales.astype(np.float64)
