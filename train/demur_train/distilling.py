"""Distills a teacher into one deterministic graph: a classifier and a student."""

from collections.abc import Callable
from functools import partial

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.operations import Operation
from demur_train.head_student import distill_head
from demur_train.mlp_student import fit_mlp
from demur_train.paper_students import distill_regressor
from demur_train.progress import Progress, silent
from demur_train.settings import StudentSettings
from demur_train.teacher import Teacher
from demur_train.tree_students import fit_cart, fit_xgboost

Student = Callable[
    [Teacher, Encoding, Floats, StudentSettings, np.random.Generator, Progress],
    tuple[Operation, ...],
]

STUDENTS: dict[str, Student] = {
    "head": distill_head,
    "mlp": partial(distill_regressor, fit_mlp),
    "xgboost": partial(distill_regressor, fit_xgboost),
    "cart": partial(distill_regressor, fit_cart),
}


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
    student, random = STUDENTS[settings.student], np.random.default_rng(seed)
    return Graph(encoding, student(teacher, encoding, features, settings, random, progress))
