"""The settings of an explanation."""

from typing import Any, Literal

from pydantic import Field, field_validator

from demur_train.settings.group import SettingsGroup

RuleName = Literal["0", "epsilon", "gamma"]


class PlotSettings(SettingsGroup):
    true_positives: float | None = Field(
        default=None,
        ge=0,
        lt=1,
        description="Plot value against relevance only for rows that are rightly given their "
        "class with this probability or more; the thesis takes 0.9.",
    )


class ExplainSettings(SettingsGroup):
    members: int = Field(
        default=20, ge=2, le=1000, description="How many members to explain; all of an ensemble."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seed that draws those members.")
    label: str | None = Field(
        default=None, description="The class to explain; the model's label for each row if unset."
    )
    start: Literal["margin", "probability", "one"] = Field(
        default="margin",
        description="What each member sends back: its log-odds of the class against the likeliest "
        "other one; or, as in the thesis, its probability or 1, whose signs can be reversed.",
    )
    rules: tuple[RuleName, ...] = Field(
        default=(),
        description="The LRP rule 0, epsilon or gamma, for all layers or for each from the "
        "first; if unset, 0 for the last and epsilon for the others.",
    )
    epsilon: float = Field(default=0.01, gt=0, le=1e6, description="The constant of LRP-epsilon.")
    gamma: float = Field(default=0.25, gt=0, le=1e6, description="The constant of LRP-gamma.")

    @field_validator("label", mode="before")
    @classmethod
    def _class_as_text(cls, value: Any) -> str | None:
        return None if value is None else str(value)

    @field_validator("rules", mode="before")
    @classmethod
    def _rules_as_text(cls, names: Any) -> Any:
        return list(map(str, names)) if isinstance(names, list | tuple) else names
