import subprocess
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from sklearn.metrics import r2_score

import clear_cases
import made_up
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.tflite import integer as tflite_integer
from demur_export.tflite import micro as tflite_micro
from demur_export.tflite.integer import export_integer, search
from demur_export.tflite.integer.quantising import Recipe
from demur_runtime import DemurError
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.graph import NEVER
from demur_runtime.graph import operations as op

both_widths = pytest.mark.parametrize("bits", [8, 16])


@pytest.fixture(autouse=True)
def without_micro(monkeypatch):
    """TFLite Micro has tests of its own, and takes a process to start."""
    monkeypatch.setattr(tflite_micro, "find_spec", lambda _: None)


def exported(job, folder, bits):
    export_integer(job, folder / "model.tflite", bits)
    scaling = InputScaling.from_json((folder / "model.json").read_bytes())
    return IntegerTfliteBackend((folder / "model.tflite").read_bytes(), scaling, job.graph), scaling


@pytest.mark.parametrize(("bits", "r2"), [(8, 0.98), (16, 0.995)])
@pytest.mark.parametrize(
    "graph",
    [made_up.head_graph(classes=2), made_up.head_graph(classes=11), made_up.paper_graph("mlp")],
    ids=["2 classes", "11 classes", "mlp student"],
)
def test_new_rows_get_the_float_models_class_and_uncertainty(tmp_path, bits, r2, graph):
    backend, _ = exported(clear_cases.export_job(graph), tmp_path, bits)
    rows = clear_cases.rows(graph, 3000, seed=11)
    got, wanted = backend(rows), graph.run(rows)
    assert np.mean(got.probability.argmax(axis=1) == wanted.probability.argmax(axis=1)) >= 0.99
    assert r2_score(wanted.uncertainty.ravel(), got.uncertainty.ravel()) >= r2


@pytest.mark.parametrize(("bits", "dense", "pool"), [(8, 4, 2), (16, 7, 3)])
def test_the_file_holds_no_float_and_names_its_kernels_versions(tmp_path, bits, dense, pool):
    exported(clear_cases.export_job(made_up.head_graph()), tmp_path, bits)
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    assert all(np.dtype(each["dtype"]).kind == "i" for each in interpreter.get_tensor_details())
    assert interpreter.get_signature_list()["serving_default"] == {
        "inputs": ["encoded", "stray"],
        "outputs": ["abstain", "logits", "scores"],
    }
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "model.tflite").read_bytes())
    versions = {code.builtinCode: code.version for code in model.operatorCodes}
    assert versions[schema.BuiltinOperator.FULLY_CONNECTED] == dense
    assert versions[schema.BuiltinOperator.MAX_POOL_2D] == pool


@both_widths
def test_the_threshold_is_set_on_the_quantised_model(tmp_path, bits):
    job = clear_cases.export_job(replace(made_up.head_graph(), threshold=NEVER))
    backend, _ = exported(job, tmp_path, bits)
    assert backend(job.held_out).abstain.mean() == pytest.approx(0.2, abs=0.015)


@both_widths
def test_with_no_threshold_only_the_range_guard_abstains(tmp_path, bits):
    graph = made_up.head_graph()
    job = replace(
        clear_cases.export_job(graph), with_threshold=lambda g: replace(g, threshold=NEVER)
    )
    rows = np.concatenate([job.held_out, edge_rows(graph.encoding)])
    backend, _ = exported(job, tmp_path, bits)
    np.testing.assert_array_equal(backend(rows).abstain, graph.encoding.strays(rows).any(axis=1))


@both_widths
def test_doubt_may_mix_scores_gaps_and_logits(tmp_path, bits):
    graph = made_up.head_graph()
    mixing = made_up.dense(
        np.random.default_rng(1), "mix", ["scores", "gaps", "logits"], 10, 3, False
    )
    chain = (
        mixing,
        op.Largest("most", ("mix",)),
        op.Largest("nearest", ("gaps",)),
        op.Dense("doubt", ("most", "nearest"), np.ones((2, 1)), np.zeros(1), relu=False),
    )
    graph = made_up.with_rate(
        replace(graph, nodes=(*(n for n in graph.nodes if n.name != "doubt"), *chain))
    )
    job = clear_cases.export_job(graph)
    backend, _ = exported(job, tmp_path, bits)
    assert np.mean(backend(job.held_out).abstain == graph.run(job.held_out).abstain) > 0.97


@made_up.needs("cc")
@pytest.mark.parametrize(("bits", "split"), [(8, 1), (8, 16), (16, 1)])
def test_the_c_scaling_and_label_are_those_of_python(tmp_path, monkeypatch, bits, split):
    monkeypatch.setattr(search, "RECIPES", [Recipe(bits, split)])
    graph = replace(made_up.head_graph(), costs=np.array([1.0, 3, 2])[:, None] * (1 - np.eye(3)))
    monkeypatch.setattr(search, "OTHER_CLASS", 0.05)
    _, scaling = exported(clear_cases.export_job(graph), tmp_path, bits)
    rows = np.concatenate([ordinary_rows(graph.encoding, 500), edge_rows(graph.encoding)])
    encoded, stray = scaling.inputs(rows)
    name, count = f"demur_model_int{bits}", encoded.shape[1]
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "{name}.h"\n#include "{name}_encode.h"\nint main(void) {{'
        f"float row[6]; int{bits}_t out[{name.upper()}_INPUTS + 2];"
        f"while (fread(row, sizeof row, 1, stdin)) {{ out[{count}] = {name}_encode(row, out);"
        f"out[{count + 1}] = {name}_label(out); fwrite(out, sizeof out, 1, stdout); }} }}\n"
    )
    command = "cc -std=c99 -Wall -Wextra -Werror -pedantic -I model_micro main.c && ./a.out"
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path, input=rows.tobytes())
    # The first three codes stand in for logits.
    step, _ = Interpreter(str(tmp_path / "model.tflite")).get_output_details()[0]["quantization"]
    label = (encoded[:, :3] * step + np.log([1, 3, 2])).argmax(axis=1)
    expected = np.column_stack([encoded, stray, label])
    np.testing.assert_array_equal(np.frombuffer(printed, encoded.dtype), expected.ravel())


def test_rare_huge_values_get_bands_and_leave_the_usual_rows_their_precision(tmp_path, monkeypatch):
    encoding = made_up.encoding((0, 0, 0, 0))
    reach = 100 / encoding.gain
    graph = made_up.head_graph(
        replace(encoding, low=encoding.center - reach, high=encoding.center + reach)
    )
    job = clear_cases.export_job(graph)
    huge = encoding.center + 15 * (job.training[:40] - encoding.center)
    job = replace(job, training=np.concatenate([job.training, huge]))
    rows, errors = clear_cases.rows(graph, 3000, seed=11), []
    monkeypatch.setattr(search, "share_of_tolerance", lambda *_: 0)
    for bands in (1, 3):
        monkeypatch.setattr(search, "RECIPES", [Recipe(8, split=16, bands=bands)])
        got, wanted = exported(job, tmp_path, 8)[0](rows), graph.run(rows)
        errors.append(np.mean((got.probability - wanted.probability) ** 2))
    assert errors[1] < errors[0] / 2


def test_a_model_that_rounding_spoils_is_refused_with_the_remedy(tmp_path):
    graph = made_up.head_graph(made_up.encoding((0, 0)), hidden=(2,), classes=2)
    # The class rests on a small difference between two large units.
    first = op.Dense(
        "hidden1", ("inputs",), np.array([[1, 1], [0, 1e-3], [0, 0]]), np.full(2, 9.0), True
    )
    second = op.Dense("logits", ("hidden1",), np.array([[1e3, 0], [0, 1e3]]), np.zeros(2), False)
    job = made_up.export_job(replace(graph, nodes=(first, second, *graph.nodes[2:])))
    with pytest.raises(DemurError, match=r"must reach 99%.*export to tflite-int16 or c-int"):
        export_integer(job, tmp_path / "model.tflite", 8)
    assert not list(tmp_path.iterdir())


def test_a_file_that_differs_from_its_reference_is_refused(tmp_path, monkeypatch):
    write = tflite_integer.to_integer_tflite
    monkeypatch.setattr(
        tflite_integer,
        "to_integer_tflite",
        lambda g, bits: write(replace(g, threshold=NEVER), bits),
    )
    with pytest.raises(DemurError, match="differs from its own reference"):
        export_integer(clear_cases.export_job(made_up.head_graph()), tmp_path / "model.tflite", 16)


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        (made_up.paper_graph("trees"), "xgboost or cart"),
        (made_up.members_graph(), "sampled members"),
        (replace(made_up.head_graph(), costs=np.arange(9.0).reshape(3, 3)), "costs"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_name(tmp_path, graph, named):
    with pytest.raises(DemurError, match=named):
        export_integer(made_up.export_job(graph), tmp_path / "model.tflite", 8)


def test_an_arena_that_was_not_measured_is_not_given(tmp_path):
    check = export_integer(
        clear_cases.export_job(made_up.head_graph()), tmp_path / "model.tflite", 16
    )
    assert "pip install tflite-micro" in check.details["tflite_micro"]["not_run"]
    header = (tmp_path / "model_micro/demur_model_int16.h").read_text()
    assert "NOT measured" in header
    assert "#define DEMUR_MODEL_INT16_ARENA_BYTES" not in header
