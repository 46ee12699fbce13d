import array
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import synthetic
from demur.exporting import export_folder
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime import DemurError, Predictor
from demur_runtime.backends import native
from demur_runtime.graph import operations as op
from demur_runtime.manifest import Manifest
from demur_train.progress import silent
from small_designs import regression_graph

GRAPH = synthetic.head_graph()
ROWS = ordinary_rows(GRAPH.encoding, 200)
NEEDS_CC = synthetic.needs("cc")


def opened(graph, folder, backend):
    Manifest(synthetic.schema_for(graph), graph).write(folder)
    return Predictor(folder, backend)


@pytest.fixture(params=["numpy", *(pytest.param(each, marks=NEEDS_CC) for each in ("c", "ctypes"))])
def predictor(request, tmp_path, monkeypatch):
    if request.param == "ctypes":  # as on a device without Python's header files
        monkeypatch.setattr(native, "load_bridge", lambda: None)
    return opened(GRAPH, tmp_path, "numpy" if request.param == "numpy" else "c")


@NEEDS_CC
def test_the_bridge_builds_against_this_python():
    assert native.load_bridge() is not None


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({0: np.nan}, 'column "column1" is missing'),
        ({2: np.inf, 5: np.nan}, 'column "column3" is out of range: inf is not between'),
        ({1: 3, 2: np.inf}, 'column "column2" holds an unknown category'),
        ({1: np.nan, 4: 0.5}, 'column "column5" holds an unknown category'),
    ],
)
def test_the_reason_names_the_first_bad_column_even_after_the_buffer_is_reused(
    predictor, changes, reason
):
    rows = ROWS[:3].copy()
    rows[1, list(changes)] = list(changes.values())
    alone, as_batch, together = map(predictor.predict, (rows[1], rows[1:2], rows))
    rows[:] = ROWS[3:6]
    predictor.predict(rows[1])
    assert alone.reason.startswith(reason)
    assert as_batch.reason.tolist() == [together.reason[1]] == [alone.reason]


def test_ordinary_rows_are_uncertain_or_have_no_reason(predictor):
    expected = ["uncertain" if each else None for each in GRAPH.run(ROWS).abstain]
    assert set(expected) == {"uncertain", None}
    assert predictor.predict(ROWS).reason.tolist() == expected
    assert [predictor.predict(row).reason for row in ROWS] == expected
    assert [predictor.predict(row[None]).reason[0] for row in ROWS] == expected


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda x, t=each: x.astype(t) for each in ("f8", "f2", ">f4", "i8", "u1", "g", "O")),
        lambda x: np.asfortranarray(x, "f8"),
        lambda x: np.ascontiguousarray(x[:, ::-1])[:, ::-1],
        lambda x: np.frombuffer(b"?" + x.tobytes(), "f4", offset=1).reshape(x.shape),
        lambda x: np.ma.masked_invalid(x),
        lambda x: [array.array("d", row) for row in x],
        lambda x: x.tolist(),
    ],
)
def test_any_numeric_array_gets_the_answer_of_its_values(tmp_path, predictor, convert):
    graph = synthetic.head_graph(synthetic.encoding([0] * 6))
    predictor = opened(graph, tmp_path, predictor.backend)
    rows = np.float32([[3, 1, 0, 7, 4, 2], [0, 2, 9, 1, 1, 5]])
    given, expected = convert(rows), graph.run(rows).probability
    for part in (slice(None), slice(1, 2), 1):
        probability = predictor.predict(given[part]).probability
        assert probability.shape == expected[part].shape
        np.testing.assert_allclose(probability, expected[part], atol=1e-5)


def test_masked_values_are_gaps_and_sparse_matrices_are_read(predictor):
    masked = np.ma.masked_array(np.zeros(6, np.float32), [1, 0, 0, 0, 0, 0])
    assert predictor.predict(masked).reason == 'column "column1" is missing'
    np.testing.assert_array_equal(predictor.encode(scipy.sparse.csr_matrix(ROWS)), ROWS)


@pytest.mark.parametrize("shape", [(), (5,), (7,), (1, 7), (6, 1), (1, 1, 6)], ids=str)
def test_a_wrong_shape_is_refused_with_the_right_one(predictor, shape):
    with pytest.raises(DemurError, match=r"pass \(6,\) for one row or \(rows, 6\) for many"):
        predictor.predict(np.zeros(shape, np.float32))


def test_complex_numbers_are_refused(predictor):
    with pytest.raises(DemurError, match="complex128 values"):
        predictor.predict(np.zeros(6, complex))


def test_changing_an_answer_changes_no_later_one(predictor):
    first = predictor.predict(ROWS[:1])
    label = first.label.tolist()
    first.label[0], first.probability[:] = "other", 7
    again = predictor.predict(ROWS[:1])
    assert again.label.tolist() == label and again.probability.max() <= 1


@NEEDS_CC
def test_calls_for_one_row_leak_nothing(tmp_path):
    predictor = opened(GRAPH, tmp_path, "c")

    def held_after(calls):
        for _ in range(calls):
            predictor.predict(ROWS[0]), predictor.predict(ROWS[:1])
        return sys.getallocatedblocks() + sum(map(sys.getrefcount, predictor.classes))

    before = held_after(10)
    assert abs(held_after(2000) - before) < 200


@NEEDS_CC
def test_c_answers_with_the_cheapest_class_and_the_first_stray_column(tmp_path):
    costs = np.array([[0, 1, 9], [6, 0, 1], [1, 2, 0]], float)
    graph = replace(GRAPH, costs=costs)
    predictor = opened(graph, tmp_path, "c")
    cheapest = (graph.run(ROWS).probability @ costs).argmin(axis=1)
    assert (cheapest != graph.run(ROWS).probability.argmax(axis=1)).any()
    assert predictor.predict(ROWS).label.tolist() == [f"class{i}" for i in cheapest]
    assert [predictor.predict(row).label for row in ROWS] == [f"class{i}" for i in cheapest]

    rows, backend = edge_rows(graph.encoding), predictor._run
    words = np.empty((len(rows), 9), np.int32)
    pointers = (each.ctypes.data for each in (backend.constants, rows, words))
    backend.library.demur_predict_rows(*pointers, len(rows), None)
    outside = graph.encoding.columns_out_of_range(rows)
    assert words[:, -1].tolist() == np.where(outside.any(1), outside.argmax(1), -1).tolist()


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """Members whose score passes through layers that they own, and one that they share."""
    graph, random = synthetic.members_graph(), np.random.default_rng(0)
    rule = (
        synthetic.dense(random, "own", ["member_probability"], 3, 5, True, members=(4,)),
        synthetic.dense(random, "shared", ["own", "member_probability"], 8, 2, False),
        op.Largest("worst", ("shared",)),
        op.Mean("usual", ("worst",)),
        synthetic.dense(random, "abstention_score", ["usual", "probability"], 4, 1, False),
    )
    graph = synthetic.with_rate(replace(graph, nodes=(*graph.nodes[:-1], *rule)))
    folder = tmp_path_factory.mktemp("members") / "model"
    export_folder(synthetic.export_job(graph), ["onnx", "tflite"], folder, silent)
    return folder, graph


@pytest.mark.parametrize("backend", ["numpy", "onnx", "tflite", pytest.param("c", marks=NEEDS_CC)])
def test_members_give_their_own_probabilities_and_follow_any_rule(members, backend):
    folder, graph = members
    predictor, rows = Predictor(folder, backend), ordinary_rows(graph.encoding, 300)
    each, answer = predictor.member_probabilities(rows), predictor.predict(rows)
    np.testing.assert_allclose(each, graph.values(rows, "member_probability")[0], atol=1e-5)
    np.testing.assert_allclose(each.std(axis=0), answer.uncertainty, atol=1e-5)
    np.testing.assert_allclose(predictor.member_probabilities(rows[7]), each[:, 7], atol=1e-6)
    assert answer.abstain.tolist() == graph.run(rows).abstain.tolist()


def test_a_distilled_model_says_how_to_get_members(tmp_path):
    with pytest.raises(DemurError, match="--members"):
        opened(GRAPH, tmp_path, "numpy").member_probabilities(ROWS)


@NEEDS_CC
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_a_regressions_row_alone_gets_the_answer_that_it_gets_among_others(tmp_path, offset):
    graph = regression_graph(synthetic.encoding((0, 0, 3)))
    graph = synthetic.with_rate(replace(graph, quantity=replace(graph.quantity, offset=offset)))
    rows = np.concatenate([ordinary_rows(graph.encoding, 40), edge_rows(graph.encoding)])
    predictor = opened(graph, tmp_path, "c")
    together, alone = predictor.predict(rows), [*map(predictor._one_row, rows)]
    assert 0 < together.abstain.mean() < 1 and len(set(together.value)) > 40
    for name in ("value", "low", "high", "uncertainty", "abstain", "reason"):
        assert [getattr(each, name) for each in alone] == getattr(together, name).tolist()
    assert alone[0].label is alone[0].probability is None
    assert predictor.predict(rows[:1]).value.tolist() == [alone[0].value]
