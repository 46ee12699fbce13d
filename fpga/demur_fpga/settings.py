"""The settings of the FPGA formats. None means adapted to the model."""

from typing import Literal, Self

from pydantic import Field

from demur_export.settings import ExportSettings


class FpgaSettings(ExportSettings):
    max_luts: int | None = Field(
        default=None,
        ge=0,
        description="Train the most accurate FPGA design within this many LUTs; 0 for no budget.",
    )
    min_fidelity: float = Field(
        default=0.9,
        ge=0,
        le=0.99,
        description="With --max-luts, the least R² of the uncertainty against the teacher's.",
    )
    hls_backend: Literal["vitis", "vivado", "quartus", "catapult"] = Field(
        default="vitis", description="The HLS tool that the hls4ml project is written for."
    )
    part: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$",
        description="The FPGA's part name; hls4ml's default for the backend if unset.",
    )
    clock_period: float = Field(
        default=5.0, ge=0.5, le=1000, description="The FPGA's clock period, in nanoseconds."
    )
    reuse_factor: int | None = Field(
        default=None,
        ge=1,
        description="Uses of each multiplier for one row in hls4ml; adapts to each layer if unset.",
    )
    io_type: Literal["parallel", "stream"] | None = Field(
        default=None, description="hls4ml's ports: parallel arrays if unset, or streams of rows."
    )
    strategy: Literal["latency", "resource"] | None = Field(
        default=None, description="What hls4ml saves in dense layers; adapts to the model if unset."
    )
    hdl: Literal["verilog", "vhdl"] = Field(
        default="verilog", description="The language of the verilog format."
    )
    synthesize: bool = Field(
        default=False,
        description="Run the HLS tool on hls4ml and Yosys on verilog; keep the report.",
    )

    @property
    def budget(self) -> dict[str, float | None]:
        """What a design was trained for, which is nothing without `max_luts`."""
        limits = {"max_luts": self.max_luts, "min_fidelity": self.min_fidelity}
        return limits if self.max_luts else dict.fromkeys(limits)

    @classmethod
    def among(cls, settings: ExportSettings) -> Self:
        """Those of `settings` that are defined here, and defaults for the rest."""
        return cls(**settings.model_dump(include=set(cls.model_fields)))
