"""Fits a teacher: checks the rows, adapts the schedule to them and stops early."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_train.networks.architecture import Shape, dense_network
from demur_train.networks.parameters import Nodes, flatten, parameters_of
from demur_train.progress import Progress, silent
from demur_train.settings import TeacherSettings
from demur_train.settings.kinds import TEACHERS
from demur_train.tasks import Likelihood, Targets, Task
from demur_train.teachers.laplace import with_laplace
from demur_train.teachers.teacher import Teacher

if TYPE_CHECKING:
    from demur_train.teachers.plan import TrainingPlan
    from demur_train.training.optimisation import Augment

History = dict[str, list[float]]  # curves by epoch
Labelled = tuple[Floats, Targets]
Architecture = Callable[[np.random.Generator], Nodes]  # draws an untrained network

_STAGE = "Training the teacher"
_PLAIN_STAGE = "Training a plain network"
_REVISED_STAGE = "Training the teacher on oversampled rows"
_LEARNED = "with a learned prior"
_VALIDATION_MEMBERS = 8
_REVISING_MEMBERS = 16
_MOST_VALIDATION_ROWS = 8192
_MOST_SHAPED_VALIDATION_ROWS = 1024  # of signals or images, each of which costs far more
# In nats, a judgement. Signals come from few people, so the standard error understates the noise.
_SHAPED_LOSS_NOISE = 0.1
_AUGMENTED_ROWS = 1024
_BLURRING_LOSS = 0.1  # nats; a judgement
_FEWEST_ROWS_TO_STOP_ON = 30
# The next four were set by trial on the tables of the benchmarks.
# The exact ELBO underfits, and on few rows even this weight lets the prior silence the data.
_KL_WEIGHT = 0.25
_ROWS_FOR_FULL_WEIGHT = 2000
_STRONGER_PRIOR = 4  # the factor on that weight for a teacher that overfits
_SLOW_RISE = 1.015  # of the validation loss, from its lowest
_CASES_FOR_AN_INPUT = 10  # the rule of thumb for logistic regression
_LARGEST_WEIGHT = 1e3  # on standardised inputs, only divergence gets here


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
    targets: Targets,
    validation_inputs: Floats,
    validation_targets: Targets,
    *,
    task: Task,
    settings: TeacherSettings,
    seed: int,
    progress: Progress = silent,
    architecture: Architecture | None = None,
    augment: "Augment | None" = None,
    has_few_owners: bool = False,
) -> tuple[Teacher, History]:
    """Train on encoded inputs of rows × input shape.

    The network is by default the dense one of the settings. The history holds `loss`, and with
    validation rows `validation_loss` and the task's figures, such as `validation_accuracy`.
    """
    for name, kind in settings.without_effect().items():
        warnings.warn(
            f'the setting "{name}" has no effect unless the teacher is {kind}', stacklevel=2
        )
    validation = validation_inputs, validation_targets
    network = architecture, augment, has_few_owners
    plan_with = partial(_plan, (inputs, targets), validation, task, settings, seed, *network)
    plan = plan_with()
    best = _best_fit(plan, validation, seed, progress, _STAGE)
    revised = plan.likelihood.revised(
        lambda: best.teacher.moments(inputs, _REVISING_MEMBERS, seed)[0]
    )
    if revised:
        best = _best_fit(plan_with(revised), validation, seed, progress, _REVISED_STAGE)
    if settings.teacher == "laplace":
        held_out, labels = validation if len(validation_inputs) else (inputs, targets)
        return with_laplace(best.teacher, inputs, held_out, labels, seed), best.history
    return best.teacher, best.history


def _best_fit(
    plan: "TrainingPlan", validation: Labelled, seed: int, progress: Progress, stage: str
) -> _Fit:
    """The plan's fit, or that with a remedy for overfitting if its validation loss is lower."""
    progress(stage, 0, plan.epochs)
    best = _train_augmented(_epochs, plan, validation, seed, progress, stage)
    remedies = _remedies(plan) if _stops_early(plan.settings, len(validation[0])) else {}
    for remedy, change in remedies.items():
        if not (best.overfits(plan.epochs) or (remedy == _LEARNED and _has_few_cases(plan))):
            continue
        changed, report = change(plan), partial(progress, f"{stage} {remedy}")
        fit = _train(_epochs(changed), changed, validation, seed, report)
        if fit.validation_loss < best.validation_loss:
            best, plan = fit, changed
    return best


def fit_plain(
    inputs: Floats,
    targets: Targets,
    validation_inputs: Floats,
    validation_targets: Targets,
    *,
    task: Task,
    settings: TeacherSettings,
    seed: int,
    progress: Progress = silent,
    architecture: Architecture | None = None,
    augment: "Augment | None" = None,
    has_few_owners: bool = False,
) -> Nodes:
    """A network with no uncertainty, of the teacher's shape and trained as the teacher is."""
    validation = validation_inputs, validation_targets
    undropped = settings.model_copy(update={"dropout": 0.0})
    network = architecture, augment, has_few_owners
    plan = _plan((inputs, targets), validation, task, undropped, seed, *network)

    from demur_train.teachers.point_estimates import dropout_epochs

    fit = _train_augmented(dropout_epochs, plan, validation, seed, progress, _PLAIN_STAGE)
    return fit.teacher.central_network


def _plan(
    training: Labelled,
    validation: Labelled,
    task: Task,
    settings: TeacherSettings,
    seed: int,
    architecture: Architecture | None,
    augment: "Augment | None",
    has_few_owners: bool,
    likelihood: Likelihood | None = None,
) -> "TrainingPlan":
    inputs, shape = training[0], training[0].shape[1:]
    if not len(inputs):
        raise DemurError("cannot train on 0 rows; give it labelled rows")
    targets = _checked_targets("training", training, shape, task)
    if len(validation[0]):
        _checked_targets("validation", validation, shape, task)
    kl_weight = settings.kl_weight
    if kl_weight is None:
        kl_weight = _KL_WEIGHT * min(1, len(inputs) / _ROWS_FOR_FULL_WEIGHT)

    from demur_train.teachers.plan import TrainingPlan  # imports TensorFlow

    network = architecture or partial(dense_network, shape, [*settings.hidden, task.outputs])

    likelihood = likelihood or task.likelihood(targets, settings)
    rows = len(likelihood.rows)
    steps = math.ceil(rows / (settings.batch_size or adapted_batch_size(rows)))
    batch_size = math.ceil(rows / steps)  # even batches, so that none needs much filling
    epochs = settings.epochs or _adapted_epochs(rows, batch_size)
    random = np.random.default_rng(seed)
    schedule = epochs, batch_size, kl_weight
    return TrainingPlan(
        inputs,
        targets,
        task,
        likelihood,
        network,
        settings,
        *schedule,
        random,
        augment,
        has_few_owners,
    )


def _epochs(plan: "TrainingPlan") -> Iterator[tuple[Teacher, float]]:
    return resolve_name(TEACHERS[plan.settings.teacher].epochs)(plan)  # type: ignore[no-any-return]


def _remedies(plan: "TrainingPlan") -> dict[str, Callable[["TrainingPlan"], "TrainingPlan"]]:
    """What to try in turn while the last epoch overfits, unless the user has weighed the prior."""
    settings = plan.settings
    if settings.teacher != "vi" or settings.kl_weight is not None:
        return {}
    remedies: dict[str, Callable[[TrainingPlan], TrainingPlan]] = {}
    if settings.learned_prior is None:
        learning = settings.model_copy(update={"learned_prior": True})
        remedies[_LEARNED] = partial(replace, settings=learning)
    stronger = _STRONGER_PRIOR * plan.kl_weight
    return remedies | {"with a stronger prior": partial(replace, kl_weight=stronger)}


def _has_few_cases(plan: "TrainingPlan") -> bool:
    """Then a network may overfit without its validation loss rising."""
    return plan.likelihood.cases < _CASES_FOR_AN_INPUT * math.prod(plan.inputs.shape[1:])


def _stops_early(settings: TeacherSettings, validation_rows: int) -> bool:
    return settings.early_stopping and validation_rows >= _FEWEST_ROWS_TO_STOP_ON


def _train_augmented(
    epochs_of: Callable[["TrainingPlan"], Iterator[tuple[Teacher, float]]],
    plan: "TrainingPlan",
    validation: Labelled,
    seed: int,
    progress: Progress,
    stage: str,
) -> _Fit:
    """Where classes differ by a little speed, amplitude or tilt, augmentation blurs them.

    If the augmented rows stay hard, a fit without them is tried, and the better one is kept.
    On a few held-out people it must be clearly better, since they may happen to be easy ones.
    """
    fit = _train(epochs_of(plan), plan, validation, seed, partial(progress, stage))
    if plan.augment is None or plan.settings.augment or not len(validation[0]):
        return fit
    to_beat = fit.validation_loss - _SHAPED_LOSS_NOISE * plan.has_few_owners
    random = np.random.default_rng(seed)
    rows = random.permutation(len(plan.inputs))[:_AUGMENTED_ROWS]
    inputs = plan.augment(plan.inputs[rows], plan.targets[rows], random)
    mean, _ = fit.teacher.moments(inputs, _VALIDATION_MEMBERS, seed)
    loss = plan.likelihood.validate(mean, plan.targets[rows])[0].mean()
    if to_beat <= 0 or loss < min(fit.validation_loss + _BLURRING_LOSS, 2 * _BLURRING_LOSS):
        return fit
    plan, report = replace(plan, augment=None), partial(progress, f"{stage} with no augmentation")
    other = _train(epochs_of(plan), plan, validation, seed, report)
    return other if other.validation_loss < to_beat else fit


def _train(
    trained: Iterator[tuple[Teacher, float]],
    plan: "TrainingPlan",
    validation: Labelled,
    seed: int,
    progress: Callable[[int, int], None],
) -> _Fit:
    """Early stopping keeps the last epoch whose validation loss is within noise of the lowest.

    The lowest itself comes too soon, since the weights' scales settle later than their means.
    """
    most = _MOST_VALIDATION_ROWS if plan.inputs.ndim == 2 else _MOST_SHAPED_VALIDATION_ROWS
    watched = np.random.default_rng(seed).permutation(len(validation[0]))[:most]
    inputs, targets = validation[0][watched], validation[1][watched]
    stopping = _stops_early(plan.settings, len(watched))
    patience = plan.settings.patience or math.ceil(plan.epochs / 3)
    history: History = {}
    acceptable_loss, kept_epoch = math.inf, 0
    for epoch, (teacher, loss) in enumerate(trained, start=1):
        figures = {"loss": loss}
        if len(watched):
            mean, _ = teacher.moments(inputs, _VALIDATION_MEMBERS, seed)  # the same each time
            losses, others = plan.likelihood.validate(mean, targets)
            found = {"loss": float(losses.mean()), **others}
            figures |= {f"validation_{name}": figure for name, figure in found.items()}
            standard_error = losses.std() / math.sqrt(len(losses))
            noise = max(standard_error, _SHAPED_LOSS_NOISE * (inputs.ndim > 2))
            acceptable_loss = min(acceptable_loss, float(losses.mean() + noise))
        for name, figure in figures.items():
            history.setdefault(name, []).append(figure)
        if not stopping or figures["validation_loss"] <= acceptable_loss:
            kept, kept_epoch = teacher, epoch
        if epoch - kept_epoch >= patience:
            progress(plan.epochs, plan.epochs)
            break
        progress(epoch, plan.epochs)
    if np.abs(flatten(parameters_of(kept.central_network))).max() > _LARGEST_WEIGHT:
        raise DemurError(
            f"training diverged; pass a --learning-rate below {plan.settings.step_size:g}"
        )
    return _Fit(kept, history, kept_epoch)


def _checked_targets(part: str, rows: Labelled, input_shape: Shape, task: Task) -> Targets:
    inputs, targets = rows
    if inputs.shape != (len(targets), *input_shape) or not np.isfinite(inputs).all():
        raise DemurError(
            f"the {part} inputs are not {len(targets)} finite rows of the shape {input_shape}, one "
            "for each target; pass what the encoding makes of the labelled rows"
        )
    return task.checked_targets(part, targets)


def adapted_batch_size(rows: int) -> int:
    """The power of two nearest to twice the root of the rows."""
    return int(np.clip(2 ** round(math.log2(2 * math.sqrt(rows))), 32, 1024))


def _adapted_epochs(rows: int, batch_size: int) -> int:
    steps = np.clip(60 * math.sqrt(rows), 2000, 20_000)
    return int(np.clip(steps / math.ceil(rows / batch_size), 10, 300))
