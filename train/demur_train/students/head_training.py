"""Trains the classifier on the teacher's mean and the head on its spread, in one descent."""

import math
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_runtime.graph.operations import MARGIN_FLOOR
from demur_train.descent import Loss, descend, traced_activations
from demur_train.network import Network, flatten, with_parameters
from demur_train.progress import Progress
from demur_train.quiet_tensorflow import Tensor, tf
from demur_train.students.distillation_set import Lessons
from demur_train.students.head import GAPS

_STAGE = "Distilling"
_BATCH_SIZE = 256
_STEPS = 12_000
_PARAMETERS_FOR_ALL_STEPS = 30_000  # a larger network would learn its lessons by heart
_MOST_EPOCHS = 100
_CLASSIFIER_RATE = 4e-3
_HEAD_RATE = 8e-3
_MEAN_WEIGHT = 10.0
_LOG_WEIGHT = 0.02
_LOG_FLOOR = 3e-4  # the order of smaller uncertainties is mostly sampling noise
_GAP_GAIN = 0.25  # brings gaps to the scale of activations while the head learns


def train_head(
    classifier: Network,
    head: Network,
    slope: float,
    lessons: Lessons,
    *,
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Network, Network]:
    """The classifier and the head after training."""
    starts = [flatten(classifier), flatten(head)]
    sizes = [len(start) for start in starts]
    variance = max(float(lessons.uncertainty.var()), _LOG_FLOOR**2)

    def loss(parameters: Tensor, batch: list[Tensor], _seed: Tensor) -> Tensor:
        inputs, probability, uncertainty = batch
        classifier_parameters, head_parameters = tf.split(parameters, sizes)
        outputs = traced_activations(classifier, classifier_parameters, inputs)
        gaps = _traced_gaps(outputs[-1])
        values = {layer.name: output for layer, output in zip(classifier, outputs, strict=True)}
        values |= {INPUTS: inputs, GAPS: _GAP_GAIN * gaps}
        read = tf.concat([values[name] for name in head[0].sources], axis=1)
        offsets = traced_activations(head, head_parameters, read)[-1]
        estimate = 0.5 * tf.sigmoid(offsets + slope * tf.minimum(gaps[:, :-1], gaps[:, -1:]))
        log_ratio = tf.math.log((estimate + _LOG_FLOOR) / (uncertainty + _LOG_FLOOR))
        return (
            _variance_deviance(uncertainty, estimate) / variance
            + _LOG_WEIGHT * tf.reduce_mean(log_ratio**2)
            + _MEAN_WEIGHT * _cross_entropy(probability, outputs[-1])
        )

    rates = np.repeat(np.array([_CLASSIFIER_RATE, _HEAD_RATE], np.float32), sizes)
    trained = _learn(loss, np.concatenate(starts), rates, lessons, epochs, random, progress)
    classifier_parameters, head_parameters = np.split(trained, sizes[:1])
    first, *rest = with_parameters(head, head_parameters)
    weights = first.weights.copy()
    weights[-(lessons.probability.shape[1] + 1) :] *= _GAP_GAIN  # the gaps are the last source
    return (
        with_parameters(classifier, classifier_parameters),
        (replace(first, weights=weights), *rest),
    )


def train_classifier(
    classifier: Network,
    lessons: Lessons,
    *,
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Network:
    """The classifier after training on the mean alone."""

    def loss(parameters: Tensor, batch: list[Tensor], _seed: Tensor) -> Tensor:
        inputs, probability, _ = batch
        return _cross_entropy(probability, traced_activations(classifier, parameters, inputs)[-1])

    trained = _learn(loss, flatten(classifier), _CLASSIFIER_RATE, lessons, epochs, random, progress)
    return with_parameters(classifier, trained)


def _learn(
    loss: Loss,
    parameters: Floats,
    rates: float | Floats,
    lessons: Lessons,
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Floats:
    steps = _STEPS * np.clip(math.sqrt(_PARAMETERS_FOR_ALL_STEPS / len(parameters)), 0.5, 1)
    epochs = epochs or min(math.ceil(steps * _BATCH_SIZE / len(lessons.inputs)), _MOST_EPOCHS)
    progress(_STAGE, 0, epochs)
    trained = descend(
        loss,
        parameters,
        lessons,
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


def _variance_deviance(uncertainty: Tensor, estimate: Tensor) -> Tensor:
    """Like squared error, but least at the root of the labels' mean variance.

    The spread of a few members runs low where only a rare member dissents. Their variance does not.
    """
    return tf.reduce_mean(estimate**2 / 2 - uncertainty**2 * tf.math.log(estimate + 1e-6))


def _cross_entropy(probability: Tensor, logits: Tensor) -> Tensor:
    return -tf.reduce_mean(tf.reduce_sum(probability * tf.nn.log_softmax(logits), axis=1))


def _traced_gaps(logits: Tensor) -> Tensor:
    """The `Margins` operation in TensorFlow, without a sort, which XLA runs slowly."""
    gaps = tf.maximum(logits - tf.reduce_max(logits, axis=1, keepdims=True), MARGIN_FLOOR)
    top = tf.one_hot(tf.argmax(logits, axis=1), logits.shape[1])
    return tf.concat(
        [gaps, tf.reduce_max(gaps + MARGIN_FLOOR * top, axis=1, keepdims=True)], axis=1
    )
