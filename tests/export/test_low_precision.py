"""The float files where a runtime computes in float16 or bfloat16, or flushes subnormal numbers."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

import synthetic
from demur_export.onnx.writer import to_onnx
from demur_export.reference_rows import ordinary_rows
from demur_export.tflite.float_file import to_tflite
from demur_runtime.backends import OnnxBackend, TfliteBackend
from demur_runtime.graph import NEVER
from demur_runtime.graph.encoding import Encoding
from low_precision import onnx_in, xnnpack_float16
from random_graphs import random_graph

FLOAT16 = [pytest.param(xnnpack_float16, id="xnnpack"), pytest.param(onnx_in, id="onnx")]
BFLOAT16 = pytest.param(partial(onnx_in, element=onnx.TensorProto.BFLOAT16), id="bfloat16")


def one_column(center, spread, reach=8):
    """A model of one such column, beside an ordinary one."""
    low, high = [center - reach * spread, -8], [center + reach * spread, 8]
    constants = np.float32([low, high, [center, 0], [1 / spread, 1]])
    return synthetic.head_graph(Encoding(*constants, np.zeros(2, bool), np.zeros(2, int)))


def assert_close(actual, graph, rows, within):
    expected = graph.run(rows)
    assert 1e-6 < np.abs(actual.probability - expected.probability).mean() < within
    assert np.abs(actual.uncertainty - expected.uncertainty).mean() < within
    assert np.mean(actual.abstain == expected.abstain) >= 0.96


@pytest.mark.parametrize("run", [*FLOAT16, BFLOAT16])
@pytest.mark.parametrize(
    "graph", [synthetic.head_graph(), synthetic.members_graph(members=17), random_graph("table", 1)]
)
def test_ordinary_rows_are_answered_and_bad_rows_declined(run, graph):
    encoding = graph.encoding
    rows = ordinary_rows(encoding, 200)
    assert_close(
        run(graph, rows), graph, rows, 0.003 if run in (xnnpack_float16, onnx_in) else 0.02
    )
    width = encoding.high - encoding.low + 1
    for bad in (encoding.low - width / 8, encoding.high + width / 8, np.inf, -3e38):
        rows = np.where(np.eye(encoding.columns), bad, encoding.usual_row).astype(np.float32)
        assert run(replace(graph, threshold=NEVER), rows).abstain.all()


@pytest.mark.parametrize("graph", [random_graph("window", 0), random_graph("image", 1)])
def test_a_convolutional_model_runs_in_float16(graph):
    rows = ordinary_rows(graph.encoding, 100)
    assert_close(xnnpack_float16(graph, rows), graph, rows, 0.005)


def test_trees_of_more_nodes_than_float16_can_count_reach_their_leaves():
    graph = synthetic.paper_graph(count=50, depth=7)
    assert len(graph.nodes_for("scores")[-1].left) > 4096
    rows = ordinary_rows(graph.encoding, 100)
    apart = np.abs(xnnpack_float16(graph, rows).uncertainty - graph.run(rows).uncertainty)
    assert np.median(apart.max(axis=1)) < 0.002


@pytest.mark.parametrize("run", FLOAT16)
@pytest.mark.parametrize(("center", "spread"), [(1000, 20_000), (60_000, 20_000), (0, 1e-5)])
def test_limits_and_gains_past_float16_spoil_only_the_rows_that_overflow(run, center, spread):
    graph = one_column(center, spread)
    rows = ordinary_rows(graph.encoding, 200)
    fits = np.abs(rows[:, 0]) < 65_504
    assert_close(run(graph, rows[fits]), graph, rows[fits], 0.003)
    assert run(
        replace(graph, threshold=NEVER), np.float32([[70_000, 0], [-70_000, 0]])
    ).abstain.all()


@pytest.mark.parametrize("run", FLOAT16)
@pytest.mark.parametrize(("center", "spread"), [(1013, 0.05), (1.7e9, 1e6), (0, 1e-12), (0, 1e12)])
def test_a_column_that_float16_cannot_resolve_is_never_answered_in_it(run, center, spread):
    graph = replace(one_column(center, spread), threshold=NEVER)
    rows = ordinary_rows(graph.encoding, 20)
    assert run(graph, rows).abstain.all()
    assert not TfliteBackend(to_tflite(graph))(rows).abstain.any()
    assert not OnnxBackend(to_onnx(graph))(rows).abstain.any()


def test_every_constant_is_finite_in_float16():
    costs = 1e6 * (1 - np.eye(3))
    graph = replace(one_column(2e5, 1e5), threshold=NEVER, costs=costs)
    constants = onnx.load_from_string(to_onnx(graph)).graph.initializer
    assert max(np.abs(onnx.numpy_helper.to_array(each)).max() for each in constants) <= 65_504


@pytest.mark.parametrize(
    "load", [lambda g: TfliteBackend(to_tflite(g)), lambda g: OnnxBackend(to_onnx(g))]
)
def test_a_subnormal_number_within_the_limits_is_answered(load):
    graph = replace(one_column(0, 1), threshold=NEVER)
    assert not load(graph)(np.float32([[1e-40, 0], [0, -1e-45]])).abstain.any()
