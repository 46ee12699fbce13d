import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import demur
import synthetic
from demur.answering.predictions import predict_files

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(run.parent for run in STORED.glob("format_*/*/run"))
TOOLS = {"c": ["cc"], "c-int": ["cc"], "hls4ml": ["c++"], "verilog": ["iverilog"]}

each_run = pytest.mark.parametrize("stored", RUNS, ids=lambda p: f"{p.parent.name}-{p.name}")


def backends(stored):
    """Each backend, and the file with its answers. The float ones share NumPy's."""
    for answers in sorted(stored.glob("answers_*.csv")):
        yield answers.stem.removeprefix("answers_"), answers
    files = {"c": "graph.npz", "onnx": "model.onnx", "tflite": "model.tflite"}
    for backend, file in files.items():
        if (stored / "run/model" / file).exists():
            yield backend, stored / "answers_numpy.csv"


def assert_answers(run, backend, answers, out):
    predict_files(run, [answers.parents[1] / "rows.csv"], backend, out, reasons=True)
    expected = pd.read_csv(answers)
    pd.testing.assert_frame_equal(pd.read_csv(out)[expected.columns], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("backend", "answers"),
    [
        pytest.param(
            backend,
            answers,
            id=f"{stored.parent.name}-{stored.name}-{backend}",
            marks=synthetic.needs(*TOOLS.get(backend, ())),
        )
        for stored in RUNS
        for backend, answers in backends(stored)
    ],
)
def test_a_stored_model_gives_its_stored_answers(backend, answers, tmp_path):
    assert_answers(answers.parent / "run", backend, answers, tmp_path / "answers.csv")


@pytest.mark.parametrize("backend", ["numpy", "onnx", "tflite", "auto"])
def test_stored_members_give_their_stored_answers(backend, tmp_path):
    stored = STORED / "format_1/integers"
    assert_answers(
        stored / "run/members", backend, stored / "members_numpy.csv", tmp_path / "a.csv"
    )


@each_run
def test_a_stored_teacher_is_the_same_distribution(stored):
    teacher = demur.open_run(stored / "run").teacher
    mean, uncertainty = teacher.moments(pd.read_csv(stored.parent / "rows.csv"), 4000)
    found = np.column_stack([mean[:, 0], uncertainty[:, 0]])
    np.testing.assert_allclose(found, pd.read_csv(stored / "teacher.csv"), atol=0.015)


@each_run
def test_a_stored_model_can_be_exported_and_evaluated(stored, tmp_path):
    run = demur.open_run(shutil.copytree(stored / "run", tmp_path / "run"))
    figures = run.export("onnx").evaluate()
    assert figures["model"]["accuracy"] == pytest.approx(figures["teacher"]["accuracy"], abs=0.05)
    assert_answers(run.path, "onnx", stored / "answers_numpy.csv", tmp_path / "answers.csv")


@pytest.mark.parametrize("name", ["integers", "imported"])
def test_a_stored_run_can_be_reported_and_distilled_again(name, tmp_path):
    run = demur.open_run(shutil.copytree(STORED / "format_1" / name / "run", tmp_path / "run"))
    assert "<html" in run.report().read_text(encoding="utf-8")
    rows = pd.read_csv(STORED / "format_1/rows.csv")
    before = run.model.predict(rows).probability
    after = run.distill(student_rows=4000).model.predict(rows).probability
    assert np.abs(after - before).mean() < 0.03
