"""Fits networks whose weights are plain numbers: with dropout, or several side by side."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from demur_train.descent import traced_activations
from demur_train.network import flatten, with_parameters
from demur_train.quiet_tensorflow import Tensor, tf
from demur_train.teachers.plan import Course
from demur_train.teachers.teacher import DropoutTeacher, EnsembleTeacher, Teacher


def dropout_epochs(course: Course) -> Iterator[tuple[Teacher, float]]:
    """Yield the teacher and its mean loss after each epoch. A rate of 0 fits a plain network."""
    network, rate = course.untrained_network(), course.settings.dropout
    rates = (*[rate] * (len(network) - 1), 0.0)
    noises = [course.noise(course.batch_size * len(layer.weights)) for layer in network[:-1]]

    def forward(parameters: Tensor, inputs: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        def thinned(index: int, values: Tensor) -> Tensor:
            if not rates[index]:
                return values
            kept = tf.reshape(noises[index](seed), values.shape) > NormalDist().inv_cdf(rate)
            return tf.where(kept, values / (1 - rate), 0.0)

        logits = traced_activations(network, parameters, inputs, thinned)[-1]
        return logits, course.weight_decay(parameters)

    for parameters, loss in course.run(forward, flatten(network)):
        yield DropoutTeacher(with_parameters(network, parameters), rates), loss


def ensemble_epochs(course: Course) -> Iterator[tuple[Teacher, float]]:
    """The same for networks that differ in their start, and meet the same batches."""
    size = course.settings.ensemble_size
    networks = [course.untrained_network() for _ in range(size)]

    def forward(parameters: Tensor, inputs: Tensor, _seed: Tensor) -> tuple[Tensor, Tensor]:
        members = tf.split(parameters, size)
        logits = [traced_activations(networks[0], member, inputs)[-1] for member in members]
        return tf.stack(logits), course.weight_decay(parameters) / size

    for parameters, loss in course.run(forward, np.concatenate(list(map(flatten, networks)))):
        members = np.split(parameters, size)
        yield EnsembleTeacher(tuple(with_parameters(networks[0], each) for each in members)), loss
