"""Students that read only a classifier's inputs and probabilities.

They follow "Learning to Estimate Epistemic Uncertainty in Neural Networks". In a regression they
read the inputs alone, and learn the logarithms of the uncertainty and the noise.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, INPUTS, LOGITS, PROBABILITY, SCORES, UNCERTAINTY
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import (
    Dense,
    HalfClamp,
    Largest,
    Operation,
    Softmax,
    Trees,
    softmax,
)
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress
from demur_train.settings import StudentSettings
from demur_train.students.distillation_set import DistillationSet, draw_distillation_set
from demur_train.teachers.teacher import Teacher

# From inputs and probabilities side by side, and the targets, to operations that end in the scores.
Regressor = Callable[
    [Floats, Floats, StudentSettings, np.random.Generator, Progress], tuple[Dense | Trees, ...]
]

TOP_SCORE = "top_score"

_MEMBERS_FOR_A_REAL_ROW = 200  # each row is seen once, so its label has to be good
_ROWS_IN_A_BLOCK = 1024
_LEAST_SPREAD = 1e-6  # keeps a logarithm finite


def distill_regressor(
    regressor: Regressor,
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Operation, ...]:
    """The operations of a whole model, for float32 training features of rows × columns."""
    if encoding.spatial_shape:
        raise DemurError(
            f"the student {settings.student} reads the columns of a table, and these rows are "
            "windows or images; pass --student head"
        )
    if settings.student_data == "real":
        labelled = real_distillation_set(teacher, encoding.inputs(features), random, progress)
    else:
        labelled = draw_distillation_set(
            teacher, encoding, features, settings.student_rows, random, progress
        )

    task, epochs = teacher.task, settings.student_epochs
    classifier = task.student_network(teacher.central_network)
    if not teacher.kept:
        from demur_train.students.head_training import train_classifier  # imports TensorFlow

        classifier = train_classifier(classifier, task, labelled, epochs, random, progress)
    if not task.quantity:
        return fit_regressor(regressor, classifier, labelled, settings, random, progress)
    logarithms = np.log(np.maximum(labelled.spread, _LEAST_SPREAD))
    student = [
        replace(node, sources=tuple(name for name in node.sources if name != PROBABILITY))
        for node in regressor(labelled.inputs, logarithms, settings, random, progress)
    ]
    return (*classifier, *student, *task.head_ends(False).outputs)


def real_distillation_set(
    teacher: Teacher, inputs: Floats, random: np.random.Generator, progress: Progress
) -> DistillationSet:
    """Each row once, with the teacher's answers."""
    answers: list[tuple[Floats, Floats]] = []
    for block in _blocks(inputs):
        progress("Sampling the teacher", len(answers) * _ROWS_IN_A_BLOCK, len(inputs))
        mean, spread = teacher.moments(block, _MEMBERS_FOR_A_REAL_ROW, int(random.integers(2**63)))
        answers.append((mean, teacher.task.head_targets(mean, spread)))
    progress("Sampling the teacher", len(inputs), len(inputs))
    return DistillationSet(inputs, *np.concatenate(answers, axis=1))


def fit_regressor(
    regressor: Regressor,
    classifier: Nodes,
    labelled: DistillationSet,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Operation, ...]:
    """The operations of a model whose classifier is finished."""
    logits = [forward(classifier, {INPUTS: block})[LOGITS] for block in _blocks(labelled.inputs)]
    probability = softmax(np.concatenate(logits))
    classes = probability.shape[1]
    targets = labelled.spread
    # Two classes have one spread between them, so one model serves whatever the setting.
    if classes == 2 or settings.student_outputs == "top":
        targets = np.take_along_axis(targets, probability.argmax(axis=1, keepdims=True), axis=1)
    read = np.concatenate([labelled.inputs, probability], axis=1, dtype=np.float32)
    *earlier, last = regressor(read, targets, settings, random, progress)
    return (
        *classifier,
        Softmax(PROBABILITY, (LOGITS,)),
        *earlier,
        *((last,) if targets.shape[1] == classes else _for_each_class(last, classes)),
        Largest(ABSTENTION_SCORE, (SCORES,)),
        HalfClamp(UNCERTAINTY, (SCORES,)),
    )


def _for_each_class(last: Dense | Trees, classes: int) -> tuple[Operation, ...]:
    """Scores that repeat the one output of `last`."""
    bias = np.tile(last.bias, classes)
    if isinstance(last, Dense):
        return (replace(last, weights=np.tile(last.weights, classes), bias=bias),)
    if classes == 2:
        return (replace(last, values=np.tile(last.values, classes), bias=bias),)
    # Leaves with many copies would take as much memory as those of a model for all classes.
    ones = np.ones((1, classes), np.float32)
    return replace(last, name=TOP_SCORE), Dense(SCORES, (TOP_SCORE,), ones, 0 * bias, relu=False)


def _blocks(inputs: Floats) -> list[Floats]:
    return np.split(inputs, range(_ROWS_IN_A_BLOCK, len(inputs), _ROWS_IN_A_BLOCK))
