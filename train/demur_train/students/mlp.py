"""The student `mlp`: ReLU networks on inputs and probabilities, trained on squared error."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, SCORES
from demur_runtime.graph.operations import Dense
from demur_train.networks.architecture import random_network
from demur_train.networks.parameters import Key, parameters_of, with_parameters
from demur_train.progress import Progress
from demur_train.settings import StudentSettings
from demur_train.students.paper_students import distill_regressor
from demur_train.students.tree_conversion import SOURCES

_STAGE = "Training the student"
_BATCH_SIZE = 256
_LEARNING_RATE = 5e-3
_EPOCHS = 30
_LEAST_SCALE = 1e-4


def fit_mlp(
    read: Floats,
    targets: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Dense, ...]:
    count = targets.shape[1] if settings.student_outputs == "each" else 1
    epochs = settings.student_epochs or _EPOCHS
    networks = []
    for number, group in enumerate(np.split(targets, count, axis=1)):
        widths = [read.shape[1], *settings.student_hidden, group.shape[1]]
        prefix = f"student{number + 1}_" if count > 1 else "student"
        start = random_network(widths, random, sources=SOURCES, prefix=prefix, output=SCORES)
        trained = _epochs(start, read, group, epochs, settings, random)
        for epoch in range(epochs):
            progress(_STAGE, number * epochs + epoch, count * epochs)
            network = next(trained)
        networks.append(network)
    progress(_STAGE, count * epochs, count * epochs)
    lasts = [network[-1] for network in networks]
    scores = Dense(
        SCORES,
        tuple(last.sources[0] for last in lasts),
        block_diag(*(last.weights for last in lasts)),
        np.concatenate([last.bias for last in lasts]),
        relu=False,
    )
    return (*(layer for network in networks for layer in network[:-1]), scores)


distill_mlp = partial(distill_regressor, fit_mlp)


def _epochs(
    start: tuple[Dense, ...],
    read: Floats,
    targets: Floats,
    epochs: int,
    settings: StudentSettings,
    random: np.random.Generator,
) -> Iterator[tuple[Dense, ...]]:
    """The network after each epoch. It learns standardised targets, and answers in their units."""
    from demur_train.training.differentiable import traced  # imports TensorFlow
    from demur_train.training.optimisation import optimise
    from demur_train.training.quiet_tensorflow import Tensor, tf

    center, scale = targets.mean(axis=0), np.float32(max(float(targets.std()), _LEAST_SCALE))

    joined = (replace(start[0], sources=(INPUTS,)), *start[1:])  # `read` holds all its sources

    def loss(parameters: dict[Key, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        values = traced(joined, {INPUTS: batch[0]}, parameters)
        return tf.reduce_mean((values[SCORES] - batch[1]) ** 2)

    for parameters, _ in optimise(
        loss,
        parameters_of(start),
        [read, (targets - center) / scale],
        epochs=epochs,
        batch_size=min(_BATCH_SIZE, max(len(read) // 32, 1)),
        learning_rate=settings.student_learning_rate or _LEARNING_RATE,
        random=random,
        remedy="pass a lower --student-learning-rate",
    ):
        *hidden, last = with_parameters(start, parameters)
        yield (
            *hidden,
            replace(last, weights=last.weights * scale, bias=last.bias * scale + center),
        )
