import html
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import hls4ml
import numpy as np
import pytest

import synthetic
from demur.exporting import export_folder
from demur_export.reference_rows import edge_rows
from demur_export.settings import ExportSettings
from demur_fpga.design import Design
from demur_fpga.hls4ml import project as hls4ml_project
from demur_fpga.hls4ml.reuse import padded_channels, plan_reuse
from demur_fpga.ports import input_ports
from demur_fpga.search import search
from demur_fpga.settings import FpgaSettings
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.schema import Column
from demur_train.progress import silent
from small_designs import small_job

needs_compiler = synthetic.needs("c++")

AWKWARD = 'a */ #error /* "b" ??/\n| <i>größe</i> {{ 1 }} \\'


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def job():
    graph = synthetic.head_graph()
    schema = synthetic.schema_for(graph)
    columns = (Column(AWKWARD), Column("kind", ("a", AWKWARD, "c")), *schema.columns[2:])
    schema = replace(schema, columns=columns, classes=(AWKWARD, 2, True))
    # hls4ml has a firmware/parameters.h of its own.
    return synthetic.export_job(graph, schema, ExportSettings(name="parameters"))


@pytest.fixture(scope="module")
def exported(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hls4ml")
    check = hls4ml_project.export(job, folder / "staged")
    return (folder / "staged").rename(folder / "moved here"), check


@needs_compiler
def test_the_simulation_equals_the_reference_and_is_close_to_float(job, exported):
    _, check = exported
    assert (check.not_run, check.largest_error) == (None, 0)
    assert check.rows > len(job.held_out) + len(edge_rows(job.graph.encoding))
    details = json.loads(json.dumps(check.details, allow_nan=False))
    assert details["same_class"] >= 0.99
    assert details["uncertainty_r2"] >= 0.99
    assert details["number_formats"]["logits"]["result"].endswith("RND,SAT>")
    assert 0 < details["fpga"]["classifier_luts"] < details["fpga"]["luts"]


@needs_compiler
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("trees", {"io_type": "stream"}),
        ("members", {"hls_backend": "vivado", "reuse_factor": 3}),
        ("window", {"io_type": "stream", "reuse_factor": 4}),
        ("image", {"reuse_factor": 3}),
        ("regression", {}),
        ("mlp", {"hls_backend": "quartus"}),
        ("ruled", {"hls_backend": "catapult", "io_type": "stream"}),
    ],
)
def test_each_kind_of_model_and_each_backend_simulates_exactly(tmp_path, kind, settings):
    check = hls4ml_project.export(small_job(kind, **settings), tmp_path / "project")
    assert (check.not_run, check.largest_error) == (None, 0)
    assert check.details["uncertainty_r2"] > 0.98


@synthetic.needs("clang++-19")
def test_the_project_compiles_with_the_standard_library_of_a_mac_and_fast_math(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("CXX", "clang++-19 -stdlib=libc++ -ffast-math")
    check = hls4ml_project.export(small_job("head"), tmp_path / "project")
    assert (check.not_run, check.largest_error) == (None, 0)


@needs_compiler
def test_no_packet_of_a_wide_stream_passes_the_limit_of_vitis(tmp_path):
    graph = synthetic.head_graph(synthetic.encoding((0,) * 900, [False] * 900), (4,), 2, (2,))
    job = synthetic.export_job(graph, settings=FpgaSettings(io_type="stream"))
    assert hls4ml_project.export(job, tmp_path).largest_error == 0
    types = (tmp_path / "firmware/defines.h").read_text()
    packets = re.findall(r"nnet::array<ap_u?fixed<(\d+),[^>]*>, (\d+)\*1>", types)
    assert 2048 < max(int(bits) * int(values) for bits, values in packets) <= 4096


@needs_compiler
def test_hls4ml_loads_and_compiles_the_project_of_a_run_from_elsewhere(monkeypatch, tmp_path):
    out = tmp_path / "model"
    monkeypatch.chdir(tmp_path)
    export_folder(small_job("head"), ["hls4ml"], Path("model"), silent)
    monkeypatch.chdir(out / "fpga")
    linked = hls4ml.converters.link_existing_project(out / "fpga/hls4ml")
    linked.compile()
    design = Design.read(out / "fpga/hls4ml")
    ports = input_ports(design.graph, design.synthetic_rows)
    logits = linked.predict([np.array(each, float, order="C") for each in ports])[1]
    np.testing.assert_array_equal(logits, *design.graph.values(design.synthetic_rows, "logits"))


@pytest.mark.usefixtures("no_compiler")
def test_the_settings_reach_the_project(tmp_path):
    job = small_job("head", part="xc7z020clg400-1", clock_period=12.5, reuse_factor=5)
    hls4ml_project.export(job, tmp_path / "project")
    script = (tmp_path / "project/project.tcl").read_text()
    assert 'set part "xc7z020clg400-1"' in script
    assert "set clock_period 12.5" in script
    layers = (tmp_path / "project/firmware/parameters.h").read_text()
    assert "reuse_factor = 5;" in layers
    assert "nnet::resource" in layers
    # A dataflow design may read each value once.
    top = (tmp_path / "project/firmware/demur_model_hls.cpp").read_text()
    assert "DATAFLOW" in top
    calls = " ".join(line.split("(")[1] for line in top.splitlines() if "); //" in line)
    assert set(Counter(re.findall(r"layer\d+_out\w*", calls)).values()) == {2}


def test_a_layer_is_padded_just_enough_for_hls4ml_to_take_any_reuse_factor():
    valid = hls4ml.backends.get_backend("vitis").get_valid_reuse_factors
    for taps, channels, outputs, factor in np.random.default_rng(0).integers(1, 14, (200, 4)):
        padded = padded_channels((1, taps, channels, outputs), factor)
        taken = [factor in valid(taps * each, outputs) for each in range(channels, padded + 1)]
        assert not any(taken[:-1]) and (taken[-1] or factor > taps * channels * outputs)
    found = plan_reuse({"first": (10, 4), "second": (2, 2)}, FpgaSettings(reuse_factor=5))
    assert found == ("resource", {"first": 5, "second": 4})


def test_only_a_large_model_reuses_multipliers_by_default():
    assert plan_reuse({"first": (16, 64)}, FpgaSettings()) == ("latency", {"first": 1})
    found = plan_reuse({"first": (784, 128), "second": (128, 10)}, FpgaSettings())
    assert found == ("resource", {"first": 98, "second": 64})


def test_trees_are_refused_for_a_backend_that_conifer_lacks(tmp_path):
    with pytest.raises(DemurError, match="vitis or vivado"):
        hls4ml_project.export(small_job("trees", hls_backend="quartus"), tmp_path / "project")


@needs_compiler
def test_the_readme_runs_the_test_bench_of_a_moved_project(exported, tmp_path):
    project = shutil.copytree(exported[0], tmp_path / "copy")
    commands = re.search(r"```sh\n(.*?)```", (project / "README.md").read_text("utf-8"), re.S)[1]
    passed = subprocess.run(["sh", "-ec", commands], cwd=project, capture_output=True, text=True)
    assert passed.returncode == 0, passed.stderr
    assert re.fullmatch(r"([1-9]\d+) of \1 rows equal the reference\n", passed.stdout)

    expected = project / "tb_data/tb_output_predictions.dat"
    expected.write_text("9" + expected.read_text()[1:])
    assert subprocess.run(["./test_bench"], cwd=project, capture_output=True).returncode == 1


@needs_compiler
def test_the_input_scaling_is_clean_c99(exported):
    flags = ["-xc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only"]
    done = subprocess.run(
        ["c++", *flags, "-"],
        input='#include "parameters_hls_encode.h"\n',
        cwd=exported[0],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@needs_compiler
def test_load_simulates_the_stored_graph_and_needs_none_of_the_code(job, exported, tmp_path):
    for name in ("fixed_point.json", "fixed_point.npz"):
        shutil.copy(exported[0] / name, tmp_path)
    simulate = hls4ml_project.load(tmp_path)
    rows = np.concatenate([job.held_out, edge_rows(job.graph.encoding)])
    for got, expected in zip(simulate(rows), search(job).graph.run(rows), strict=True):
        np.testing.assert_array_equal(got, expected)
    assert simulate(rows[:0]).probability.shape == (0, 3)
    with pytest.raises(DemurError, match="6 columns"):
        simulate(rows[:, :5])


def test_names_stay_text_in_the_readme(exported):
    readme = (exported[0] / "README.md").read_text("utf-8")
    cell = re.search(r"^\| 0 \| ([^|<*\\]*) \| 0.0 \|$", readme, re.M)[1]
    assert html.unescape(cell) == AWKWARD


def test_the_test_bench_holds_no_row_of_the_data(job, exported):
    rows = np.loadtxt(exported[0] / "tb_data/tb_input_features.dat", dtype=np.float32)
    assert not np.isin(rows[:, 0], np.concatenate([job.training, job.held_out])[:, 0]).any()


@pytest.mark.usefixtures("no_compiler")
def test_without_a_compiler_the_same_files_are_written_quietly(job, exported, tmp_path, capfd):
    check = hls4ml_project.export(job, tmp_path / "project")
    assert "C++ compiler" in check.not_run
    assert check.details == exported[1].details
    assert contents(tmp_path / "project") == contents(exported[0])
    assert capfd.readouterr() == ("", "")
    with pytest.raises(UnavailableError, match="install g"):
        hls4ml_project.load(tmp_path / "project")


@pytest.mark.usefixtures("no_compiler")
def test_writing_a_project_imports_no_tensorflow(tmp_path):
    script = (
        "import pathlib, sys, synthetic; from demur_fpga.hls4ml.project import export;"
        "export(synthetic.export_job(synthetic.head_graph()), pathlib.Path(sys.argv[1]));"
        "print(sorted({'keras', 'tensorflow'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, tmp_path / "project"]
    assert subprocess.check_output(command, cwd=Path(synthetic.__file__).parent) == b"[]\n"


def test_a_failing_compiler_gives_its_cause_and_a_log(job, tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text("#!/bin/sh\necho 'fatal error: out of memory' >&2\nexit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(DemurError, match="out of memory") as caught:
        hls4ml_project.export(job, tmp_path / "project")
    log = Path(re.search(r"the log is (.*?);", str(caught.value))[1])
    shutil.rmtree(tmp_path / "project")
    assert "out of memory" in log.read_text()


def test_a_damaged_record_is_refused(exported, tmp_path):
    shutil.copy(exported[0] / "fixed_point.json", tmp_path)
    with pytest.raises(DemurError, match="damaged"):
        hls4ml_project.load(tmp_path)
