"""Mean-field variational inference with TensorFlow Probability."""

from collections.abc import Iterator

import numpy as np

from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Layer
from demur_train.networks.parameters import flatten, parameters_of, unflatten, with_parameters
from demur_train.teachers.plan import TrainingPlan
from demur_train.teachers.posterior import Gaussian, StochasticGraph
from demur_train.teachers.teacher import Teacher
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import split
from demur_train.training.quiet_tensorflow import Tensor, tf, tfp

_LEAST_SCALE = 1e-5  # keeps the divergence finite
_NARROWEST_PRIOR = 0.1  # share of the prior's scale, below which an input could never come back
_ROWS_FOR_TWO_CORES = 2048


def variational_epochs(plan: TrainingPlan) -> Iterator[tuple[Teacher, float]]:
    """Yield the teacher and its mean loss after each epoch."""
    settings, network = plan.settings, plan.untrained_network()
    like = parameters_of(network)
    layers = [node for node in network if isinstance(node, Layer)]
    layers = layers if settings.stochastic_layers == "all" else layers[:1]
    # The stochastic parameters are the first in the flat vector.
    by_layer = {layer.name: flatten(parameters_of([layer])) for layer in layers}
    stochastic = len(flatten(by_layer))
    noise = plan.noise(stochastic)

    def forward(flat: dict[str, Tensor], inputs: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        means, points = tf.split(flat["means"], [stochastic, -1])
        scales = _LEAST_SCALE + settings.softplus_scale * tf.nn.softplus(flat["raw_scales"])
        member = split(tf.concat([means + scales * noise(seed), points], axis=0), like)
        posterior = tfp.distributions.Normal(means, scales)
        prior = _learned_prior(plan, layers[0], posterior) if settings.learned_prior else plan.prior
        divergence = tf.reduce_sum(posterior.kl_divergence(prior))
        # XLA runs two halves side by side, and the steps between products on one core otherwise.
        halves = [plan.batch_size // 2, -1] if plan.batch_size >= _ROWS_FOR_TWO_CORES else 1
        parts = [traced(network, {INPUTS: x}, member)[LOGITS] for x in tf.split(inputs, halves)]
        return tf.concat(parts, axis=0), divergence + plan.weight_decay(points)

    softplus = settings.initial_scale / settings.softplus_scale
    inverse_softplus = softplus + np.log(-np.expm1(-softplus))
    raw_start = plan.random.normal(inverse_softplus, settings.initial_spread or 0, stochastic)
    for flat, loss in plan.run(forward, {"means": flatten(like), "raw_scales": raw_start}):
        scales = _LEAST_SCALE + settings.softplus_scale * np.logaddexp(flat["raw_scales"], 0)
        posterior = tuple(Gaussian(*each) for each in unflatten(scales, by_layer).items())
        nodes = with_parameters(network, unflatten(flat["means"], like))
        yield plan.teacher(StochasticGraph(nodes, posterior)), loss


def _learned_prior(plan: TrainingPlan, layer: Layer, posterior: Tensor) -> Tensor:
    """Automatic relevance determination: each input's weights get the scale that suits them."""
    settings, shape = plan.settings, (layer.weights.size // len(layer.bias), len(layer.bias))
    squares = (posterior.mean() - settings.prior_mean) ** 2 + posterior.variance()
    first, later = tf.split(tf.stop_gradient(squares), [layer.weights.size, -1])
    fitted = tf.sqrt(tf.reduce_mean(tf.reshape(first, shape), axis=1, keepdims=True))
    floored = tf.broadcast_to(tf.maximum(fitted, _NARROWEST_PRIOR * settings.prior_scale), shape)
    scales = tf.concat([tf.reshape(floored, [-1]), tf.fill(later.shape, settings.prior_scale)], 0)
    return tfp.distributions.Normal(settings.prior_mean, scales)
