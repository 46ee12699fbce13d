"""The student `head`: the classifier learns the teacher's mean, and a head its spread."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Conv
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress
from demur_train.settings import StudentSettings
from demur_train.students.distillation_set import draw_distillation_set
from demur_train.students.head import untrained_head
from demur_train.students.kept_student import distill_kept
from demur_train.tasks import HeadEnds
from demur_train.teachers.posterior import Dropout, Kronecker
from demur_train.teachers.teacher import Teacher


def head_ends_of(teacher: Teacher) -> HeadEnds:
    # A Laplace posterior shakes the logits as much as dropout does.
    has_dropout = any(isinstance(each, Dropout | Kronecker) for each in teacher.graphs[0].posterior)
    return teacher.task.head_ends(has_dropout)


def keeps_classifier(teacher: Teacher) -> bool:
    """Training convolutions again, on the mean, would take longer than the teacher did."""
    return teacher.kept or any(isinstance(node, Conv) for node in teacher.central_network)


def distill_head(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> Nodes:
    """The operations of a model with a head, for float32 training features of rows × size."""
    classifier, task = teacher.task.student_network(teacher.central_network), teacher.task
    ends = head_ends_of(teacher)
    if keeps_classifier(teacher):
        return distill_kept(teacher, ends, encoding, features, settings, random, progress)
    head = untrained_head(classifier, ends, encoding, settings.student_budget, random)
    rows = draw_distillation_set(
        teacher, encoding, features, settings.student_rows, random, progress
    )

    from demur_train.students.head_training import train_head  # imports TensorFlow

    return train_head(classifier, head, task, ends, rows, settings.student_epochs, random, progress)
