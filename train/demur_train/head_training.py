"""Trains the classifier on the teacher's mean and the head on its spread, in one descent."""

from dataclasses import replace

import numpy as np

from demur_runtime.graph import INPUTS
from demur_runtime.operations import GAP_FLOOR
from demur_train.descent import descend, traced_activations
from demur_train.head import GAPS, anchor_slope
from demur_train.lessons import Lessons
from demur_train.network import Network, flatten, with_parameters
from demur_train.progress import Progress
from demur_train.quiet_tensorflow import Tensor, tf

_STAGE = "Distilling"
_BATCH_SIZE = 256
_CLASSIFIER_RATE = 2e-3
_HEAD_RATE = 8e-3
_MEAN_WEIGHT = 30.0
_LOG_WEIGHT = 0.02
_LOG_FLOOR = 1e-3  # uncertainties below this are all alike to a user
_GAP_GAIN = 0.25  # brings gaps to the scale of activations while the head learns


def train_head(
    classifier: Network,
    head: Network,
    lessons: Lessons,
    *,
    epochs: int,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Network, Network]:
    """The classifier and the head after training."""
    starts = [flatten(classifier), flatten(head)]
    sizes = [len(start) for start in starts]
    slope = anchor_slope(classifier)
    variance = max(float(lessons.uncertainty.var()), _LOG_FLOOR**2)

    def loss(parameters: Tensor, batch: list[Tensor], _seed: Tensor) -> Tensor:
        inputs, probability, uncertainty = batch
        classifier_parameters, head_parameters = tf.split(parameters, sizes)
        outputs = traced_activations(classifier, classifier_parameters, inputs)
        # The head may shape the hidden layers, but the logits answer to the mean alone.
        gaps = _traced_gaps(tf.stop_gradient(outputs[-1]))
        values = {layer.name: output for layer, output in zip(classifier, outputs, strict=True)}
        values |= {INPUTS: inputs, GAPS: _GAP_GAIN * gaps}
        read = tf.concat([values[name] for name in head[0].sources], axis=1)
        offsets = traced_activations(head, head_parameters, read)[-1]
        estimate = 0.5 * tf.sigmoid(offsets + slope * tf.minimum(gaps[:, :-1], gaps[:, -1:]))
        log_ratio = tf.math.log((estimate + _LOG_FLOOR) / (uncertainty + _LOG_FLOOR))
        cross_entropy = -tf.reduce_sum(probability * tf.nn.log_softmax(outputs[-1]), axis=1)
        return (
            tf.reduce_mean((estimate - uncertainty) ** 2) / variance
            + _LOG_WEIGHT * tf.reduce_mean(log_ratio**2)
            + _MEAN_WEIGHT * tf.reduce_mean(cross_entropy)
        )

    progress(_STAGE, 0, epochs)
    trained = descend(
        loss,
        np.concatenate(starts),
        lessons,
        epochs=epochs,
        batch_size=_BATCH_SIZE,
        learning_rate=np.repeat(np.array([_CLASSIFIER_RATE, _HEAD_RATE], np.float32), sizes),
        random=random,
        remedy="train the teacher again with a lower --learning-rate",
    )
    for epoch, (parameters, _) in enumerate(trained, start=1):
        classifier_parameters, head_parameters = np.split(parameters, sizes[:1])
        progress(_STAGE, epoch, epochs)
    first, *rest = with_parameters(head, head_parameters)
    weights = first.weights.copy()
    weights[-(lessons.probability.shape[1] + 1) :] *= _GAP_GAIN  # the gaps are the last source
    return (
        with_parameters(classifier, classifier_parameters),
        (replace(first, weights=weights), *rest),
    )


def _traced_gaps(logits: Tensor) -> Tensor:
    """The `Gaps` operation in TensorFlow, without a sort, which XLA runs slowly."""
    gaps = tf.maximum(logits - tf.reduce_max(logits, axis=1, keepdims=True), GAP_FLOOR)
    top = tf.one_hot(tf.argmax(logits, axis=1), logits.shape[1])
    return tf.concat([gaps, tf.reduce_max(gaps + GAP_FLOOR * top, axis=1, keepdims=True)], axis=1)
