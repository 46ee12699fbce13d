import subprocess
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from sklearn.metrics import r2_score

import synthetic
from demur.settings import ExportStep
from demur_export.input_scaling import scaling_header
from demur_export.quantization import Recipe, quantize
from demur_export.reference_rows import edge_rows, ordinary_rows, range_rows
from demur_export.tflite import integer as tflite_integer
from demur_export.tflite import micro as tflite_micro
from demur_export.tflite.integer import export_integer
from demur_runtime import DemurError
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.graph import NEVER
from demur_runtime.graph import operations as op
from demur_runtime.graph.quantization import Quantization
from random_graphs import random_graph

both_widths = pytest.mark.parametrize("bits", [8, 16])


@pytest.fixture(autouse=True)
def without_micro(monkeypatch):
    """TFLite Micro has tests of its own, and takes a process to start."""
    monkeypatch.setattr(tflite_micro, "find_spec", lambda _: None)


@pytest.fixture(scope="module")
def job(built):
    """A trained model's."""
    return built.model.export_job(ExportStep())


def exported(job, folder, bits):
    export_integer(job, folder / "model.tflite", bits)
    scaling = InputScaling.from_json((folder / "model.json").read_bytes())
    return IntegerTfliteBackend((folder / "model.tflite").read_bytes(), scaling, job.graph)


def new_rows(job):
    """Fresh rows of the table, with all their close calls."""
    table = synthetic.machines(5000, seed=11)
    table["maker"] = table["maker"].map(job.schema.columns[2].categories.index)
    return table[list(job.schema.names)].to_numpy(np.float32)


@pytest.mark.parametrize(("bits", "r2"), [(8, 0.98), (16, 0.995)])
def test_new_rows_get_the_float_models_class_and_uncertainty(job, tmp_path, bits, r2):
    rows = new_rows(job)
    got, wanted = exported(job, tmp_path, bits)(rows), job.graph.run(rows)
    assert np.mean(got.probability.argmax(axis=1) == wanted.probability.argmax(axis=1)) >= 0.99
    assert r2_score(wanted.uncertainty.ravel(), got.uncertainty.ravel()) >= r2
    assert got.abstain.mean() == pytest.approx(wanted.abstain.mean(), abs=0.01)


@pytest.mark.parametrize(("bits", "conv", "pool"), [(8, 3, 2), (16, 4, 3)])
def test_the_file_holds_no_float_and_names_its_kernels_versions(job, tmp_path, bits, conv, pool):
    exported(job, tmp_path, bits)
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    assert all(np.dtype(each["dtype"]).kind == "i" for each in interpreter.get_tensor_details())
    assert [each["name"] for each in interpreter.get_input_details()] == ["encoded", "stray"]
    outputs = [each["name"] for each in interpreter.get_output_details()]
    assert outputs == ["logits", "scores", "abstain", "label", "novelty"]
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "model.tflite").read_bytes())
    versions = {code.builtinCode: code.version for code in model.operatorCodes}
    assert versions[schema.BuiltinOperator.CONV_2D] == conv
    assert versions[schema.BuiltinOperator.MAX_POOL_2D] == pool


@both_widths
def test_the_threshold_is_set_on_the_quantised_model(job, tmp_path, bits):
    job = replace(job, with_threshold=lambda graph: synthetic.with_rate(graph, job.training))
    assert exported(job, tmp_path, bits)(job.training).abstain.mean() == pytest.approx(
        0.2, abs=0.02
    )


@both_widths
def test_with_no_threshold_out_of_range_abstain_and_training_rows_do_not(job, tmp_path, bits):
    job = replace(job, with_threshold=lambda graph: replace(graph, threshold=NEVER))
    backend, encoding = exported(job, tmp_path, bits), job.graph.encoding
    edges = edge_rows(encoding)
    assert backend(edges).abstain[encoding.declines(edges)].all()
    assert not backend(job.training).abstain.any()


@both_widths
def test_the_abstention_score_may_mix_scores_margins_and_logits(job, tmp_path, bits):
    random = np.random.default_rng(1)
    chain = (
        synthetic.dense(random, "mix", ["scores", "logit_margins", "logits"], 10, 3, False),
        op.Largest("most", ("mix",)),
        op.Largest("nearest", ("logit_margins",)),
        op.Dense("abstention_score", ("most", "nearest"), np.ones((2, 1)), np.zeros(1), relu=False),
    )

    def with_rate(graph):
        return synthetic.with_rate(graph, job.training)

    kept = job.graph.nodes_for("probability", "uncertainty")
    graph = with_rate(replace(job.graph, nodes=(*kept, *chain)))
    backend = exported(replace(job, graph=graph, with_threshold=with_rate), tmp_path, bits)
    rows = new_rows(job)
    assert np.mean(backend(rows).abstain == graph.run(rows).abstain) > 0.97


@synthetic.needs("cc")
def test_the_label_output_and_the_c_helper_follow_the_costs(job, tmp_path):
    graph = replace(job.graph, costs=np.array([1.0, 6, 2])[:, None] * (1 - np.eye(3)))
    rows = new_rows(job)
    logits, _, _, label, _ = exported(replace(job, graph=graph), tmp_path, 16).codes(rows)
    probability = graph.run(rows).probability
    assert np.mean(label == (probability * [1, 6, 2]).argmax(axis=1)) > 0.99
    assert np.mean(label == probability.argmax(axis=1)) < 0.97
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "demur_model_int16.h"\nint main(void) { int16_t row[3];'
        "while (fread(row, sizeof row, 1, stdin)) putchar(demur_model_int16_label(row)); }\n"
    )
    command = "cc -std=c99 -Wall -Wextra -Werror -pedantic -I model_micro main.c && ./a.out"
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path, input=logits.tobytes())
    np.testing.assert_array_equal(np.frombuffer(printed, np.uint8), label)


def with_imported_input(graph):
    """With an input scale that is no power of two, a zero point, and values that saturate."""
    plain = replace(graph.encoding, center=0 * graph.encoding.center, gain=graph.encoding.gain**0)
    codes = Quantization(float(np.abs(plain.high).min()) / 171, -37, 8)
    first = op.Quantize("input_codes", ("inputs",), quantization=codes)
    return replace(graph, encoding=plain, nodes=(first, *graph.nodes))


@synthetic.needs("cc")
@pytest.mark.parametrize(
    ("graph", "recipe"),
    [
        (random_graph("table", 1), Recipe(8)),
        (synthetic.head_graph(random_graph("table", 3).encoding), Recipe(8, split=16)),
        (random_graph("table", 3), Recipe(16)),
        (random_graph("window", 1), Recipe(16)),
        (with_imported_input(random_graph("image", 1)), None),
    ],
    ids=["marks and codes", "split", "int16", "window", "imported"],
)
def test_the_c_scaling_is_that_of_python_even_with_fast_math(tmp_path, graph, recipe):
    encoding = graph.encoding
    rows = [ordinary_rows(encoding, 300), range_rows(encoding, 300), edge_rows(encoding)]
    graph, rows = quantize(graph, rows[0], recipe) if recipe else graph, np.concatenate(rows)
    encoded, stray = InputScaling.from_json(InputScaling.of(graph).to_json()).inputs(rows)
    (tmp_path / "m.h").write_text(scaling_header(graph, synthetic.schema_for(graph), "m"))
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "m.h"\nint main(void) {{ {encoded.dtype}_t out[M_INPUTS+1];'
        "float row[M_FEATURES]; while (fread(row, sizeof row, 1, stdin)) {"
        "out[M_INPUTS] = m_encode(row, out); fwrite(out, sizeof out, 1, stdout); } }\n"
    )
    command = "cc -std=c99 -Ofast -march=native -Wall -Wextra -Werror -pedantic main.c && ./a.out"
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path, input=rows.tobytes())
    expected = np.column_stack([encoded.reshape(len(rows), -1), stray])
    np.testing.assert_array_equal(np.frombuffer(printed, encoded.dtype), expected.ravel())


def test_a_model_that_rounding_spoils_is_refused_with_the_remedy(tmp_path):
    graph = synthetic.head_graph(synthetic.encoding((0, 0)), hidden=(2,), classes=2)
    # The class rests on a small difference between two large units.
    first = op.Dense(
        "hidden1", ("inputs",), np.array([[1, 1], [0, 1e-3], [0, 0]]), np.full(2, 9.0), True
    )
    second = op.Dense("logits", ("hidden1",), np.array([[1e3, 0], [0, 1e3]]), np.zeros(2), False)
    job = synthetic.export_job(replace(graph, nodes=(first, second, *graph.nodes[2:])))
    with pytest.raises(DemurError, match=r"must reach 99%.*export to tflite-int16 or c-int"):
        export_integer(job, tmp_path / "model.tflite", 8)
    assert not list(tmp_path.iterdir())


def test_a_file_that_differs_from_its_reference_is_refused(job, tmp_path, monkeypatch):
    write = tflite_integer.to_integer_tflite
    monkeypatch.setattr(
        tflite_integer,
        "to_integer_tflite",
        lambda graph, name: write(replace(graph, threshold=NEVER), name),
    )
    with pytest.raises(DemurError, match="differs from its own reference"):
        export_integer(job, tmp_path / "model.tflite", 16)


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        (synthetic.paper_graph("trees"), "xgboost or cart"),
        (synthetic.members_graph(), "sampled members"),
        (replace(synthetic.head_graph(), costs=np.arange(9.0).reshape(3, 3)), "costs"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_name(tmp_path, graph, named):
    with pytest.raises(DemurError, match=named):
        export_integer(synthetic.export_job(graph), tmp_path / "model.tflite", 8)


def test_an_arena_that_was_not_measured_is_not_given(job, tmp_path):
    check = export_integer(job, tmp_path / "model.tflite", 16)
    assert "pip install tflite-micro" in check.details["tflite_micro"]["not_run"]
    header = (tmp_path / "model_micro/demur_model_int16.h").read_text()
    assert "NOT measured" in header
    assert "#define DEMUR_MODEL_INT16_ARENA_BYTES" not in header


@both_widths
def test_novelty_is_the_last_output_and_reaches_the_answer(job, tmp_path, bits):
    kept, width = job.graph.nodes_for("probability", "uncertainty"), job.graph.encoding.width
    sides = np.hstack([np.eye(width), -np.eye(width)])
    mean_distance = (
        op.Dense("novelty_sides", ("inputs",), sides, np.zeros(2 * width), relu=True),
        op.Dense("novelty", ("novelty_sides",), np.full((2 * width, 1), 0.08), np.zeros(1), True),
        op.Largest("abstention_score", ("scores",)),
    )
    graph = synthetic.with_rate(replace(job.graph, nodes=(*kept, *mean_distance)), job.training)
    job = replace(job, graph=graph, with_threshold=lambda g: synthetic.with_rate(g, job.training))
    rows = job.held_out
    got = exported(job, tmp_path, bits)(rows)
    assert Interpreter(str(tmp_path / "model.tflite")).get_output_details()[4]["name"] == "novelty"
    np.testing.assert_allclose(got.novelty, graph.run(rows).novelty, atol=0.01)
