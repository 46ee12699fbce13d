"""The settings of a report."""

from pydantic import Field

from demur.explaining.settings import PlotSettings


class ReportSettings(PlotSettings):
    explained_rows: int = Field(
        default=0,
        ge=0,
        le=24,
        description="Explain this many of the most uncertain test rows, with their real values.",
    )
