import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import demur
import made_up
from demur.predictions import predict_files
from demur_runtime.records import FORMAT_VERSION

each_version = pytest.mark.parametrize(
    "stored",
    [Path(__file__).parents[1] / f"stored/format_{n}" for n in range(1, FORMAT_VERSION + 1)],
    ids=lambda path: path.name,
)


def assert_answers_as_stored(run, stored, backend, out):
    predict_files(run, [stored / "rows.csv"], backend, out, reasons=True)
    expected = pd.read_csv(stored / "answers.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out)[expected.columns], expected, atol=1e-5, rtol=0)


@each_version
@pytest.mark.parametrize(
    "backend", ["numpy", "onnx", "tflite", pytest.param("c", marks=made_up.needs("cc"))]
)
def test_a_stored_model_gives_its_stored_answers(stored, backend, tmp_path):
    assert_answers_as_stored(stored / "run", stored, backend, tmp_path / "answers.csv")


@each_version
def test_a_stored_teacher_is_the_same_distribution(stored):
    teacher = demur.open_run(stored / "run").teacher
    mean, uncertainty = teacher.moments(pd.read_csv(stored / "rows.csv"), 5000)
    found = np.column_stack([mean[:, 0], uncertainty[:, 0]])
    np.testing.assert_allclose(found, pd.read_csv(stored / "teacher.csv"), atol=0.01)


@each_version
def test_a_stored_run_can_be_taken_further(stored, tmp_path):
    run = demur.open_run(shutil.copytree(stored / "run", tmp_path / "run"))
    assert run.export("onnx").evaluate()["model"]["accuracy"] > 0.6
    assert_answers_as_stored(run.path, stored, "onnx", tmp_path / "answers.csv")
