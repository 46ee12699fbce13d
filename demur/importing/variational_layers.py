"""TensorFlow Probability's dense layers. Only a model that has them imports TensorFlow here."""

from typing import Any, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats

VARIATIONAL_LAYERS = (
    "DenseFlipout",
    "DenseLocalReparameterization",
    "DenseReparameterization",
    "DenseVariational",
)


class VariationalWeights(NamedTuple):
    weights: Floats  # the means, as inputs × outputs
    bias: Floats
    scales: Floats  # as a `Gaussian` has them


def read_variational(layer: Any, inputs: int) -> VariationalWeights | None:
    """A layer's means and scales, or None if its posterior is not normal."""
    from demur_train.quiet_tensorflow import quietly, tf

    with quietly():
        if hasattr(layer, "kernel_posterior"):
            posteriors = [layer.kernel_posterior, layer.bias_posterior]
        else:  # one distribution over the flattened kernel and the bias
            posteriors = [layer._posterior(tf.zeros((1, inputs)))]
        parts = [_normal(each) for each in posteriors if each is not None]
    normals = [part for part in parts if part is not None]
    if len(normals) < len(parts) or (len(normals) > 1 and any(s.ndim > 1 for _, s in normals)):
        return None
    means, scales = map(np.concatenate, zip(*normals, strict=True))
    no_bias = (0, (inputs + 1) * layer.units - len(means))
    weights, bias = np.split(np.pad(means, no_bias), [inputs * layer.units])
    return VariationalWeights(weights.reshape(inputs, layer.units), bias, np.pad(scales, no_bias))


def activated(layer: Any, values: Floats) -> Any:
    from demur_train.quiet_tensorflow import tf

    return layer.activation(tf.constant(values)) if layer.activation else values


def repeated_outputs(model: Any, rows: Floats, draws: int) -> Floats:
    """The outputs of several passes, one after another. Each pass draws its own weights."""
    from demur_train.quiet_tensorflow import quietly, tf

    with quietly():
        draw = tf.function(lambda: model(rows), autograph=False)
        return np.concatenate([draw() for _ in range(draws)])


def _normal(posterior: Any) -> tuple[Floats, Floats] | None:
    """Flat means, with their standard deviations or the root of their covariance."""
    from demur_train.quiet_tensorflow import tfp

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
