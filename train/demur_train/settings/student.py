"""The settings of distillation. None means adapted to the table."""

from typing import Literal

from pydantic import Field

from demur_train.settings.group import SettingsGroup


class StudentSettings(SettingsGroup):
    student: Literal["head"] = Field(
        default="head", description="Kind of student: head reads the classifier's activations."
    )
    student_budget: float = Field(
        default=0.5,
        gt=0,
        le=100,
        description="Most multiply-adds of the student, as a share of the classifier's.",
    )
    student_rows: int | None = Field(
        default=None,
        ge=256,
        description="Real and synthetic rows to distill on; adapts to the table if unset.",
    )
    student_epochs: int = Field(
        default=30, ge=1, description="Passes over those rows during distillation."
    )
