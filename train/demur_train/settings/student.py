"""The settings of distillation. None means adapted to the table."""

from typing import Annotated, Literal

from pydantic import Field

from demur_train.settings.group import SettingsGroup
from demur_train.settings.kinds import StudentName


class StudentSettings(SettingsGroup):
    student: StudentName = Field(
        default="head",
        description="Kind of student: head reads the classifier's activations, and the others "
        "its inputs and probabilities, or a regression's inputs.",
    )
    student_budget: float = Field(
        default=0.5,
        gt=0,
        le=100,
        description="Most multiply-adds of the head, as a share of the classifier's.",
    )
    student_rows: int | None = Field(
        default=None,
        ge=256,
        description="Real and synthetic rows to distill on; adapts to the table if unset.",
    )
    student_epochs: int | None = Field(
        default=None, ge=1, description="Passes over those rows; adapts to the student if unset."
    )
    student_data: Literal["mixed", "real"] = Field(
        default="mixed",
        description="What mlp, xgboost and cart learn from: real and synthetic rows, or each "
        "real row once.",
    )
    student_outputs: Literal["all", "each", "top"] = Field(
        default="all",
        description="For mlp, xgboost and cart: one model for all classes, one for each, or one "
        "for the top class only.",
    )
    student_hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        default=(64, 32), min_length=1, max_length=16, description="The mlp's hidden widths."
    )
    student_learning_rate: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Step size of the mlp (0.005 if unset) or of xgboost (0.2 if unset).",
    )
    tree_depth: int | None = Field(
        default=None,
        ge=0,
        le=1000,
        description="Most splits from root to leaf, 0 for no limit; 8 for cart and 6 for xgboost "
        "if unset.",
    )
    tree_leaf_rows: int = Field(default=20, ge=1, description="Fewest rows in a leaf of a tree.")
    tree_rounds: int = Field(default=100, ge=1, le=10_000, description="Rounds of xgboost.")
    tree_l1: float = Field(default=0.0, ge=0, description="L1 penalty on xgboost's leaves.")
