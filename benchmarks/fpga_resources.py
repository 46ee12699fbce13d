"""Prints the FPGA figures of MAGIC, Letter and the sepsis model.

python benchmarks/fpga_resources.py DATA_FOLDER SEPSIS_CSV [--runs DIR] [--yosys] [--nextpnr]

SEPSIS_CSV is what `demur frame` writes with `--framing fixed-onset`.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import demur
from demur.evaluation.fidelity import REFERENCE_MEMBERS, REFERENCE_SEED, fidelity
from demur_export.quantization.rows import far_rows
from demur_export.tasks.classification import distance
from demur_fpga.design import Design
from demur_fpga.hls4ml import c_simulation
from demur_fpga.hls4ml.firmware import write_firmware
from demur_fpga.ports import reference_decisions
from demur_fpga.resources import resources
from demur_fpga.search import search
from demur_fpga.settings import FpgaSettings
from demur_fpga.verilog import project as verilog_project
from demur_fpga.verilog import simulation as rtl_simulation
from demur_fpga.verilog.files import write_rtl
from demur_fpga.verilog.open_synthesis import synthesize
from measuring import print_table

HIDDEN = (64, 32, 32)
MEMBERS = 10
TOP = "model"


def opened(path, table, target, **settings):
    """The run at `path`, trained and distilled first if it is absent."""
    return (
        demur.open_run(path)
        if path.exists()
        else demur.train(table, target, path, **settings).distill()
    )


def rows_that_agree(simulation, graph, rows):
    got, expected = simulation(rows), reference_decisions(graph, rows)
    same = (np.column_stack(got) == np.column_stack(expected)).all(axis=1)
    return f"{same.sum():,} of {len(rows):,}"


def figures(run, scratch, verilog_rows, yosys):
    job, test = run.model.export_job(run.settings), run.split.test.features
    start = time.process_time()
    design = Design.of(job)
    seconds = time.process_time() - start
    fixed, exact = design.graph.run(test), job.graph.run(test)
    reference = run.teacher.moments(test, REFERENCE_MEMBERS, REFERENCE_SEED)[1]
    lost = fidelity(reference, exact.uncertainty) - fidelity(reference, fixed.uncertainty)

    write_firmware(design, TOP, hls := scratch / "hls4ml")
    design.write(hls, TOP)
    pipeline = write_rtl(design, TOP, rtl := scratch / "verilog")
    rows, some = (
        np.concatenate([each, far_rows(each, job.graph.encoding)])
        for each in (test, test[:verilog_rows])
    )
    counts = design.details(job)["fpga"]
    luts = counts["luts"]
    members = run.model.members(MEMBERS).export_job(run.settings)
    sampled = resources(search(members).graph, members.graph, run.settings.clock_period)["luts"]
    found = {
        "HLS rows equal to the reference, test and 10x": rows_that_agree(
            c_simulation.Simulation(design, hls, TOP), design.graph, rows
        ),
        "The same in Verilog": rows_that_agree(
            rtl_simulation.Simulation(design, rtl, TOP), design.graph, some
        ),
        "Test rows with the float model's class": f"{distance(fixed, exact).same_class:.2%}",
        "Fidelity lost": f"{lost:.4f}",
        "`luts`": f"{luts:,}",
        "`default_luts`; `luts` as a share": _beside(counts["default_luts"], luts),
        "`classifier_luts`; `luts` as a share": _beside(counts["classifier_luts"], luts),
        f"{MEMBERS} members within the same tolerances": f"{sampled:,}; {sampled / luts:.1f}x",
        f"{MEMBERS} copies of the pruned classifier": (
            f"{MEMBERS * counts['classifier_luts'] / luts:.1f}x"
        ),
        "alkaid's own estimate; `luts` as a share": _beside(pipeline.alkaid_luts, luts),
        "Flip-flops: estimated; in the Verilog": (
            f"{counts['flip_flops']:,}; {pipeline.flip_flops:,}"
        ),
        "Cycles: estimated; in the Verilog": (
            f"{counts['latency_cycles']}; {pipeline.latency_cycles}"
        ),
        "CPU time of the search": f"{seconds:.0f} s",
    }
    if yosys:
        counted = synthesize(rtl, TOP, design.settings)["luts"]
        found["Yosys's LUTs; `luts` as a share"] = _beside(counted, luts)
    return found


def _beside(other, luts):
    return f"{other:,}; {luts / other:.2f}"


def routed(run, scratch):
    settings = FpgaSettings(part="LFE5U-45F-8", clock_period=3, synthesize=True)
    job = replace(run.model.export_job(run.settings), settings=settings)
    counts = verilog_project.export(job, scratch / "routed").details["fpga"]
    report = counts["synthesis"]
    return [
        *(report["tool"], report["luts"], report["flip_flops"]),
        *(counts["latency_cycles"], f"{report['megahertz']:.0f}"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sepsis", type=Path)
    parser.add_argument("--runs", type=Path, help="Keeps the runs, and reuses those it holds.")
    parser.add_argument("--verilog-rows", type=int, default=200, help="Test rows to simulate.")
    parser.add_argument("--yosys", action="store_true", help="Count MAGIC's cells (minutes).")
    parser.add_argument("--nextpnr", action="store_true", help="Route a small model on an ECP5.")
    given = parser.parse_args()
    magic = given.data / "magic_gamma/magic04.data"
    tables = {
        "MAGIC": (magic, "last", {"hidden": HIDDEN}),
        "Letter": (given.data / "letter/letter-recognition.data", "first", {"hidden": HIDDEN}),
        "Sepsis": (given.sepsis, "label", {"drop": "patient"}),
    }
    with tempfile.TemporaryDirectory() as folder:
        runs, columns = given.runs or Path(folder), []
        for name, (table, target, settings) in tables.items():
            run = opened(runs / f"fpga_{name.lower()}", table, target, **settings)
            yosys = given.yosys and name == "MAGIC"
            columns.append(figures(run, Path(folder, name), given.verilog_rows, yosys))
        rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
        print_table(["Figure", *tables], rows)
        if given.nextpnr:
            small = opened(runs / "fpga_small", magic, "last", hidden=(12, 8))
            header = ["MAGIC at 12,8", "LUTs", "Flip-flops", "Cycles", "MHz"]
            print_table(header, [routed(small, Path(folder))])


if __name__ == "__main__":
    main()
