"""Prints what a budget of LUTs buys on a run, on its test rows.

python benchmarks/fpga_budget.py RUN BUDGET [--fidelity F] [--yosys] [--nextpnr] [--save-rows NPZ]

NPZ gets the run's scaled rows, for `fpga_hgq2.py`.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from alkaid.trace.passes import optimize

import demur
from demur.evaluation.fidelity import REFERENCE_MEMBERS, REFERENCE_SEED, fidelity
from demur_fpga.design import Design
from demur_fpga.logic import traced_logic
from demur_fpga.settings import FpgaSettings
from demur_fpga.verilog import project
from demur_fpga.verilog.files import write_rtl
from demur_fpga.verilog.open_synthesis import synthesize
from measuring import print_table

PART, PERIOD = "LFE5U-25F-8", 3


def save_rows(run, path):
    arrays = {}
    for name in ("training", "validation", "test"):
        rows = getattr(run.split, name)
        arrays |= {f"{name}_x": run.model.graph.encoding.inputs(rows.features)}
        arrays |= {f"{name}_y": rows.labels}
    np.savez(path, **arrays)


def quality(run, graph, reference):
    test = run.split.test
    answers = graph.run(test.features)
    figures = {
        "Accuracy": f"{np.mean(graph.choose(answers.probability) == test.labels):.2%}",
        "Fidelity": f"{fidelity(reference, answers.uncertainty):.3f}",
        "Test rows declined": f"{answers.abstain.mean():.1%}",
    }
    for each in run.split.unknown:
        figures[f"{each.name} declined"] = f"{graph.run(each.features).abstain.mean():.1%}"
    return figures


def alkaid_luts(graph):
    """Of the whole design, and of the logits alone."""
    whole, logits = traced_logic(graph), slice(1, 1 + graph.classes)
    outputs = {key: getattr(whole, key)[logits] for key in ("out_idxs", "out_shifts", "out_negs")}
    classifier = optimize(whole._replace(shape=(whole.shape[0], graph.classes), **outputs))
    return f"{whole.cost:,.0f}", f"{classifier.cost:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("budget", type=int)
    parser.add_argument("--fidelity", type=float, default=FpgaSettings().min_fidelity)
    parser.add_argument("--yosys", action="store_true", help="Count Xilinx cells.")
    parser.add_argument("--nextpnr", action="store_true", help=f"Route on an {PART}.")
    parser.add_argument("--save-rows", type=Path)
    given = parser.parse_args()
    run = demur.open_run(given.run)
    if given.save_rows:
        save_rows(run, given.save_rows)
    job = run.model.export_job(FpgaSettings(max_luts=given.budget, min_fidelity=given.fidelity))
    start = time.process_time()
    design = Design.of(job)
    seconds = time.process_time() - start

    reference = run.teacher.moments(run.split.test.features, REFERENCE_MEMBERS, REFERENCE_SEED)[1]
    exact, fixed = (quality(run, each, reference) for each in (job.graph, design.graph))
    print_table(["Figure", "Float", "Design"], [[key, exact[key], fixed[key]] for key in exact])
    with tempfile.TemporaryDirectory() as scratch:
        check = project.export(job, Path(scratch, "rtl"))
        counts = check.details["fpga"]
        figures = [counts["luts"], counts["classifier_luts"], *alkaid_luts(design.graph)]
        header = ["LUTs", "Classifier", "LUTs by alkaid", "Logits by alkaid", "Exact rows", "CPU s"]
        print_table(header, [[*figures, check.rows, f"{seconds:.0f}"]])
        if given.yosys:
            print(synthesize(Path(scratch, "rtl"), "demur_model_rtl", design.settings), flush=True)
        if given.nextpnr:
            routed = replace(design, settings=FpgaSettings(part=PART, clock_period=PERIOD))
            print(write_rtl(routed, "routed", Path(scratch, "ecp5")))
            print(synthesize(Path(scratch, "ecp5"), "routed", routed.settings))


if __name__ == "__main__":
    main()
