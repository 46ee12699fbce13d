"""The settings of training. None means adapted to the table."""

from typing import Annotated, Literal

from pydantic import Field

from demur_train.settings.group import SettingsGroup


class TeacherSettings(SettingsGroup):
    teacher: Literal["vi"] = Field(
        default="vi", description="Kind of teacher: vi is a mean-field variational network."
    )
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        default=(60, 40, 20), min_length=1, max_length=16, description="Hidden layers' widths."
    )
    epochs: int | None = Field(
        default=None, ge=1, description="Most passes over the rows; adapts to the table if unset."
    )
    batch_size: int | None = Field(
        default=None, ge=1, description="Rows in a training step; adapts to the table if unset."
    )
    learning_rate: float = Field(
        default=5e-3, gt=0, description="Adam's first step size, which decays along a cosine."
    )
    prior_scale: float = Field(
        default=0.3, gt=0, description="Standard deviation of each weight's normal prior."
    )
    initial_scale: float = Field(
        default=0.018, gt=0, description="Standard deviation that each weight starts with."
    )
    kl_weight: float | None = Field(
        default=None,
        gt=0,
        description="Weight of the prior, where 1 is the exact ELBO; 0.25 or less if unset.",
    )
    patience: int | None = Field(
        default=None,
        ge=1,
        description="Epochs of worse validation loss that end training; a third of all if unset.",
    )
