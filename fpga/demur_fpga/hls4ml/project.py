"""The `hls4ml` format: an HLS project of the fixed-point model, checked by C simulation."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from demur_export.job import Check, ExportJob, Outline
from demur_fpga.design import Design
from demur_fpga.hls4ml import vendor_synthesis
from demur_fpga.hls4ml.c_simulation import Simulation, write_test_data
from demur_fpga.hls4ml.firmware import record_location, write_firmware
from demur_fpga.number_format import unsupported
from demur_fpga.ports import reference_decisions
from demur_fpga.search import require_fixed_point_form
from demur_fpga.settings import FpgaSettings
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import Outputs
from demur_runtime.graph import operations as op

__all__ = ["export", "load", "record_location", "require"]

_RUNTIME = "hls4ml C simulation"
_MACS_TO_SIMULATE = 50_000_000  # a wide network is checked on fewer held-out rows


def require(outline: Outline, settings: FpgaSettings) -> None:
    require_fixed_point_form(outline)
    for node in outline.nodes:
        if isinstance(node, op.MaxPool) and (node.size, node.padding) != (
            node.stride,
            op.NO_PADDING,
        ):
            raise unsupported(node, "with padding or with a stride other than its size")
    if outline.has_trees and settings.hls_backend not in ("vitis", "vivado"):
        raise DemurError(
            "trees go through conifer, which writes HLS for AMD's tools alone; pass "
            "--hls-backend vitis or vivado, or export --to verilog"
        )
    if settings.synthesize:
        vendor_synthesis.require_tools(settings)


def export(job: ExportJob, path: Path) -> Check:
    """Write the project into the new folder `path`, and check it if there is a compiler."""
    require(Outline.of(job.graph), FpgaSettings.among(job.settings))
    design = Design.of(job)
    # The suffix keeps any name clear of C++ keywords, hls4ml's names and the C export's.
    top = f"{job.settings.name}_hls"
    network = write_firmware(design, top, path)
    design.write(path, top)
    synthetic = design.synthetic_rows
    write_test_data(path, synthetic, reference_decisions(design.graph, synthetic))

    details = design.details(job)
    details |= {
        "number_formats": network.precisions,
        "strategy": network.reuse.strategy,
        "reuse_factors": network.reuse.factors,
    }
    products = sum(design.graph.macs)
    products += sum(len(each.trees) * each.nodes * each.features // 20 for each in network.forests)
    rows = _MACS_TO_SIMULATE // products
    check = design.check(job, _RUNTIME, lambda: Simulation(design, path, top), rows, details)
    if design.settings.synthesize:
        details["fpga"]["synthesis"] = vendor_synthesis.synthesize(path, top, design.settings)
    return check


def load(path: Path) -> Callable[[Floats], Outputs]:
    """Simulate an exported project on float32 features of rows × columns.

    The project is written again from its stored graph, so no code in `path` is run.
    """
    design, top = Design.read(path), "simulated"
    with tempfile.TemporaryDirectory(prefix="demur-fpga-") as folder:
        write_firmware(design, top, Path(folder))
        design.write(Path(folder), top)
        return design.backend(Simulation(design, Path(folder), top))
