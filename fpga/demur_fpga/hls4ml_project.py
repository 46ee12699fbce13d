"""The `hls4ml` format: a Vitis HLS project of the fixed-point model, checked by simulation."""

import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from demur_export.fixed_point.distance import distance
from demur_export.fixed_point.ports import Decisions, reference_decisions
from demur_export.fixed_point.trial_rows import trial_rows
from demur_export.fixed_point.widths import quantise
from demur_export.job import Check, ExportJob
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_fpga.c_simulation import Simulation, write_test_data
from demur_fpga.hls4ml_files import write_sources
from demur_fpga.hls4ml_layers import Network
from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import Graph, Outputs
from demur_runtime.operations import OPERATIONS
from demur_runtime.records import read_record, write_record
from demur_runtime.schema import Column, Schema

_RUNTIME = "hls4ml C simulation"
_RECORD, _ARRAYS = "fixed_point.json", "fixed_point.npz"

# A wide network is checked on fewer held-out rows, to keep its simulation to seconds.
_MACS_TO_SIMULATE = 50_000_000
_FEWEST_ROWS, _MOST_ROWS = 100, 2000


def export(job: ExportJob, path: Path) -> Check:
    """Write the project into the new folder `path`, and check it if there is a compiler."""
    graph = quantise(job)
    # The suffix keeps any name clear of C++ keywords, hls4ml's names and the C export's.
    top = f"{job.settings.name}_hls"
    write_sources(graph, job.schema, top, path)
    made_up = np.concatenate([ordinary_rows(graph.encoding, 32), edge_rows(graph.encoding, 4)])
    write_test_data(path, made_up, reference_decisions(graph, made_up))
    write_record(path / _RECORD, path / _ARRAYS, {"graph": graph, "schema": job.schema})

    details = asdict(distance(graph.run(job.held_out), job.graph.run(job.held_out)))
    details["number_formats"] = Network(graph).precisions
    try:
        simulation = Simulation(path, top, graph.classes)
    except UnavailableError as error:
        return Check(_RUNTIME, not_run=str(error), details=details)
    count = min(max(_MACS_TO_SIMULATE // sum(graph.macs), _FEWEST_ROWS), _MOST_ROWS)
    rows = np.concatenate([trial_rows(job, count), made_up])
    _require_equal(simulation.run(rows), reference_decisions(graph, rows))
    return Check(_RUNTIME, rows=len(rows), largest_error=0.0, details=details)


def load(path: Path) -> Callable[[Floats], Outputs]:
    """Simulate an exported project on float32 features of rows × columns.

    The project is written again from its stored graph, so no code in `path` is run.
    """
    kinds = (Graph, Encoding, Schema, Column, *OPERATIONS)
    record = read_record(path / _RECORD, path / _ARRAYS, kinds)
    graph: Graph = record["graph"]
    top = "simulated"
    with tempfile.TemporaryDirectory(prefix="demur-hls4ml-") as folder:
        write_sources(graph, record["schema"], top, Path(folder))
        simulation = Simulation(Path(folder), top, graph.classes)

    def simulate(features: Floats) -> Outputs:
        if features.shape[1:] != (graph.encoding.columns,):
            raise DemurError(
                f"the features have the shape {features.shape}; "
                f"pass rows × {graph.encoding.columns} columns"
            )
        return simulation.run(features.astype(np.float32)).outputs()

    return simulate


def _require_equal(simulated: Decisions, expected: Decisions) -> None:
    for port, got, wanted in zip(Decisions._fields, simulated, expected, strict=True):
        differs = np.not_equal(got, wanted).reshape(len(simulated.label), -1)
        if wrong := np.count_nonzero(differs.any(axis=1)):
            raise DemurError(
                f'hls4ml\'s C simulation differs from the fixed-point reference in "{port}", on '
                f"{wrong} of {len(differs)} rows; if CXX has options such as -ffast-math, "
                "remove them; otherwise report this as a bug, and export without hls4ml"
            )
