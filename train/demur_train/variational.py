"""Mean-field variational inference with TensorFlow Probability."""

from collections.abc import Iterator

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_train.descent import descend, traced_activations
from demur_train.network import Network, flatten, with_parameters
from demur_train.quiet_tensorflow import Tensor, tf, tfp
from demur_train.settings import TeacherSettings
from demur_train.teacher import Teacher, VariationalTeacher

# The exact ELBO underfits, and on few rows even this weight lets the prior silence the data.
_KL_WEIGHT = 0.25
_ROWS_FOR_FULL_WEIGHT = 2000


def variational_epochs(
    network: Network,
    inputs: Floats,
    labels: Integers,
    *,
    settings: TeacherSettings,
    epochs: int,
    batch_size: int,
    random: np.random.Generator,
) -> Iterator[tuple[Teacher, float]]:
    """Yield the teacher and its mean loss after each epoch, starting from `network`."""

    kl_weight = settings.kl_weight or _KL_WEIGHT * min(1, len(inputs) / _ROWS_FOR_FULL_WEIGHT)

    def negative_elbo(parameters: Tensor, batch: list[Tensor], seed: Tensor) -> Tensor:
        rows, truth = batch
        means, raw_scales = tf.split(parameters, 2)
        posterior = tfp.distributions.Normal(means, tf.nn.softplus(raw_scales))
        prior = tfp.distributions.Normal(0.0, settings.prior_scale)
        logits = traced_activations(network, posterior.sample(seed=seed), rows)[-1]
        likelihood = tfp.distributions.Categorical(logits=logits).log_prob(truth)
        divergence = tf.reduce_sum(posterior.kl_divergence(prior))
        return kl_weight / len(inputs) * divergence - tf.reduce_mean(likelihood)

    means = flatten(network)
    inverse_softplus = settings.initial_scale + np.log(-np.expm1(-settings.initial_scale))
    for parameters, loss in descend(
        negative_elbo,
        np.concatenate([means, np.full_like(means, inverse_softplus)]),
        [inputs.astype(np.float32, copy=False), labels.astype(np.int32)],
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=settings.learning_rate,
        random=random,
        remedy=f"pass a --learning-rate below {settings.learning_rate:g}",
    ):
        means, raw_scales = np.split(parameters, 2)
        scales = with_parameters(network, np.logaddexp(raw_scales, 0))
        yield VariationalTeacher(with_parameters(network, means), scales), loss
