"""The runtime and exported ONNX files, with the oldest libraries that demur-runtime allows."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest

import demur_runtime
import synthetic
from demur.exporting import export_folder
from demur_export.onnx.writer import to_onnx
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.tflite.float_file import to_tflite
from demur_train.progress import silent
from random_graphs import CASES, random_graph

OLD_PYTHON = os.environ.get("TFLITE_RUNTIME_PYTHON")
PROJECT = Path(demur_runtime.__file__).parents[1]
GRAPHS = {
    "head": synthetic.head_graph(),
    "mlp": synthetic.paper_graph("mlp"),
    "trees": synthetic.paper_graph("trees"),
    "members": synthetic.members_graph(),
}
ANSWERING = """
import numpy as np
from demur_runtime import Predictor
for backend in "onnx", "numpy", "c":
    predictor, rows = Predictor("model", backend), np.load("rows.npy")
    many, one = predictor.predict(rows), predictor.predict(rows[0])
    assert one.label == many.label[0] and one.reason == many.reason[0]
    np.save(backend, np.column_stack([many.probability, many.uncertainty, many.abstain]))
"""

pytestmark = pytest.mark.skipif(not OLD_PYTHON, reason="needs the old environment of .ci/run")


def old_python(script, folder):
    environment = os.environ | {"PYTHONPATH": str(PROJECT)}
    return subprocess.check_output([OLD_PYTHON, "-c", script], cwd=folder, env=environment)


def test_the_old_environment_has_the_versions_that_the_runtime_claims(tmp_path):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    claimed = [*project["dependencies"], *project["optional-dependencies"]["onnx"]]
    script = "import json, numpy as n, onnxruntime as o\n"
    script += "print(json.dumps([f'{m.__name__}>={m.__version__}' for m in (n, o)]))"
    found = json.loads(old_python(script, tmp_path))
    assert [each.rpartition(".")[0] for each in found] == claimed


@synthetic.needs("cc")
@pytest.mark.parametrize("name", GRAPHS)
def test_each_backend_gives_the_reference_answers(tmp_path, name):
    graph = GRAPHS[name]
    export_folder(synthetic.export_job(graph), ["onnx"], tmp_path / "model", silent)
    rows = np.concatenate([ordinary_rows(graph.encoding, 300, seed=8), edge_rows(graph.encoding)])
    (score,) = graph.values(rows, "abstention_score")
    rows = rows[np.abs(score[:, 0] - graph.threshold) > 1e-5]  # rounding decides the others
    np.save(tmp_path / "rows.npy", rows)
    old_python(ANSWERING, tmp_path)
    for backend in ("onnx", "numpy", "c"):
        answers = np.load(tmp_path / f"{backend}.npy")
        np.testing.assert_allclose(answers, np.column_stack(graph.run(rows)[:3]), atol=1e-5)


def test_every_operation_runs_in_the_oldest_onnx_runtime_and_tflite_runtime(tmp_path):
    graphs = [random_graph(*case) for case in CASES] + [random_graph("image", 0, members=2)]
    for index, graph in enumerate(graphs):
        rows = ordinary_rows(graph.encoding, 10)
        np.savez(tmp_path / str(index), rows=rows, answers=np.column_stack(graph.run(rows)[:3]))
        (tmp_path / f"{index}.onnx").write_bytes(to_onnx(graph))
        (tmp_path / f"{index}.tflite").write_bytes(to_tflite(graph))
    script = """
import pathlib, numpy as np
from demur_runtime.backends import OnnxBackend, TfliteBackend
for backend, suffix in (OnnxBackend, "onnx"), (TfliteBackend, "tflite"):
    for file in pathlib.Path().glob("*." + suffix):
        case = np.load(file.with_suffix(".npz"))
        answers = np.column_stack(backend(file.read_bytes())(case["rows"])[:3])
        print(np.abs(answers - case["answers"]).max())
"""
    errors = np.array(old_python(script, tmp_path).split(), float)
    assert len(errors) == 2 * len(graphs) and errors.max() < 1e-5
