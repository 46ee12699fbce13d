"""What a step refuses at once, what it leaves out, and what a failure keeps."""

import dataclasses
import shutil
from contextlib import nullcontext

import pytest
from click.testing import CliRunner

import demur
import synthetic
from demur import DemurError
from demur.budget.luts import with_widths_for_luts
from demur.cli import main
from demur.exporting import export_folder
from demur.settings import Settings
from demur_export.job import Check, ToolError
from demur_fpga.hls4ml import project as hls4ml_project
from demur_fpga.verilog import project as verilog_project
from demur_train.progress import silent

QUICK_STUDENT = {"student_rows": 256, "student_epochs": 1}
QUICK = {"hidden": (8,), "epochs": 1, **QUICK_STUDENT}
BY_WRONG_ANSWER = {"mistake_costs": "failing:fine=10"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"to": "onnx,hls4ml", **BY_WRONG_ANSWER}, "hls4ml: costs that depend on the wrong answer"),
        ({"to": "c-int", **BY_WRONG_ANSWER}, "c-int: costs"),
        ({"to": "verilog", **BY_WRONG_ANSWER}, "verilog: costs"),
        ({"to": "tflite-int16", **BY_WRONG_ANSWER}, "tflite-int16: costs"),
        ({"to": "tflite-int8", "student": "cart"}, "tflite-int8: .* student of trees"),
        ({"student": "xgboost", "hls_backend": "quartus"}, "vitis or vivado"),
    ],
)
def test_a_format_that_cannot_hold_the_model_is_refused_before_training(
    table, tmp_path, settings, message
):
    stages = []
    with pytest.raises(DemurError, match=message):
        demur.build(
            table, "state", tmp_path / "run", progress=lambda *s: stages.append(s), **settings
        )
    assert not stages and not (tmp_path / "run").exists()


def test_a_default_format_that_cannot_hold_the_model_is_left_out(table, tmp_path, monkeypatch):
    for slow in ("bench", "report"):
        monkeypatch.setattr(f"demur.run.steps.{slow}", lambda *_, **__: None)
    run = demur.build(table, "state", tmp_path / "run", **QUICK, **BY_WRONG_ANSWER)
    assert list(run.metrics["exports"]) == ["onnx", "tflite", "c"]
    assert "wrong answer" in run.metrics["not_exported"]["hls4ml"]
    assert "evaluation" in run.metrics and not (run.path / "fpga").exists()


def test_a_format_that_fails_does_not_discard_the_others(built, tmp_path):
    def refuse(_):
        raise DemurError("that error cannot be shown")

    job = dataclasses.replace(built.model.export_job(built.settings), with_threshold=refuse)
    with pytest.raises(DemurError, match=r"tflite-int16: .*rounded.*cannot be shown.*else was"):
        export_folder(job, ["tflite-int16", "onnx"], tmp_path / "both", silent)
    assert [path.name for path in (tmp_path / "both").glob("model*")] == ["model.onnx"]
    with pytest.raises(DemurError, match="cannot be shown"):
        export_folder(job, ["tflite-int16"], tmp_path / "alone", silent)
    assert not (tmp_path / "alone").exists()


def fail_in_a_tool(*_):
    raise ToolError("c++ could not compile it")


def test_a_format_that_fails_keeps_its_earlier_export(built, run, monkeypatch):
    monkeypatch.setattr(hls4ml_project, "export", fail_in_a_tool)
    with pytest.raises(DemurError, match=r"hls4ml: c\+\+ could not compile"):
        demur.open_run(run).export("hls4ml,c", name="pump")
    assert [*run.glob("model/c/**/pump.h")] and (run / "fpga/hls4ml/README.md").exists()
    assert demur.open_run(run).metrics["exports"]["hls4ml"] == built.metrics["exports"]["hls4ml"]


@pytest.mark.parametrize("named", [{}, {"to": "hls4ml,onnx"}])
def test_a_failing_tool_costs_a_build_no_other_step(table, tmp_path, monkeypatch, named):
    monkeypatch.setattr(hls4ml_project, "export", fail_in_a_tool)
    monkeypatch.setattr("demur.run.steps.bench", lambda *_: None)
    monkeypatch.setattr(
        "demur.run.steps.report", lambda _, new, *a, **k: (new / "report.html").touch()
    )
    with pytest.raises(DemurError, match="could not compile") if named else nullcontext():
        demur.build(table, "state", tmp_path / "run", **QUICK, **named)
    assert "could not compile" in demur.open_run(tmp_path / "run").metrics["not_exported"]["hls4ml"]
    assert (tmp_path / "run/report.html").exists() and (tmp_path / "run/model/model.onnx").exists()


@pytest.mark.parametrize("step", ["export", "model.export"])
def test_a_users_file_outlives_a_step_though_no_list_names_it(run, step):
    (run / ".demur-written").unlink()  # as after `cp -r run/* copy`
    shutil.rmtree(run / "fpga")
    (run / "model/c/main.c").write_text("mine")
    opened = demur.open_run(run)
    with pytest.warns(UserWarning, match="kept-1"):
        opened.export("c") if step == "export" else opened.model.export(run / "model", "c")
    kept = [path for path in run.rglob("*") if "kept-1" in path.parts and path.is_file()]
    assert [path.read_text() for path in kept if path.name == "main.c"] == ["mine"]
    assert not {"manifest.json", "graph.npz", "config.json"} & {path.name for path in kept}


def test_a_build_that_stops_keeps_its_teacher_and_can_go_on(table, tmp_path):
    with pytest.raises(DemurError, match=r"cannot be shown.*go on with demur distill"):
        demur.build(table, "state", tmp_path / "run", max_error=0.03, **QUICK)
    assert demur.open_run(tmp_path / "run").distill(abstain_rate=0.1).model.graph.classes == 3


def test_a_build_that_stops_replaces_no_run(table, run):
    before = (run / "metrics.json").read_bytes()
    with pytest.raises(DemurError, match="cannot be shown"):
        demur.build(table, "state", run, force=True, max_error=0.03, **QUICK)
    assert (run / "metrics.json").read_bytes() == before and (run / "model/model.onnx").exists()


def test_each_project_keeps_its_own_synthesis_until_it_is_written_again(run, monkeypatch):
    for module, tool in ((hls4ml_project, "Vitis HLS"), (verilog_project, "Yosys")):

        def export(job, path, tool=tool):
            path.mkdir()
            report = {"synthesis": {"tool": tool}} if job.settings.synthesize else {}
            return Check("a stand-in", details={"fpga": {"luts": len(tool), **report}})

        monkeypatch.setattr(module, "export", export)
        monkeypatch.delattr(module, "require")
        monkeypatch.delattr(module, "record_location", raising=False)

    def tools(metrics):
        projects = (metrics["exports"][name]["details"] for name in ("hls4ml", "verilog"))
        return [each["fpga"].get("synthesis", {}).get("tool") for each in (*projects, metrics)]

    opened = demur.open_run(run)
    assert tools(opened.export("verilog,hls4ml", synthesize=True).metrics) == [
        *("Vitis HLS", "Yosys", "Yosys")
    ]
    assert tools(opened.export("verilog").metrics) == ["Vitis HLS", None, "Vitis HLS"]
    assert tools(opened.export("hls4ml").metrics) == [None, None, None]


def test_a_design_for_a_budget_is_scored_on_test_rows_and_plotted(built, run, monkeypatch):
    monkeypatch.setattr("demur_fpga.search.stages._EPOCHS", 16)
    monkeypatch.setattr("demur_fpga.search.stages._MOST_STEPS", 6000)
    monkeypatch.setattr("demur_fpga.search.stages._MOST_ROWS", 8000)
    monkeypatch.setattr("demur_fpga.design.Design.check", lambda *a: Check("none", details=a[-1]))
    budget = built.metrics["fpga"]["luts"] * 2 // 3
    result = CliRunner().invoke(main, ["export", str(run), "--to=hls4ml", f"--max-luts={budget}"])
    assert f"trained for {budget:,} LUTs" in result.output, result.output
    opened = demur.open_run(run)
    figures, exact = opened.metrics["fpga"], built.metrics["evaluation"]["model"]
    assert figures["luts"] <= budget and figures["evaluation"]["fidelity"] >= 0.9
    assert figures["evaluation"]["model"]["accuracy"] == pytest.approx(exact["accuracy"], abs=0.03)
    assert 'id="plot-luts"' in opened.report().read_text(encoding="utf-8")

    with pytest.raises(DemurError, match="no samples of the teacher"):
        opened.export("hls4ml", members=2, max_luts=budget)
    sampled = opened.export("hls4ml", members=2).metrics["members"]["exports"]["hls4ml"]
    assert "max_luts" not in sampled["details"]["fpga"] and opened.settings.max_luts == budget


@pytest.mark.parametrize(
    ("given", "hidden"),
    [
        ({"max_luts": 2500}, (20, 10)),  # 4 * 20 + 20 * 10 + 10 * 3 weights, at 8 LUTs each
        ({"max_luts": 10}, (8, 4)),
        ({"max_luts": 50_000}, (60, 40, 20)),
        ({"max_luts": 2500, "hidden": (60, 40, 20)}, (60, 40, 20)),
        ({"max_luts": 0}, (60, 40, 20)),
    ],
)
def test_a_small_budget_of_luts_narrows_a_teacher_whose_widths_are_unset(given, hidden):
    schema = synthetic.schema_for(synthetic.head_graph(synthetic.encoding((0,) * 4), classes=3))
    assert with_widths_for_luts(Settings(**given), schema).hidden == hidden


def test_an_interrupted_benchmark_leaves_the_earlier_figures(built, run, monkeypatch):
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    monkeypatch.setattr("demur.evaluation.latency._SECONDS_A_TURN", 0)
    before, opened = (run / "metrics.json").read_bytes(), demur.open_run(run)
    with pytest.raises(KeyboardInterrupt):
        opened.bench(progress=interrupt)
    assert (run / "metrics.json").read_bytes() == before
    assert opened.metrics["latency"] == built.metrics["latency"]
    assert opened.bench() != built.metrics["latency"]
