"""What fitting any kind of teacher shares: the rows, the schedule, the start and the prior."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_train.descent import descend
from demur_train.network import Network, flatten, random_network, with_parameters
from demur_train.quiet_tensorflow import Tensor, quietly, tf, tfp
from demur_train.settings import TeacherSettings

# From the parameters, a batch of inputs and a seed, to the logits and the prior's penalty.
Forward = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

_POOL_PLACES = 1 << 20


@dataclass(frozen=True, eq=False)
class Course:
    inputs: Floats
    labels: Integers
    class_weights: Floats  # their mean over the rows is 1
    settings: TeacherSettings
    epochs: int
    batch_size: int
    kl_weight: float
    random: np.random.Generator

    @property
    def prior(self) -> Tensor:
        return tfp.distributions.Normal(self.settings.prior_mean, self.settings.prior_scale)

    def untrained_network(self) -> Network:
        settings = self.settings
        widths = [self.inputs.shape[1], *settings.hidden, len(self.class_weights)]
        network = random_network(widths, self.random)
        parameters = flatten(network)
        if settings.initial_spread:
            parameters = self.random.normal(0, settings.initial_spread, len(parameters))
        return with_parameters(network, (parameters + settings.initial_mean).astype(np.float32))

    def noise(self, count: int) -> Callable[[Tensor], Tensor]:
        """From a seed to `count` independent standard normal values.

        XLA takes longer to draw them than to train on them, so they are a stretch of one pool.
        """
        with quietly(), tf.device("CPU"):
            pool = tf.constant(self.random.standard_normal(count + _POOL_PLACES, np.float32))
        # tf.slice would copy the whole pool on each step.
        return lambda seed: tf.gather(pool, seed[0] % _POOL_PLACES + tf.range(count))

    def weight_decay(self, parameters: Tensor) -> Tensor:
        """The prior's penalty on parameters that have no distribution."""
        prior = self.prior
        return tf.reduce_sum(prior.log_prob(prior.mode()) - prior.log_prob(parameters))

    def run(self, forward: Forward, start: Floats) -> Iterator[tuple[Floats, float]]:
        """Yield the parameters and the mean loss of a row after each epoch."""
        settings, rows = self.settings, len(self.inputs)

        def loss(parameters: Tensor, batch: list[Tensor], seed: Tensor) -> Tensor:
            inputs, labels = batch
            logits, penalty = forward(parameters, inputs, seed)
            truth = tf.one_hot(labels, len(self.class_weights)) * self.class_weights
            likelihood = tf.reduce_sum(truth * tf.nn.log_softmax(logits), axis=-1)
            # A batch's mean stands for one row, which bears its share of the prior.
            return self.kl_weight / rows * penalty - tf.reduce_mean(likelihood)

        return descend(
            loss,
            start.astype(np.float32),
            [self.inputs.astype(np.float32, copy=False), self.labels.astype(np.int32)],
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=settings.learning_rate,
            optimizer=settings.optimizer,
            schedule=settings.schedule,
            random=self.random,
            remedy=f"pass a --learning-rate below {settings.learning_rate:g}",
        )
