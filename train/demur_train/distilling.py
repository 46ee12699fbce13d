"""Distills a teacher into one deterministic graph: a classifier and a student."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_train.head import head_nodes, untrained_head
from demur_train.lessons import draw_lessons
from demur_train.progress import Progress, silent
from demur_train.settings import StudentSettings
from demur_train.teacher import Teacher

_MOST_INPUT_VALUES = 40_000_000  # bounds the memory that a wide table takes


def distill_graph(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    *,
    settings: StudentSettings,
    seed: int,
    progress: Progress = silent,
) -> Graph:
    """The model for float32 training features of rows × columns, with no threshold set yet."""
    if features.shape[1:] != (encoding.columns,) or not len(features):
        raise DemurError(
            f"cannot distill on features of shape {features.shape}; "
            f"pass at least one row of the teacher's {encoding.columns} columns"
        )
    random = np.random.default_rng(seed)
    classifier = teacher.central_network
    head = untrained_head(classifier, settings.student_budget, random)
    count = settings.student_rows or _adapted_rows(len(features), encoding.width)
    lessons = draw_lessons(teacher, encoding, features, count, random, progress)

    from demur_train.head_training import train_head  # imports TensorFlow

    classifier, head = train_head(
        classifier, head, lessons, epochs=settings.student_epochs, random=random, progress=progress
    )
    return Graph(encoding, head_nodes(classifier, head))


def _adapted_rows(rows: int, width: int) -> int:
    wanted = min(200 * rows, 50_000 + 5 * rows, 150_000, _MOST_INPUT_VALUES // width)
    return max(wanted, 4096)
