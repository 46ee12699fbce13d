"""The kinds of teacher and student. Their code is named, since the settings must import quickly."""

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias


class TeacherKind(NamedTuple):
    epochs: str  # the function from a `TrainingPlan` to the teacher after each epoch
    settings: tuple[str, ...]  # those that no other kind reads


class StudentKind(NamedTuple):
    distill: str  # the function from a teacher and rows to a model's operations
    has_trees: bool = False


TEACHERS = {
    "vi": TeacherKind(
        "demur_train.teachers.variational:variational_epochs",
        ("learned_prior", "initial_scale", "softplus_scale", "stochastic_layers"),
    ),
    "dropout": TeacherKind("demur_train.teachers.point_estimates:dropout_epochs", ("dropout",)),
    "ensemble": TeacherKind(
        "demur_train.teachers.point_estimates:ensemble_epochs", ("ensemble_size",)
    ),
    "laplace": TeacherKind("demur_train.teachers.point_estimates:plain_epochs", ()),
}
STUDENTS = {
    "head": StudentKind("demur_train.students.head_student:distill_head"),
    "mlp": StudentKind("demur_train.students.mlp:distill_mlp"),
    "xgboost": StudentKind("demur_train.students.trees:distill_xgboost", has_trees=True),
    "cart": StudentKind("demur_train.students.trees:distill_cart", has_trees=True),
}

if TYPE_CHECKING:
    TeacherName: TypeAlias = str
    StudentName: TypeAlias = str
else:
    TeacherName, StudentName = Literal[*TEACHERS], Literal[*STUDENTS]
