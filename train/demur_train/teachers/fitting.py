"""Fits a teacher: checks the rows, adapts the schedule to them and stops early."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_train.network import Network, flatten
from demur_train.progress import Progress, silent
from demur_train.settings import TeacherSettings
from demur_train.settings.kinds import TEACHERS
from demur_train.teachers.teacher import Teacher

if TYPE_CHECKING:
    from demur_train.teachers.plan import Course

History = dict[str, list[float]]  # curves by epoch

_STAGE = "Training the teacher"
_PLAIN_STAGE = "Training a plain network"
_LEARNED = "with a learned prior"
_VALIDATION_MEMBERS = 8
_MOST_VALIDATION_ROWS = 8192
_FEWEST_ROWS_TO_STOP_ON = 30
# The exact ELBO underfits, and on few rows even this weight lets the prior silence the data.
_KL_WEIGHT = 0.25
_ROWS_FOR_FULL_WEIGHT = 2000
_STRONGER_PRIOR = 4  # the factor on that weight for a teacher that overfits
_SLOW_RISE = 1.015
_CASES_FOR_AN_INPUT = 10  # the rule of thumb for logistic regression
_LARGEST_WEIGHT = 1e3


class _Fit(NamedTuple):
    teacher: Teacher
    history: History
    epoch: int  # the one that was kept

    @property
    def validation_loss(self) -> float:
        return self.history["validation_loss"][self.epoch - 1]

    def overfits(self, epochs: int) -> bool:
        """A rare class makes the loss so noisy that early stopping misses a long, slow rise."""
        losses = self.history["validation_loss"]
        rose = np.argmin(losses) < epochs / 2 and losses[-1] > _SLOW_RISE * min(losses)
        return self.epoch < epochs or bool(rose)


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
    `validation_accuracy`.
    """
    for name, kind in settings.without_effect().items():
        warnings.warn(
            f'the setting "{name}" has no effect unless the teacher is {kind}', stacklevel=2
        )
    validation = validation_inputs, validation_labels
    course = _plan(inputs, labels, validation, classes, settings, seed)
    progress(_STAGE, 0, course.epochs)
    epochs_of = resolve_name(TEACHERS[settings.teacher].epochs)
    best = _follow(epochs_of(course), course, validation, seed, partial(progress, _STAGE))
    remedies = _remedies(course) if _stops_early(settings, len(validation_inputs)) else {}
    for remedy, change in remedies.items():
        if not (best.overfits(course.epochs) or (remedy == _LEARNED and _has_few_cases(course))):
            continue
        changed = change(course)
        trained = epochs_of(changed)
        fit = _follow(trained, changed, validation, seed, partial(progress, f"{_STAGE} {remedy}"))
        if fit.validation_loss < best.validation_loss:
            best, course = fit, changed
    return best.teacher, best.history


def fit_plain(
    inputs: Floats,
    labels: Integers,
    validation_inputs: Floats,
    validation_labels: Integers,
    *,
    classes: int,
    settings: TeacherSettings,
    seed: int,
    progress: Progress = silent,
) -> Network:
    """A network with no uncertainty, of the teacher's shape and trained as the teacher is."""
    validation = validation_inputs, validation_labels
    undropped = settings.model_copy(update={"dropout": 0.0})
    course = _plan(inputs, labels, validation, classes, undropped, seed)

    from demur_train.teachers.point_estimates import dropout_epochs

    trained = dropout_epochs(course)
    fit = _follow(trained, course, validation, seed, partial(progress, _PLAIN_STAGE))
    return fit.teacher.central_network


def _plan(
    inputs: Floats,
    labels: Integers,
    validation: tuple[Floats, Integers],
    classes: int,
    settings: TeacherSettings,
    seed: int,
) -> "Course":
    if classes < 2 or not len(inputs):
        raise DemurError(
            f"cannot train on {len(inputs)} rows of {classes} classes; "
            "give it rows of at least two classes"
        )
    _check_rows("training", inputs, labels, inputs.shape[-1], classes)
    if len(validation[0]):
        _check_rows("validation", *validation, inputs.shape[-1], classes)
    weights = _class_weights(np.bincount(labels, minlength=classes), settings)
    steps = math.ceil(len(inputs) / (settings.batch_size or _adapted_batch_size(len(inputs))))
    batch_size = math.ceil(len(inputs) / steps)  # even batches, so that none needs much filling
    epochs = settings.epochs or _adapted_epochs(len(inputs), batch_size)
    kl_weight = settings.kl_weight
    if kl_weight is None:
        kl_weight = _KL_WEIGHT * min(1, len(inputs) / _ROWS_FOR_FULL_WEIGHT)

    from demur_train.teachers.plan import Course  # imports TensorFlow

    random = np.random.default_rng(seed)
    return Course(inputs, labels, weights, settings, epochs, batch_size, kl_weight, random)


def _remedies(course: "Course") -> dict[str, Callable[["Course"], "Course"]]:
    """What to try in turn while the last epoch overfits, unless the user has weighed the prior."""
    settings = course.settings
    if settings.teacher != "vi" or settings.kl_weight is not None:
        return {}
    remedies: dict[str, Callable[[Course], Course]] = {}
    if settings.learned_prior is None:
        learning = settings.model_copy(update={"learned_prior": True})
        remedies[_LEARNED] = partial(replace, settings=learning)
    stronger = _STRONGER_PRIOR * course.kl_weight
    return remedies | {"with a stronger prior": partial(replace, kl_weight=stronger)}


def _has_few_cases(course: "Course") -> bool:
    """Too few rows outside the largest class: it may overfit without its validation loss rising."""
    cases = len(course.labels) - np.bincount(course.labels).max()
    return bool(cases < _CASES_FOR_AN_INPUT * course.inputs.shape[1])


def _stops_early(settings: TeacherSettings, validation_rows: int) -> bool:
    return settings.early_stopping and validation_rows >= _FEWEST_ROWS_TO_STOP_ON


def _follow(
    trained: Iterator[tuple[Teacher, float]],
    course: "Course",
    validation: tuple[Floats, Integers],
    seed: int,
    progress: Callable[[int, int], None],
) -> _Fit:
    """Early stopping keeps the last epoch whose validation loss is within noise of the lowest.

    The lowest itself comes too soon, since the weights' scales settle later than their means.
    """
    watched = np.random.default_rng(seed).permutation(len(validation[0]))[:_MOST_VALIDATION_ROWS]
    inputs, labels = validation[0][watched], validation[1][watched]
    stopping = _stops_early(course.settings, len(watched))
    patience = course.settings.patience or math.ceil(course.epochs / 3)
    history: History = {}
    acceptable_loss, kept_epoch = math.inf, 0
    for epoch, (teacher, loss) in enumerate(trained, start=1):
        figures = {"loss": loss}
        if len(watched):
            losses, accuracy = _validate(teacher, inputs, labels, seed)
            losses = losses * course.class_weights[labels]
            figures |= {"validation_loss": float(losses.mean()), "validation_accuracy": accuracy}
            standard_error = losses.std() / math.sqrt(len(losses))
            acceptable_loss = min(acceptable_loss, float(losses.mean() + standard_error))
        for name, figure in figures.items():
            history.setdefault(name, []).append(figure)
        if not stopping or figures["validation_loss"] <= acceptable_loss:
            kept, kept_epoch = teacher, epoch
        if epoch - kept_epoch >= patience:
            progress(course.epochs, course.epochs)
            break
        progress(epoch, course.epochs)
    if np.abs(flatten(kept.central_network)).max() > _LARGEST_WEIGHT:
        raise DemurError(
            f"training diverged; pass a --learning-rate below {course.settings.learning_rate:g}"
        )
    return _Fit(kept, history, kept_epoch)


def _class_weights(counts: Integers, settings: TeacherSettings) -> Floats:
    """Scaled to a mean of 1 over the rows, so that the prior keeps its weight."""
    given = settings.class_weights or (1.0,) * len(counts)
    if given == ("balanced",):
        weights = 1 / np.maximum(counts, 1)
    elif len(given) == len(counts) and "balanced" not in given:
        weights = np.array(given, np.float64)
    else:
        raise DemurError(
            f"--class-weights has {len(given)} values for {len(counts)} classes; "
            "give a number for each class, in sorted order, or the one word balanced"
        )
    return np.asarray(weights / np.average(weights, weights=counts), np.float32)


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
