"""Distills the teacher's mean into the classifier, with or without a head for its spread."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Operation
from demur_train.network import Network
from demur_train.progress import Progress
from demur_train.settings import StudentSettings
from demur_train.students.distillation_set import Lessons, draw_lessons
from demur_train.students.head import anchor_slope, head_nodes, untrained_head
from demur_train.teachers.teacher import Teacher


def distill_head(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Operation, ...]:
    """The operations of a model with a head, for float32 training features of rows × columns."""
    classifier = teacher.central_network
    head = untrained_head(classifier, encoding, settings.student_budget, random)
    lessons = draw_lessons(teacher, encoding, features, settings.student_rows, random, progress)
    slope = anchor_slope(teacher)

    from demur_train.students.head_training import train_head  # imports TensorFlow

    classifier, head = train_head(
        classifier,
        head,
        slope,
        lessons,
        epochs=settings.student_epochs,
        random=random,
        progress=progress,
    )
    return head_nodes(classifier, head, slope)


def fit_classifier(
    classifier: Network,
    lessons: Lessons,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> Network:
    """`classifier`, trained to give the lessons' mean probabilities."""
    from demur_train.students.head_training import train_classifier  # imports TensorFlow

    return train_classifier(
        classifier, lessons, epochs=settings.student_epochs, random=random, progress=progress
    )
