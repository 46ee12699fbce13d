"""The settings of `demur frame`."""

from typing import Literal

from pydantic import Field

from demur.settings import ReadingSettings

TimeUnit = Literal["days", "hours", "minutes", "seconds", "milliseconds"]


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
    stay: str | None = Field(
        default=None,
        description="Its column of admissions, or none; if unset, one with a name such as "
        "admission, stay_id or encounter.",
    )
    time: str = Field(default="time", description="Its column of times: numbers or time stamps.")
    time_unit: TimeUnit | None = Field(
        default=None, description="The unit of times that are numbers, where they do not show it."
    )
    timezone: str | None = Field(
        default=None,
        description="The zone of time stamps that have no offset, such as Europe/Berlin or UTC.",
    )
    measurement: str | None = Field(
        default=None,
        description="With one measurement a row: the column of its name, or none; found if unset.",
    )
    value: str | None = Field(
        default=None, description="With one measurement a row: the column of its value."
    )
    label: str | None = Field(
        default=None, description="The column that turns 1 at onset; label or SepsisLabel if unset."
    )
    label_lead: float | None = Field(
        default=None,
        ge=0,
        le=10_000,
        description="Hours by which the label precedes onset; if unset 6 for SepsisLabel, else 0.",
    )
    unlabelled: Literal["skip", "negative"] | None = Field(
        default=None,
        description="What a stay whose labels are all blank is; if unset, it is skipped.",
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
