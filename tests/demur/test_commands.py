import csv
import hashlib
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import synthetic
from demur.cli import main
from demur_runtime import DemurError

QUICK = ["--hidden", "16", "--epochs", "5"]
QUICK_STUDENT = ["--student-rows", "2000", "--student-epochs", "2"]


def demur(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refused(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1
    (message,) = [line for line in result.stderr.splitlines() if not line.endswith(" ...")]
    return message


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


@synthetic.needs("cc", "c++")
def test_a_build_learns_the_table_and_checks_every_format(built):
    figures = built.metrics["evaluation"]
    assert figures["model"]["accuracy"] > 0.8 > 0.5 > figures["majority_share"]
    assert figures["fidelity"] > 0.9
    exports = built.metrics["exports"]
    assert list(exports) == ["onnx", "tflite", "c", "hls4ml"]
    for export in exports.values():
        assert (built.path / export["path"]).exists()
        assert export["rows"] > 225 and export["largest_error"] <= 1e-5
    for graphs in built.metrics["latency"]["runtimes"].values():
        assert list(graphs) == ["model", "members_10", "members_30", "members_100"]


def test_the_promised_share_of_held_out_rows_abstains(built):
    abstain = built.model.predict(built.split.validation.features).abstain
    assert abs(abstain.sum() - 0.05 * len(abstain)) <= 1


def test_the_config_records_the_settings_and_the_data(built, table):
    config = json.loads((built.path / "config.json").read_text())
    assert config["data"]["sha256"] == hashlib.sha256(table.read_bytes()).hexdigest()
    assert config["settings"]["hidden"] == [32, 16] and config["settings"]["seed"] == 0
    assert config["versions"]["numpy"] == np.__version__


def test_the_steps_one_by_one_give_the_same_model_from_the_saved_config(built, table, tmp_path):
    demur("train", table, "--config", built.path / "config.json", "--out", tmp_path / "again")
    assert "demur distill" in refused("export", tmp_path / "again")
    demur("distill", tmp_path / "again")
    assert "ONNX Runtime: within" in demur("export", tmp_path / "again", "--to", "onnx")
    again = (tmp_path / "again/model/model.onnx").read_bytes()
    assert again == (built.path / "model/model.onnx").read_bytes()
    assert "Monte Carlo samples" in demur("evaluate", tmp_path / "again")
    assert metrics(tmp_path / "again")["evaluation"] == built.metrics["evaluation"]


@synthetic.needs("cc", "c++")
@pytest.mark.parametrize("backend", ["auto", "numpy", "onnx", "tflite", "c", "hls4ml"])
def test_predict_answers_each_row_and_abstains_on_what_training_never_saw(built, tmp_path, backend):
    rows = synthetic.machines(60, seed=1)
    rows.loc[0, "heat"], rows.loc[1, "heat"], rows.loc[2, "heat"] = 900, np.inf, np.nan
    rows.loc[3, "maker"] = "Dyn"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    output = demur("predict", built.path, tmp_path / "rows.csv", "--backend", backend)
    kinds, classes = ("probability", "uncertainty"), ("failing", "fine", "worn")
    assert output.startswith(
        ",".join(["label,abstain", *(f"{k}_{c}" for k in kinds for c in classes)])
    )
    answers = pd.read_csv(io.StringIO(output))
    assert answers.abstain[:4].tolist() == [1, 1, 1, 1] and answers.abstain[4:].mean() < 0.2
    assert (answers.label == rows.state)[4:].mean() > 0.75
    expected = built.model.predict(rows).uncertainty
    # Fixed point saturates on the rows that the guard stops.
    first, tolerance = (4, 0.02) if backend == "hls4ml" else (0, 1e-5)
    np.testing.assert_allclose(answers.iloc[first:, 5:8], expected[first:], atol=tolerance)


def test_class_names_stay_text_in_csv(tmp_path):
    from demur_runtime.manifest import Manifest
    from demur_runtime.schema import Column, Schema

    graph = synthetic.head_graph(synthetic.encoding([0]), classes=2)
    Manifest(Schema((Column("x"),), ("=1+1", '@a,"b"')), graph).write(tmp_path / "model")
    (tmp_path / "rows.csv").write_text("x\n1\n")
    header, row = csv.reader(
        io.StringIO(demur("predict", tmp_path / "model", tmp_path / "rows.csv"))
    )
    assert header[3] == 'probability_@a,"b"'
    assert row[0] in ("'=1+1", '\'@a,"b"')


def test_predict_names_a_missing_column(built, tmp_path):
    synthetic.machines(5).drop(columns="speed").to_csv(tmp_path / "rows.csv", index=False)
    assert 'column "speed"' in refused("predict", built.path, tmp_path / "rows.csv")


def test_predict_overwrites_neither_its_input_nor_the_run(run, table):
    assert "overwrite the input" in refused("predict", run, table, "--out", table)
    assert "files of the run" in refused("predict", run, table, "--out", run / "config.json")
    demur("predict", run, table, "--out", run / "answers.csv")
    assert len(pd.read_csv(run / "answers.csv")) == 1500


def test_distilling_again_leaves_nothing_of_the_older_model(run):
    (run / "notes.txt").write_text("mine")
    demur("distill", run, "--abstain-rate", "0.2", *QUICK_STUDENT)
    assert sorted(path.name for path in (run / "model").iterdir()) == ["graph.npz", "manifest.json"]
    assert not (run / "fpga").exists() and (run / "notes.txt").read_text() == "mine"
    assert not {"exports", "evaluation", "latency"} & set(metrics(run))
    assert json.loads((run / "config.json").read_text())["settings"]["abstain_rate"] == 0.2


def test_a_report_follows_the_run_and_goes_with_its_model(run):
    (run / "report.html").write_text("stale")
    demur("export", run, "--to", "onnx")
    assert "fidelity" in (run / "report.html").read_text(encoding="utf-8")
    demur("distill", run, *QUICK_STUDENT)
    assert not (run / "report.html").exists()


def test_exporting_one_format_keeps_the_others(run, table):
    demur("export", run, "--to", "c", "--name", "pump")
    assert (run / "model/c/pump.h").exists() and not (run / "model/c/demur_model.h").exists()
    assert (run / "fpga/hls4ml").is_dir() and len(metrics(run)["exports"]) == 4
    assert demur("predict", run, table, "--backend", "onnx").count("\n") == 1501


def test_a_failed_export_leaves_the_run_whole(run, monkeypatch):
    def fail(job, path):
        path.write_bytes(b"wrong")
        raise DemurError("it disagrees")

    before = snapshot(run)
    monkeypatch.setattr("demur_export.tflite.float_file.export", fail)
    assert refused("export", run, "--to", "tflite") == "Error: it disagrees"
    assert snapshot(run) == before


def test_with_no_compiler_all_is_written_and_the_unchecked_are_named(run, no_compiler):
    assert demur("export", run).count("NOT CHECKED") == 2
    assert (run / "model/c/demur_model.c").exists() and (run / "fpga/hls4ml/firmware").exists()
    assert "C was not timed: no C compiler" in demur("bench", run)


def test_an_ensemble_is_timed_as_the_few_members_that_it_has(table, tmp_path):
    ensemble = ["--teacher", "ensemble", "--ensemble-size", "3", *QUICK, *QUICK_STUDENT]
    printed = demur(
        "build", table, "--target", "state", "--out", tmp_path, "--to", "onnx", *ensemble
    )
    for text in (printed, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "3 members" in text and "100 members" not in text


def test_a_run_is_replaced_only_with_force(run, table):
    before = snapshot(run)
    arguments = ("train", table, "--target", "state", "--out", run, *QUICK)
    assert "--force" in refused(*arguments)
    assert "did you mean" in refused(*arguments, "--force", "--drop", "oyl")
    assert snapshot(run) == before
    demur(*arguments, "--force")
    assert {path.name for path in run.iterdir()} == {
        ".demur-written",
        "config.json",
        "metrics.json",
        "rows",
        "teacher",
    }


def test_a_model_folder_given_for_a_run_is_told_to_lack_its_teacher(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    assert "needs its teacher" in refused("report", tmp_path)


def test_a_folder_that_is_not_a_run_is_never_replaced(table, tmp_path):
    (tmp_path / "config.json").write_text('{"mine": true}')
    message = refused("build", table, "--target", "state", "--out", tmp_path, "--force")
    assert "is not a demur run" in message
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "state", "--to", "onx"], 'did you mean "onnx"'),
        (["--target", "state", "--abstain-rate", "5"], "--abstain-rate 5: input should be less"),
        (["--target", "state", "--hidden", "8,x"], "--hidden x"),
        (["--target", "state", "--test", "absent.csv"], "no file absent.csv"),
        (["--config", "absent.toml"], "no file absent.toml"),
        ([], "--target"),
    ],
)
def test_bad_settings_get_one_message_and_leave_no_folder(table, tmp_path, arguments, message):
    assert message in refused("build", table, "--out", tmp_path / "run", *arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "metrics.json",
        "teacher/teacher.json",
        "teacher/teacher.npz",
        "rows/rows.npz",
        "model/manifest.json",
        "model/graph.npz",
    ],
)
def test_a_damaged_or_missing_file_is_named(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:100])
    assert f"{name} is damaged" in refused("evaluate", run)
    (run / name).unlink()
    assert f"{name} is damaged" in refused("evaluate", run)


def test_a_run_of_a_newer_format_asks_for_an_upgrade(run, table):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps({**config, "format_version": 99}))
    assert "upgrade demur" in refused("predict", run, table)


def loaded_modules(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_loads_no_heavy_library():
    modules = loaded_modules("from demur.cli import main; main(['build', '--help'])")
    assert "click" in modules and not modules & {"numpy", "pandas", "sklearn", "tensorflow"}


def test_only_training_and_the_fpga_search_load_tensorflow(run):
    steps = "run.teacher.sample_proba([[60, 3000, 0, 0.5]]); run.evaluate(); "
    steps += "run.export('onnx,tflite,c,c-int')"
    modules = loaded_modules(f"import demur; run = demur.open_run({str(run)!r}); {steps}")
    assert "onnx" in modules and "tensorflow" not in modules


def test_commands_that_write_no_onnx_do_not_load_it():
    assert "onnx" not in loaded_modules("import demur.run.run, demur.cli.model_folders")
