"""The settings of a sweep itself, beside those that it searches over."""

from typing import Literal

from pydantic import Field

from demur_train.settings.group import SettingsGroup

Metric = Literal[
    "log_loss", "brier", "ece", "accuracy", "auroc", "auprc", "fidelity", "rmse", "mae", "width"
]

LOWER_IS_BETTER = ("log_loss", "brier", "ece", "rmse", "mae", "width")
MOST_TRIALS = 100_000


class SweepSettings(SettingsGroup):
    draws: int | None = Field(
        default=None,
        ge=1,
        le=MOST_TRIALS,
        description="Random search: try this many candidates, in place of the whole grid.",
    )
    folds: int | None = Field(
        default=None, ge=2, le=100, description="Validate on this many folds, in place of once."
    )
    metric: Metric = Field(default="log_loss", description="What candidates are ranked by.")
    distill: bool = Field(
        default=True, description="Distill each teacher and judge the model, or judge the teacher."
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        le=1024,
        description="Processes of the local cluster; as cores and memory allow if unset.",
    )
    tensorboard: bool = Field(default=False, description="Write HParams logs to DIR/tensorboard.")
