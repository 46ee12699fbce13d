"""Fits a teacher: checks the rows, adapts the schedule to them and stops early."""

import math

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_train.network import random_network
from demur_train.progress import Progress, silent
from demur_train.settings import TeacherSettings
from demur_train.teacher import Teacher

History = dict[str, list[float]]  # curves by epoch

_STAGE = "Training the teacher"
_VALIDATION_MEMBERS = 8
_MOST_VALIDATION_ROWS = 8192
_FEWEST_ROWS_TO_STOP_ON = 30


def fit_teacher(
    inputs: Floats,
    labels: Integers,
    validation_inputs: Floats,
    validation_labels: Integers,
    *,
    classes: int,
    settings: TeacherSettings,
    seed: int,
    progress: Progress = silent,
) -> tuple[Teacher, History]:
    """Train on encoded inputs of rows × width, with class indexes as labels.

    The history holds `loss`, and with validation rows `validation_loss` and
    `validation_accuracy`. The teacher is that of the last epoch whose validation loss was
    within noise of the lowest, since the weights' scales settle later than their means.
    """
    if classes < 2 or not len(inputs):
        raise DemurError(
            f"cannot train on {len(inputs)} rows of {classes} classes; "
            "give it rows of at least two classes"
        )
    _check_rows("training", inputs, labels, inputs.shape[-1], classes)
    if len(validation_inputs):
        _check_rows("validation", validation_inputs, validation_labels, inputs.shape[-1], classes)
    batch_size = min(settings.batch_size or _adapted_batch_size(len(inputs)), len(inputs))
    epochs = settings.epochs or _adapted_epochs(len(inputs), batch_size)
    patience = settings.patience or math.ceil(epochs / 3)
    progress(_STAGE, 0, epochs)

    from demur_train.variational import variational_epochs  # imports TensorFlow

    random = np.random.default_rng(seed)
    network = random_network([inputs.shape[1], *settings.hidden, classes], random)
    watched = np.random.default_rng(seed).permutation(len(validation_inputs))
    watched = watched[:_MOST_VALIDATION_ROWS]
    trained = variational_epochs(
        network,
        inputs,
        labels,
        settings=settings,
        epochs=epochs,
        batch_size=batch_size,
        random=random,
    )
    history: History = {}
    acceptable_loss, kept_epoch = math.inf, 0
    for epoch, (teacher, loss) in enumerate(trained, start=1):
        figures = {"loss": loss}
        acceptable = True
        if len(watched):
            losses, accuracy = _validate(
                teacher, validation_inputs[watched], validation_labels[watched], seed
            )
            figures |= {"validation_loss": float(losses.mean()), "validation_accuracy": accuracy}
            if len(watched) >= _FEWEST_ROWS_TO_STOP_ON:
                standard_error = losses.std() / math.sqrt(len(losses))
                acceptable_loss = min(acceptable_loss, float(losses.mean() + standard_error))
                acceptable = figures["validation_loss"] <= acceptable_loss
        for name, figure in figures.items():
            history.setdefault(name, []).append(figure)
        if acceptable:
            kept, kept_epoch = teacher, epoch
        if epoch - kept_epoch >= patience:
            progress(_STAGE, epochs, epochs)
            break
        progress(_STAGE, epoch, epochs)
    return kept, history


def _check_rows(part: str, inputs: Floats, labels: Integers, width: int, classes: int) -> None:
    if inputs.shape != (len(labels), width) or not np.isfinite(inputs).all():
        raise DemurError(
            f"the {part} inputs are not {len(labels)} finite rows of {width} values, one for each "
            "label; pass what the encoding makes of the labelled rows"
        )
    if labels.ndim != 1 or not np.isin(labels, np.arange(classes)).all():
        raise DemurError(
            f"the {part} labels are not class indexes; number the classes from 0 to {classes - 1}"
        )


def _adapted_batch_size(rows: int) -> int:
    """The power of two nearest to twice the root of the rows."""
    return int(np.clip(2 ** round(math.log2(2 * math.sqrt(rows))), 32, 1024))


def _adapted_epochs(rows: int, batch_size: int) -> int:
    steps = np.clip(60 * math.sqrt(rows), 2000, 20_000)
    return int(np.clip(steps / math.ceil(rows / batch_size), 10, 300))


def _validate(
    teacher: Teacher, inputs: Floats, labels: Integers, seed: int
) -> tuple[Floats, float]:
    """Each row's log loss, and the accuracy, of the mean over the same few members each time."""
    probability, _ = teacher.moments(inputs, _VALIDATION_MEMBERS, seed)
    of_truth = probability[np.arange(len(labels)), labels]
    return -np.log(np.maximum(of_truth, 1e-7)), float(np.mean(probability.argmax(axis=1) == labels))
