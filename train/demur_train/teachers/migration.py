"""Reads the teachers of format 1."""

from demur_runtime.migration import Migration, renamed
from demur_train.teachers import imported  # noqa: F401

FORMAT_1: dict[str, Migration] = {
    "VariationalTeacher": renamed("variational_teacher"),
    "DropoutTeacher": renamed("dropout_teacher"),
    "EnsembleTeacher": renamed("ensemble_teacher"),
    "ImportedTeacher": renamed("imported_teacher"),
    "Decoding": renamed("decoding"),
    "Linear": renamed("linear"),
    "Rescale": renamed("rescale"),
    "Drop": renamed("drop"),
    "Relu": renamed("relu"),
}
