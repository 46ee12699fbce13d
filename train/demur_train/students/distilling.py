"""Distills a teacher into one deterministic graph: a classifier and a student."""

from collections.abc import Callable
from pkgutil import resolve_name

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Operation
from demur_train.progress import Progress, silent
from demur_train.settings import StudentSettings
from demur_train.settings.kinds import STUDENTS
from demur_train.teachers.teacher import Teacher

Student = Callable[
    [Teacher, Encoding, Floats, StudentSettings, np.random.Generator, Progress],
    tuple[Operation, ...],
]


def distill_graph(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    *,
    settings: StudentSettings,
    seed: int,
    progress: Progress = silent,
) -> Graph:
    """The model for float32 training features of rows × size, with no threshold set yet."""
    if features.shape[1:] != (encoding.size,) or not len(features):
        raise DemurError(
            f"cannot distill on features of shape {features.shape}; "
            f"pass at least one row of the teacher's {encoding.size} columns"
        )
    student: Student = resolve_name(STUDENTS[settings.student].distill)
    random = np.random.default_rng(seed)
    nodes = student(teacher, encoding, features, settings, random, progress)
    return Graph(encoding, nodes, quantity=teacher.task.quantity)
