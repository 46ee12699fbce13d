import json

import numpy as np
import pytest

import synthetic
from demur.exporting import export_folder
from demur_export.reference_rows import ordinary_rows
from demur_runtime import DemurError, Predictor
from demur_runtime.backends import native
from demur_runtime.manifest import Manifest
from demur_train.progress import silent

GRAPH = synthetic.head_graph()
ROWS = ordinary_rows(GRAPH.encoding, 601)
BACKENDS = ["numpy", "onnx", "tflite", pytest.param("c", marks=synthetic.needs("cc"))]


@pytest.fixture
def model(tmp_path):
    export_folder(synthetic.export_job(GRAPH), ["onnx", "tflite"], tmp_path / "model", silent)
    return tmp_path / "model"


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_backend_gives_the_reference_answer_for_any_number_of_rows(model, backend):
    predictor = Predictor(model, backend)
    for count in (601, 1, 0, 17):
        answer, expected = predictor.predict(ROWS[:count]), GRAPH.run(ROWS[:count])
        np.testing.assert_allclose(answer.probability, expected.probability, atol=1e-5)
        np.testing.assert_allclose(answer.uncertainty, expected.uncertainty, atol=1e-5)
        assert answer.abstain.tolist() == expected.abstain.tolist()
        assert answer.label.tolist() == [f"class{i}" for i in expected.probability.argmax(axis=1)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_row_gets_plain_values_that_outlive_the_next_call(model, backend):
    predictor = Predictor(model, backend)
    answers = [predictor.predict(row) for row in ROWS[:20]]
    together = predictor.predict(ROWS[:20])
    assert [answer.label for answer in answers] == together.label.tolist()
    assert all(a.abstain is b for a, b in zip(answers, together.abstain.tolist(), strict=True))
    np.testing.assert_allclose([a.uncertainty for a in answers], together.uncertainty, atol=1e-6)


@synthetic.needs("cc")
def test_auto_takes_the_compiled_backend(model):
    assert Predictor(model).backend == "c"


def test_auto_falls_back_to_what_is_present(model, no_compiler):
    assert Predictor(model).backend == "tflite"
    (model / "model.tflite").unlink()
    assert Predictor(model).backend == "onnx"
    with pytest.raises(DemurError, match="no C compiler"):
        Predictor(model, "c")


@pytest.mark.parametrize("failure", [OSError, AttributeError])
def test_auto_outlives_a_library_that_cannot_load(model, monkeypatch, failure):
    def refuse(*_):
        raise failure("undefined symbol")

    monkeypatch.setattr(native, "cached_library", refuse)
    assert Predictor(model).backend == "tflite"


def test_saving_and_opening_changes_nothing(tmp_path):
    for seed in range(8):
        graph = synthetic.random_graph(seed)
        Manifest(synthetic.schema_for(graph), graph).write(tmp_path)
        opened, rows = Manifest.read(tmp_path), ordinary_rows(graph.encoding, 20)
        assert opened.schema == synthetic.schema_for(graph)
        np.testing.assert_equal(opened.graph.run(rows), graph.run(rows))


@pytest.mark.parametrize("name", ["manifest.json", "graph.npz", "model.onnx"])
def test_a_changed_byte_is_found(model, name):
    content = (model / name).read_bytes()
    for place in np.random.default_rng(0).choice(
        np.flatnonzero(np.char.isdigit(np.frombuffer(content, "S1"))), 20
    ):
        (model / name).write_bytes(content[:place] + b"x" + content[place + 1 :])
        with pytest.raises(DemurError, match="is damaged"):
            Predictor(model, "onnx")


def test_an_edited_threshold_is_found(model):
    manifest = json.loads((model / "manifest.json").read_text())
    manifest["graph"]["threshold"] += 1
    (model / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(DemurError, match="checksum"):
        Predictor(model)


def test_an_unknown_backend_gets_the_nearest_name(model):
    with pytest.raises(DemurError, match='did you mean "tflite"'):
        Predictor(model, "tflight")
