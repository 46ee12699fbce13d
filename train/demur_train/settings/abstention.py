"""The settings that choose an abstention rule."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from demur_train.settings.group import SettingsGroup

RULES = (
    "abstain_rate",
    "max_uncertainty",
    "max_error",
    "min_sensitivity",
    "max_dissent",
    "abstain_cost",
)
DECISIONS = ("decision_threshold", "mistake_costs")

_USUAL_RATE = 0.05


class AbstentionSettings(SettingsGroup):
    abstain_rate: float | None = Field(
        default=None,
        ge=0,
        lt=1,
        description=f"Rule: this share of ordinary rows abstains; {_USUAL_RATE} if no rule is set.",
    )
    abstain_on: Literal["all", "uncertainty", "confidence", "novelty"] = Field(
        default="all", description="The signals by which abstain_rate chooses its rows."
    )
    max_uncertainty: float | None = Field(
        default=None,
        gt=0,
        description="Rule: abstain above this uncertainty; in a regression, in the target's units.",
    )
    max_error: float | None = Field(
        default=None,
        ge=1e-6,
        lt=1,
        description="Rule: guarantee at most this share of errors among the answered rows.",
    )
    min_sensitivity: float | None = Field(
        default=None,
        gt=0,
        le=1 - 1e-6,
        description="Rule: guarantee that this share of the positive class is flagged or declined.",
    )
    confidence: float = Field(
        default=0.9, ge=0.5, lt=1, description="The confidence with which a guarantee holds."
    )
    max_dissent: float | None = Field(
        default=None,
        ge=0,
        lt=0.5,
        description="Rule: abstain if more than this share of the members dissents.",
    )
    dissent_members: int = Field(
        default=150, ge=2, le=1000, description="How many members' vote max_dissent stands for."
    )
    abstain_cost: float | None = Field(
        default=None,
        gt=0,
        description="Rule: abstain where each answer is expected to cost more than this.",
    )
    mistake_costs: tuple[str, ...] = Field(
        default=(),
        description="Costs other than 1, as CLASS=COST for missing a class or CLASS:ANSWER=COST.",
    )
    positive: str | None = Field(
        default=None, description="The positive one of two classes; 1 if they are 0 and 1."
    )
    decision_threshold: float | None = Field(
        default=None, gt=0, lt=1, description="Answer the positive class above this probability."
    )
    coverage: float = Field(
        default=0.9,
        gt=0,
        lt=1,
        description="In a regression, the share of true values that the interval holds.",
    )

    @property
    def rule(self) -> tuple[str, float]:
        """The setting that chooses the rule, and its value."""
        chosen = [(name, getattr(self, name)) for name in RULES if getattr(self, name) is not None]
        return chosen[0] if chosen else ("abstain_rate", _USUAL_RATE)

    @property
    def has_guarantee(self) -> bool:
        """Whether the rule is tested on labelled rows that nothing else has seen."""
        return self.max_error is not None or self.min_sensitivity is not None

    @field_validator("positive", mode="before")
    @classmethod
    def _class_as_text(cls, value: Any) -> str | None:
        return None if value is None else str(value)

    @field_validator("mistake_costs", mode="before")
    @classmethod
    def _costs_from_a_mapping(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        pairs = {key if isinstance(key, tuple) else (key,): cost for key, cost in value.items()}
        return [f"{':'.join(map(str, key))}={cost}" for key, cost in pairs.items()]

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for names in (RULES, DECISIONS):
            given = [
                f"--{n.replace('_', '-')}" for n in names if getattr(self, n) not in (None, ())
            ]
            if len(given) > 1:
                raise ValueError(f"{given[0]} and {given[1]} exclude each other; pass one")
        if self.abstain_on != "all" and self.rule[0] != "abstain_rate":
            other = self.rule[0].replace("_", "-")
            raise ValueError(f"--abstain-on belongs to --abstain-rate, and not --{other}; drop one")
        if self.abstain_cost is not None and self.decision_threshold is not None:
            raise ValueError(
                "--abstain-cost is weighed against --mistake-costs; pass those instead"
            )
        return self
