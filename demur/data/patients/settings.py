"""The settings of `demur frame`."""

from typing import Literal

from pydantic import Field

from demur.settings import ReadingSettings


class FrameSettings(ReadingSettings):
    framing: Literal["fixed-onset", "sliding", "sliding-sofa", "on-demand"] = Field(
        default="sliding", description="At which times of a stay to make a row."
    )
    window: float = Field(
        default=12, ge=2, le=10_000, description="Hours of readings that a row sums up."
    )
    horizon: float = Field(
        default=12, gt=0, le=10_000, description="Hours ahead within which an onset is predicted."
    )
    step: float = Field(
        default=1, ge=0.001, le=10_000, description="Hours between sliding windows."
    )
    patient: str = Field(default="patient", description="A long table's column of patients.")
    time: str = Field(default="time", description="Its column of hours or time stamps.")
    label: str | None = Field(
        default=None, description="The column that turns 1 at onset; label or SepsisLabel if unset."
    )
    label_lead: float | None = Field(
        default=None,
        ge=0,
        le=10_000,
        description="Hours by which the label precedes onset; if unset 6 for SepsisLabel, else 0.",
    )
    demand: str | None = Field(
        default=None, description="For on-demand: the column whose values mark the times."
    )
    static: tuple[str, ...] = Field(
        default=(), description="Further columns to take at their latest value, with no delta."
    )
    absent: Literal["missing", "zero"] = Field(
        default="missing", description="What a signal with no reading in the window becomes."
    )
