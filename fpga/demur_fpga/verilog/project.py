"""The `verilog` format: a pipeline that takes a row each clock, checked in a simulator."""

import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from demur_export.job import Check, ExportJob, Outline, UnsuitedError
from demur_fpga.design import Design
from demur_fpga.search import require_fixed_point_form
from demur_fpga.settings import FpgaSettings
from demur_fpga.verilog import open_synthesis
from demur_fpga.verilog.simulation import SIMULATORS, Simulation
from demur_runtime.arrays import Floats
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import Outputs
from demur_runtime.graph.operations import Conv

_LUT_ROWS_TO_SIMULATE = 5_000_000  # a large design is checked on fewer held-out rows
_MOST_UNROLLED = 40_000  # multiply-adds, each of which gets adders of its own
_MOST_LUTS = 2_000_000  # about what the largest FPGAs hold


def require(outline: Outline, settings: FpgaSettings) -> None:
    require_fixed_point_form(outline)
    if any(isinstance(node, Conv) for node in outline.nodes) and outline.macs > _MOST_UNROLLED:
        raise UnsuitedError(
            f"the network takes {outline.macs:,} multiply-adds a row, and the limit for "
            f"convolutions is {_MOST_UNROLLED:,}; export to hls4ml, which reuses their logic"
        )
    _require_alkaid()
    if settings.synthesize:
        open_synthesis.require_tools(settings)


def export(job: ExportJob, path: Path) -> Check:
    """Write the project into the new folder `path`, and check it if there is a simulator."""
    require(Outline.of(job.graph), FpgaSettings.among(job.settings))
    from demur_fpga.verilog.files import write_rtl  # imports alkaid

    design = Design.of(job)
    details, top = design.details(job), _top(design)
    figures = details["fpga"]
    if figures["luts"] > _MOST_LUTS:
        raise UnsuitedError(
            f"a row each clock would take about {figures['luts']:,} LUTs; choose a smaller "
            "model, or the hls4ml format, which reuses multipliers"
        )
    pipeline = write_rtl(design, top, path)
    design.write(path, top)
    details["alkaid_luts"] = pipeline.alkaid_luts
    figures["method"] += "; flip-flops and cycles are counted in the written design"
    figures |= {"flip_flops": pipeline.flip_flops, "latency_cycles": pipeline.latency_cycles}
    runtime = f"{SIMULATORS[design.settings.hdl]} simulation"
    rows = _LUT_ROWS_TO_SIMULATE // figures["luts"]
    check = design.check(job, runtime, lambda: Simulation(design, path, top), rows, details)
    if design.settings.synthesize:
        figures["synthesis"] = open_synthesis.synthesize(path, top, design.settings)
    return check


def load(path: Path) -> Callable[[Floats], Outputs]:
    """Simulate an exported project on float32 features of rows × columns.

    The project is written again from its stored graph, so no code in `path` is run.
    """
    _require_alkaid()
    from demur_fpga.verilog.files import write_rtl

    design = Design.read(path)
    with tempfile.TemporaryDirectory(prefix="demur-fpga-") as folder:
        write_rtl(design, _top(design), Path(folder))
        return design.backend(Simulation(design, Path(folder), _top(design)))


def _require_alkaid() -> None:
    if find_spec("alkaid") is None:
        raise UnavailableError(
            "the verilog format needs alkaid, which is optional; "
            'in the source folder of demur, pip install ".[verilog]"'
        )


def _top(design: Design) -> str:
    """Clear of keywords, and without the doubled underscores that VHDL forbids."""
    return "_".join([*filter(None, design.settings.name.split("_")), "rtl"])
