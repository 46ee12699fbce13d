"""The settings that choose an abstention rule."""

from pydantic import Field

from demur_train.settings.group import SettingsGroup


class AbstentionSettings(SettingsGroup):
    abstain_rate: float = Field(
        default=0.05, ge=0, lt=1, description="Share of held-out rows on which the model abstains."
    )
