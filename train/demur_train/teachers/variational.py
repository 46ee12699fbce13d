"""Mean-field variational inference with TensorFlow Probability."""

from collections.abc import Iterator

import numpy as np

from demur_train.descent import traced_activations
from demur_train.network import flatten, with_parameters
from demur_train.quiet_tensorflow import Tensor, tf, tfp
from demur_train.teachers.plan import Course
from demur_train.teachers.teacher import Teacher, VariationalTeacher

_LEAST_SCALE = 1e-5
_NARROWEST_PRIOR = 0.1  # share of the prior's scale
_ROWS_FOR_TWO_CORES = 2048


def variational_epochs(course: Course) -> Iterator[tuple[Teacher, float]]:
    """Yield the teacher and its mean loss after each epoch."""
    settings = course.settings
    network = course.untrained_network()
    start = flatten(network)
    stochastic = len(start if settings.stochastic_layers == "all" else flatten(network[:1]))
    fixed = len(start) - stochastic
    noise = course.noise(stochastic)

    def forward(parameters: Tensor, inputs: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        means, points, raw_scales = tf.split(parameters, [stochastic, fixed, stochastic])
        scales = _LEAST_SCALE + settings.softplus_scale * tf.nn.softplus(raw_scales)
        member = tf.concat([means + scales * noise(seed), points], axis=0)
        posterior = tfp.distributions.Normal(means, scales)
        prior = _learned_prior(course, posterior) if settings.learned_prior else course.prior
        divergence = tf.reduce_sum(posterior.kl_divergence(prior))
        # XLA runs two halves side by side, and the steps between products on one core otherwise.
        halves = [course.batch_size // 2, -1] if course.batch_size >= _ROWS_FOR_TWO_CORES else 1
        parts = [traced_activations(network, member, part)[-1] for part in tf.split(inputs, halves)]
        logits = tf.concat(parts, axis=0)
        return logits, divergence + course.weight_decay(points)

    softplus = settings.initial_scale / settings.softplus_scale
    inverse_softplus = softplus + np.log(-np.expm1(-softplus))
    raw_start = course.random.normal(inverse_softplus, settings.initial_spread or 0, stochastic)
    for parameters, loss in course.run(forward, np.concatenate([start, raw_start])):
        means, raw_scales = np.split(parameters, [len(start)])
        scales = _LEAST_SCALE + settings.softplus_scale * np.logaddexp(raw_scales, 0)
        spread = with_parameters(network, np.pad(scales, (0, fixed)))
        yield VariationalTeacher(with_parameters(network, means), spread), loss


def _learned_prior(course: Course, posterior: Tensor) -> Tensor:
    """Automatic relevance determination: each input's weights get the scale that suits them."""
    settings = course.settings
    shape = course.inputs.shape[1], settings.hidden[0]
    squares = (posterior.mean() - settings.prior_mean) ** 2 + posterior.variance()
    first, later = tf.split(tf.stop_gradient(squares), [shape[0] * shape[1], -1])
    fitted = tf.sqrt(tf.reduce_mean(tf.reshape(first, shape), axis=1, keepdims=True))
    floored = tf.broadcast_to(tf.maximum(fitted, _NARROWEST_PRIOR * settings.prior_scale), shape)
    scales = tf.concat([tf.reshape(floored, [-1]), tf.fill(later.shape, settings.prior_scale)], 0)
    return tfp.distributions.Normal(settings.prior_mean, scales)
