import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics

import demur
import synthetic
from demur.cli import main
from demur_export.reference_rows import ordinary_rows
from demur_runtime import Predictor
from demur_runtime.graph import NEVER
from demur_runtime.manifest import Manifest, model_id
from demur_runtime.schema import Sampling
from demur_train.baseline import fit_baseline
from random_graphs import random_graph

FORMAT_1 = Path(__file__).parents[1] / "stored/format_1"


def command(*arguments, status=0, **keywords):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False, **keywords)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def monitored(*arguments, **keywords):
    return json.loads(command("monitor", *arguments, "--json", **keywords))


@pytest.fixture
def drifting(tmp_path):
    frame = synthetic.machines(2000, seed=9).drop(columns="state")
    frame.loc[1200:, "speed"] += 600
    frame.to_csv(tmp_path / "drifting.csv", index=False)
    return tmp_path / "drifting.csv"


def test_drift_is_dated_and_named_and_exits_with_zero(built, drifting):
    found = monitored(built.path, drifting)
    assert found["alarm"] and found["alarm_at_end"] and found["rows"] == 2000
    assert 1200 < found["first_alarm_row"] < 1400 and abs(found["drift_from_row"] - 1200) < 100
    assert found["columns"][0] == {"name": "speed", "change": "is higher"}
    assert '"speed" is higher' in command("monitor", built.path, drifting)
    alarms = Predictor(built.path / "model").monitor().update(pd.read_csv(drifting))
    assert (alarms.argmax() + 1, alarms.sum()) == (found["first_alarm_row"], found["rows_in_alarm"])


def test_ordinary_rows_and_no_rows_raise_no_alarm(built):
    for count in (3000, 0):
        text = synthetic.machines(3000, seed=8)[:count].to_csv(index=False)
        found = monitored(built.path, "-", input=text)
        assert (found["alarm"], found["first_alarm_row"], found["rows"]) == (False, None, count)


def test_an_exported_folder_and_small_steps_give_the_same(built, drifting, tmp_path, monkeypatch):
    expected = monitored(built.path, drifting)
    replace(built.model, saved_baseline=None).export(tmp_path / "model", "onnx")
    monkeypatch.setattr("demur.answering.monitoring._STATISTICS_IN_A_STEP", 500)
    assert monitored(tmp_path / "model", drifting) == expected


def test_a_run_of_format_1_is_monitored_from_its_rows_and_its_folder_says_so(tmp_path):
    run, rows = shutil.copytree(FORMAT_1 / "head/run", tmp_path / "run"), tmp_path / "rows.csv"
    opened = demur.open_run(run)
    schema, test = opened.model.schema, opened.split.test.features
    frame = pd.DataFrame(np.tile(test, (8, 1)), columns=schema.names)
    for column in schema.columns:
        if column.categories:
            frame[column.name] = frame[column.name].map(dict(enumerate(column.categories)))
    frame.to_csv(rows, index=False)
    assert not monitored(run, rows)["alarm"]
    frame.assign(**{schema.names[0]: np.nan}).to_csv(rows, index=False)
    assert monitored(run, rows)["columns"][0]["name"] == schema.names[0]
    assert "give its run to demur monitor" in command("monitor", run / "model", rows, status=1)


@pytest.fixture
def log(tmp_path):
    """A model of windows, and a log whose first channel goes missing at row 1001."""
    graph = random_graph("window", seed=0)
    shape, windows = graph.encoding.spatial_shape, ordinary_rows(graph.encoding, 400)
    schema = replace(synthetic.schema_for(graph), spatial_shape=shape, sampling=Sampling(shape[0]))
    Manifest(schema, graph, baseline=fit_baseline(graph, windows)).write(tmp_path / "model")
    frame = pd.DataFrame(windows.reshape(-1, len(schema.names)), columns=schema.names)
    frame.iloc[1000:, 0] = np.nan
    frame.assign(place=frame.index + 1).to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "model", tmp_path / "log.csv", shape[0]


def test_on_a_log_the_alarm_names_a_channel_and_a_row_of_the_file(log):
    model, file, window = log
    found = monitored(model, file)
    assert 1000 + 10 * window < found["first_alarm_row"] <= 1000 + 25 * window
    assert found["columns"][0]["name"] == "column1"


def test_a_window_carries_the_columns_of_its_last_row(log):
    answers = pd.read_csv(io.StringIO(command("predict", *log[:2], "--carry", "place")))
    assert answers.place.tolist() == answers.last_row.tolist()


def test_carried_cells_stay_as_written_and_stay_text(built, tmp_path, monkeypatch):
    monkeypatch.setattr("demur.answering.predictions._ANSWERS_IN_A_BLOCK", 6)
    serials = ["007", "1.10", 'a,"b"', "", "=1+1", "12345678901234567890", "NA"]
    frame = synthetic.machines(7).assign(serial=serials, label="mine")
    frame.to_csv(rows := tmp_path / "rows.csv", index=False)
    text = command("predict", built.path, rows, "--carry", "Serial,label", "--reasons")
    answers = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    assert list(answers.columns[-3:]) == ["serial", "carried_label", "reason"]
    assert answers.serial.tolist() == [each.replace("=", "'=") for each in serials]
    assert set(answers.carried_label) == {"mine"} and "mine" not in set(answers.label)
    refusal = command("predict", built.path, rows, "--carry", "seriel", status=1)
    assert '--carry: the table has no column "seriel"' in refusal


@pytest.fixture
def worse(built, tmp_path):
    """A model folder that reads the heat too high, and abstains only by the range guard."""
    graph, place = built.model.graph, built.model.schema.names.index("heat")
    center = graph.encoding.center.copy()
    center[place] -= 12
    graph = replace(graph, encoding=replace(graph.encoding, center=center), threshold=NEVER)
    Manifest(built.model.schema, graph).write(tmp_path / "worse")
    return tmp_path / "worse"


def test_compare_agrees_with_scikit_learn_and_the_paired_formula(built, worse, tmp_path):
    frame = synthetic.machines(1500, seed=7)
    frame.to_csv(rows := tmp_path / "rows.csv", index=False)
    found = json.loads(command("compare", built.path, worse, rows, "--json"))
    right = []
    for figures, folder in zip(found["runs"], (built.path / "model", worse), strict=True):
        predictor = Predictor(folder, "numpy")
        answer = predictor.predict(frame)
        right.append(answer.label == frame.state)
        assert figures["accuracy"] == pytest.approx(right[-1].mean())
        assert figures["answered_accuracy"] == pytest.approx(right[-1][~answer.abstain].mean())
        truth = frame.state.map(predictor.classes.index)
        brier = metrics.brier_score_loss(truth, answer.probability)
        assert figures["brier"] == pytest.approx(brier, abs=1e-5)
        assert figures["model_id"] == predictor.model_id
    gains = right[1].astype(int) - right[0]
    expected = gains.mean() + np.array([-1.96, 1.96]) * gains.sem()
    assert found["difference"]["intervals"]["accuracy"] == pytest.approx(expected, abs=0.004)
    lines = command("compare", built.path, worse, rows).splitlines()
    assert next(line for line in lines if line.startswith("Accuracy  ")).endswith("first")


def test_compare_leaves_out_rows_that_either_run_was_built_from(built, worse, table):
    found = json.loads(command("compare", worse, built.path, table, "--json"))
    assert found["rows"] == len(built.split.test)
    assert found["training_rows_left_out"] == 1500 - found["rows"]


def test_compare_refuses_models_of_other_classes(built, log, table):
    assert "no class or target in common" in command("compare", built.path, log[0], table, status=1)


def test_every_export_carries_the_identifier_that_predictor_shows(built):
    folder = built.path / "model"
    identifier = Predictor(folder, "numpy").model_id
    assert f'#define DEMUR_MODEL_ID "{identifier}"' in (folder / "c/demur_model.h").read_text()
    properties = onnx.load(folder / "model.onnx").metadata_props
    assert {each.key: each.value for each in properties} == {"model_id": identifier}
    assert f"demur {identifier}".encode() in (folder / "model.tflite").read_bytes()
    (header,) = (built.path / "fpga/hls4ml").glob("*_encode.h")
    assert f'_ID "{identifier}"' in header.read_text()


def test_the_identifier_follows_the_weights_the_threshold_and_the_names():
    graph = synthetic.head_graph()
    schema, first = synthetic.schema_for(graph), graph.nodes[0]
    nudged = replace(first, bias=np.nextafter(first.bias, np.float32(9)))
    variants = [
        (schema, graph),
        (schema, replace(graph, nodes=(nudged, *graph.nodes[1:]))),
        (schema, replace(graph, threshold=0.25)),
        (replace(schema, classes=schema.classes[::-1]), graph),
    ]
    assert len({model_id(*each) for each in variants}) == 4
    assert model_id(schema, synthetic.head_graph()) == model_id(schema, graph)
