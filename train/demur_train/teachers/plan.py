"""What fitting any kind of teacher shares: the rows, the schedule, the start and the prior."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats
from demur_train.networks.parameters import (
    Nodes,
    flatten,
    parameters_of,
    unflatten,
    with_parameters,
)
from demur_train.settings import TeacherSettings
from demur_train.tasks import Likelihood, Targets, Task
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.teacher import Teacher
from demur_train.training.optimisation import Augment, optimise
from demur_train.training.quiet_tensorflow import Tensor, tf, tfp

# From named parameters, a batch of inputs and a seed, to the logits and the prior's penalty.
Forward = Callable[[dict[str, Tensor], Tensor, Tensor], tuple[Tensor, Tensor]]

_POOL_PLACES = 1 << 20


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    inputs: Floats  # rows × input shape
    targets: Targets
    task: Task
    likelihood: Likelihood
    architecture: Callable[[np.random.Generator], Nodes]  # draws an untrained network
    settings: TeacherSettings
    epochs: int
    batch_size: int
    kl_weight: float
    random: np.random.Generator
    augment: Augment | None = None
    has_few_owners: bool = False  # the rows come from a few people or devices

    @property
    def prior(self) -> Tensor:
        return tfp.distributions.Normal(self.settings.prior_mean, self.settings.prior_scale)

    def untrained_network(self) -> Nodes:
        settings, network = self.settings, self.architecture(self.random)
        flat = flatten(parameters := parameters_of(network))
        if settings.initial_spread:
            flat = self.random.normal(0, settings.initial_spread, len(flat))
        flat = (flat + settings.initial_mean).astype(np.float32)
        return with_parameters(network, unflatten(flat, parameters))

    def teacher(self, *graphs: StochasticGraph) -> Teacher:
        return Teacher(graphs, self.inputs.shape[1:], self.task)

    def noise(self, count: int) -> Callable[[Tensor], Tensor]:
        """From a seed to `count` independent standard normal values.

        XLA takes longer to draw them than to train on them, so they are a stretch of one pool.
        """
        with tf.device("CPU"):
            pool = tf.constant(self.random.standard_normal(count + _POOL_PLACES, np.float32))
        # tf.slice would copy the whole pool on each step.
        return lambda seed: tf.gather(pool, seed[0] % _POOL_PLACES + tf.range(count))

    def weight_decay(self, parameters: Tensor) -> Tensor:
        """The prior's penalty on parameters that have no distribution."""
        prior = self.prior
        return tf.reduce_sum(prior.log_prob(prior.mode()) - prior.log_prob(parameters))

    def run(
        self, forward: Forward, start: Mapping[str, Floats]
    ) -> Iterator[tuple[dict[str, Floats], float]]:
        """Yield the parameters and the mean loss of a row after each epoch."""
        settings, rows = self.settings, self.likelihood.rows
        arrays = [self.inputs.astype(np.float32, copy=False), self.targets]

        def loss(parameters: dict[str, Tensor], batch: list[Tensor], seed: Tensor) -> Tensor:
            inputs, targets = batch
            logits, penalty = forward(parameters, inputs, seed)
            misfit = tf.reduce_mean(self.likelihood.traced_loss(logits, targets))
            # A batch's mean stands for one row, which bears its share of the prior.
            return misfit + self.kl_weight / len(rows) * penalty

        return optimise(
            loss,
            start,
            arrays
            if np.array_equal(rows, np.arange(len(self.inputs)))
            else [x[rows] for x in arrays],
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=settings.step_size,
            optimizer=settings.optimizer,
            schedule=settings.schedule,
            random=self.random,
            augment=self.augment,
            remedy=f"pass a --learning-rate below {settings.step_size:g}",
        )
