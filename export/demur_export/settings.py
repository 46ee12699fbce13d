"""The settings of an export."""

from pydantic import BaseModel, ConfigDict, Field


class ExportSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(
        "demur_model",
        pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$",
        description="Prefix of the generated C and HLS names.",
    )
