"""Trains the classifier on the teacher's mean and the head on its spread, in one optimisation."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_train.networks.architecture import shapes_of
from demur_train.networks.parameters import Key, Nodes, Parameters, parameters_of, with_parameters
from demur_train.progress import Progress
from demur_train.students.distillation_set import DistillationSet
from demur_train.tasks import HeadEnds, Task
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import optimise
from demur_train.training.quiet_tensorflow import Tensor

_STAGE = "Distilling"
# These were set by trial, for fidelity on the tables of the benchmarks.
_BATCH_SIZE = 256
_STEPS = 12_000
_PARAMETERS_FOR_ALL_STEPS = 30_000  # a larger network would overfit the distillation set
_MOST_EPOCHS = 100
_CLASSIFIER_RATE = 4e-3
HEAD_RATE = 8e-3


def train_head(
    classifier: Nodes,
    head: Nodes,
    task: Task,
    ends: HeadEnds,
    rows: DistillationSet,
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Nodes:
    """The operations of the whole model after training."""
    nodes, of_head = (*classifier, *head), parameters_of(head)
    first = next(iter(of_head))  # the weights whose last rows meet the summary of the logits
    gains = np.ones((len(of_head[first]), 1), np.float32)
    gains[-shapes_of(nodes, rows.inputs.shape[1:])[ends.summary[-1].name][0] :] = ends.summary_gain
    variance = float(rows.spread.var())

    def loss(parameters: dict[Key, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        inputs, mean, spread = batch
        values = traced(nodes, {INPUTS: inputs}, parameters | {first: parameters[first] * gains})
        return task.mean_loss(values, mean) + task.spread_loss(values, spread, variance)

    start = parameters_of(nodes)
    rates = {key: HEAD_RATE if key in of_head else _CLASSIFIER_RATE for key in start}
    trained = learn(loss, start, rates, rows, epochs, random, progress)
    return with_parameters(nodes, trained | {first: trained[first] * gains})


def train_classifier(
    classifier: Nodes,
    task: Task,
    rows: DistillationSet,
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Nodes:
    """The classifier after training on the mean alone."""

    def loss(parameters: dict[Key, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        return task.mean_loss(traced(classifier, {INPUTS: batch[0]}, parameters), batch[1])

    start = parameters_of(classifier)
    trained = learn(loss, start, _CLASSIFIER_RATE, rows, epochs, random, progress)
    return with_parameters(classifier, trained)


def epochs_for(parameters: Parameters, rows: int) -> int:
    size = sum(array.size for array in parameters.values())
    steps = _STEPS * np.clip(math.sqrt(_PARAMETERS_FOR_ALL_STEPS / size), 0.5, 1)
    return min(math.ceil(steps * _BATCH_SIZE / rows), _MOST_EPOCHS)


def learn(
    loss: Callable[[dict[Key, Tensor], list[Tensor], Tensor], Tensor],
    parameters: Parameters,
    rates: float | dict[Key, float],
    rows: Sequence[Floats],
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Parameters:
    epochs = epochs or epochs_for(parameters, len(rows[0]))
    progress(_STAGE, 0, epochs)
    trained = optimise(
        loss,
        parameters,
        rows,
        epochs=epochs,
        batch_size=_BATCH_SIZE,
        learning_rate=rates,
        random=random,
        remedy="train the teacher again with a lower --learning-rate",
    )
    for epoch in range(1, epochs + 1):
        parameters, _ = next(trained)
        progress(_STAGE, epoch, epochs)
    return parameters
