import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import synthetic
from demur_export.job import Outline
from demur_export.reference_rows import edge_rows
from demur_fpga.search import search
from demur_fpga.settings import FpgaSettings
from demur_fpga.verilog import files as rtl_files
from demur_fpga.verilog import project as verilog_project
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import NEVER
from small_designs import small_job

pytestmark = synthetic.needs("iverilog")


def run_readme(project):
    commands = re.search(r"```sh\n(.*?)```", (project / "README.md").read_text("utf-8"), re.S)[1]
    return subprocess.run(["sh", "-ec", commands], cwd=project, capture_output=True, text=True)


@pytest.mark.parametrize(
    "kind", ["trees", "members", "mlp", "ruled", "window", "image", "regression"]
)
def test_each_kind_of_model_simulates_exactly(tmp_path, kind):
    check = verilog_project.export(small_job(kind), tmp_path / "project")
    assert (check.not_run, check.largest_error) == (None, 0)


@pytest.mark.parametrize("threshold", [NEVER, -NEVER])
def test_a_model_that_never_or_always_abstains_simulates_exactly(tmp_path, threshold):
    job = replace(small_job("head"), with_threshold=lambda g: replace(g, threshold=threshold))
    check = verilog_project.export(job, tmp_path / "project")
    assert (check.largest_error, check.details["abstain_rate"]) == (0, threshold < 0)


@pytest.mark.parametrize("hdl", ["verilog", pytest.param("vhdl", marks=synthetic.needs("ghdl"))])
def test_the_readme_runs_a_test_bench_that_can_fail(tmp_path, hdl):
    project = tmp_path / "a project"
    check = verilog_project.export(small_job("head", hdl=hdl, name="end__"), project)
    assert check.largest_error == 0
    passed = run_readme(project)
    assert passed.returncode == 0, passed.stderr
    assert re.fullmatch(r"([1-9]\d+) of \1 rows equal the reference\n", passed.stdout)

    expected = project / "tb_data/expected.hex"
    first, *others = expected.read_text().split()
    expected.write_text("\n".join([f"{int(first, 16) ^ 1:0{len(first)}x}", *others, ""]))
    assert run_readme(project).returncode != 0


def test_load_simulates_the_stored_graph_and_needs_none_of_the_code(tmp_path):
    job = small_job("head")
    verilog_project.export(job, tmp_path / "project")
    shutil.rmtree(tmp_path / "project/src")
    simulate = verilog_project.load(tmp_path / "project")
    rows = np.concatenate([job.held_out[:50], edge_rows(job.graph.encoding)])
    for got, expected in zip(simulate(rows), search(job).graph.run(rows), strict=True):
        np.testing.assert_array_equal(got, expected)
    assert simulate(rows[:0]).probability.shape == (0, 2)


@synthetic.needs("yosys")
def test_the_estimate_is_near_the_count_of_yosys(tmp_path):
    check = verilog_project.export(small_job("head", synthesize=True), tmp_path / "project")
    figures = check.details["fpga"]
    assert figures["luts"] == pytest.approx(figures["synthesis"]["luts"], rel=0.25)
    assert figures["flip_flops"] == pytest.approx(figures["synthesis"]["flip_flops"], rel=0.1)


def test_a_shorter_clock_period_gives_more_stages(tmp_path, no_compiler):
    slow, fast = (
        verilog_project.export(small_job("head", clock_period=period), tmp_path / str(period))
        for period in (20, 4)
    )
    assert "install Icarus Verilog" in slow.not_run
    assert fast.details["fpga"]["latency_cycles"] > 2 * slow.details["fpga"]["latency_cycles"]


def test_logic_that_disagrees_is_an_error(tmp_path, monkeypatch):
    traced = rtl_files.traced_logic
    monkeypatch.setattr(rtl_files, "traced_logic", lambda g: traced(replace(g, threshold=NEVER)))
    with pytest.raises(DemurError, match='reference in "abstain"'):
        verilog_project.export(small_job("head"), tmp_path / "project")


def test_a_failing_simulator_gives_its_cause_and_a_log(tmp_path, monkeypatch):
    (tmp_path / "iverilog").symlink_to(shutil.which("true"))
    (tmp_path / "vvp").write_text("#!/bin/sh\necho 'ERROR: out of memory'\nexit 1\n")
    (tmp_path / "vvp").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(DemurError, match="out of memory") as caught:
        verilog_project.export(small_job("head"), tmp_path / "project")
    assert "out of memory" in Path(re.search(r"log is (.*?);", str(caught.value))[1]).read_text()


def test_a_large_convolutional_network_is_refused_with_the_limit():
    outline = replace(Outline.of(small_job("window").graph), macs=40_001)
    with pytest.raises(DemurError, match=r"40,001 multiply-adds.* 40,000; export to hls4ml"):
        verilog_project.require(outline, FpgaSettings())


def test_without_alkaid_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "alkaid", None)
    with pytest.raises(UnavailableError, match=r"pip install .*\[verilog\]"):
        verilog_project.export(small_job("head"), tmp_path / "project")
