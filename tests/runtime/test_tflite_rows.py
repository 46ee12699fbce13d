"""The call in C for one row of a TFLite file, against the NumPy that serves batches."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import synthetic
from demur_export.quantization import Recipe, quantize
from demur_export.reference_rows import edge_rows
from demur_export.tflite.float_file import to_tflite
from demur_export.tflite.integer.writer import to_integer_tflite
from demur_runtime.backends.tflite import TfliteBackend
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.quantization import Quantization
from demur_runtime.reasons import Reasons

pytestmark = synthetic.needs("cc")

SHAPE = (12, 2)
ROWS = np.random.default_rng(0).uniform(0, 200, (150, 24)).astype(np.float32)


@pytest.fixture(scope="module")
def graph():
    """Of windows that need no scaling, as those of an imported network."""
    ones, random = np.ones(2, np.float32), np.random.default_rng(0)
    plain = Encoding(-5 * ones, 250 * ones, 0 * ones, ones, ones < 0, np.zeros(2, int))
    first = synthetic.dense(random, "hidden", ["flat"], 24, 8, True)
    nodes = (
        op.Reshape("flat", ("inputs",), (24,)),
        replace(first, weights=first.weights / 60),
        synthetic.dense(random, "logits", ["hidden"], 8, 5, False),
        op.Margins("logit_margins", ("logits",)),
        synthetic.dense(random, "offsets", ["hidden", "logit_margins"], 14, 5, False),
        op.Anchor("scores", ("offsets", "logit_margins"), 1.0),
        op.Dense("novelty", ("hidden",), np.full((8, 1), 0.02), np.zeros(1), True),
        op.Largest("abstention_score", ("scores",)),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("scores",)),
    )
    encoding = replace(plain, spatial_shape=SHAPE[:1], most_pinned=(4, 4))
    return synthetic.with_rate(Graph(encoding, nodes), ROWS)


@pytest.fixture(scope="module")
def int8(graph):
    codes = op.Quantize("input_codes", ("inputs",), quantization=Quantization(0.75, -120, 8))
    nodes = (codes, replace(graph.nodes[0], sources=(codes.name,)), *graph.nodes[1:])
    return synthetic.with_rate(quantize(replace(graph, nodes=nodes), ROWS, Recipe(8)), ROWS)


@pytest.fixture(scope="module", params=["float", "int8"])
def opened(request, graph, int8):
    if request.param == "float":
        backend = TfliteBackend(to_tflite(graph))
    else:
        backend = IntegerTfliteBackend(to_integer_tflite(int8), InputScaling.of(int8), int8)
    schema = replace(synthetic.schema_for(graph), spatial_shape=SHAPE[:1])
    return backend, backend.row_call(Reasons(schema, graph))


def assert_same(answers, expected):
    for name, wanted in expected._asdict().items():
        got = np.reshape([getattr(each, name) for each in answers], wanted.shape)
        np.testing.assert_allclose(1.0 * got, 1.0 * wanted, atol=1e-5)
    labels = [f"class{i}" for i in expected.probability.argmax(axis=1)]
    assert np.ravel([each.label for each in answers]).tolist() == labels


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("shape", [(24,), (1, 24), SHAPE, (1, *SHAPE)])
def test_a_row_of_any_type_and_shape_gets_the_answer_of_a_batch(opened, dtype, shape):
    backend, call = opened
    rows = ROWS.astype(dtype)
    answers, expected = [call(row.reshape(shape)) for row in rows], backend(rows.astype("f"))
    assert 0 < expected.abstain.mean() < 0.5 and np.ptp(expected.novelty) > 0.05
    assert answers[0].probability.ndim == 1 + (shape[0] == 1)
    assert_same(answers, expected)


def test_values_halfway_between_two_codes_round_as_in_a_batch(opened, int8):
    backend, call = opened
    step = int8.quantizations["input_codes"].scale
    rows = ((np.floor(ROWS / step) - 0.5) * step).astype(np.float32)
    assert_same([call(row) for row in rows], backend(rows))


def test_no_row_that_the_guard_declines_is_answered(opened, graph):
    _, call = opened
    rows = np.vstack([edge_rows(graph.encoding), np.where(np.arange(24) % 2, 7, ROWS[0])])
    answers = [call(row) for row in rows[graph.encoding.declines(rows)]]
    assert len(answers) > 50 and all(each is None or each.abstain for each in answers)


def test_other_arrays_are_left_to_the_schema(opened):
    _, call = opened
    row = ROWS[0].reshape(SHAPE)
    others = row.T, row.reshape(2, 12), np.asfortranarray(row), row.astype(int), ROWS[:2], row[0, 0]
    assert [call(each) for each in others] == [None] * len(others)


def test_threads_never_get_each_others_answers(opened):
    backend, call = opened
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(call, rows := np.tile(ROWS, (10, 1))))
    answered = [place for place, answer in enumerate(answers) if answer]
    assert_same([answers[place] for place in answered], backend(rows[answered]))


def test_xnnpack_runs_an_int8_file_in_one_piece(int8):
    pytest.importorskip("ai_edge_litert", "2.4.1")  # older ones make two pieces of it
    interpreter = Interpreter(model_content=to_integer_tflite(int8))
    interpreter.allocate_tensors()
    assert [each["op_name"] for each in interpreter._get_ops_details()].count("DELEGATE") == 1
