import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import correlate

import synthetic
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime.graph import NEVER, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding

NAN, INF = math.nan, math.inf

# A number that may not be missing, one that may, and a category of three.
ENCODING = Encoding(
    low=np.float32([0, -10, 0]),
    high=np.float32([8, 10, 2]),
    center=np.float32([4, 1, 0]),
    gain=np.float32([0.5, 2, 1]),
    optional=np.array([False, True, False]),
    categories=np.array([0, 0, 3]),
)


@pytest.mark.parametrize(
    ("row", "inputs", "out_of_range"),
    [
        ([6, 2, 1], [1, 2, 0, 0, 1, 0], []),
        ([8, NAN, 2], [2, 0, 1, 0, 0, 1], []),
        ([NAN, 1, 0], [0, 0, 0, 1, 0, 0], [0]),
        ([9, -INF, 0], [2, -22, 0, 1, 0, 0], [0, 1]),
        ([4, 1, -1], [0, 0, 0, 0, 0, 0], [2]),
        ([4, 1, 1.5], [0, 0, 0, 0, 0, 0], [2]),
        ([4, 1, 3], [0, 0, 0, 0, 0, 0], [2]),
        ([4, 1, NAN], [0, 0, 0, 0, 0, 0], [2]),
    ],
)
def test_encoding_gives_the_values_worked_by_hand(row, inputs, out_of_range):
    features = np.float32([row])
    assert ENCODING.inputs(features)[0].tolist() == inputs
    assert np.flatnonzero(ENCODING.columns_out_of_range(features)).tolist() == out_of_range


def test_margins_are_floored_and_a_tie_leaves_the_runner_up_no_margin():
    logits = np.array([[1.0, 4.0, -20.0], [2.0, 2.0, 0.0]])
    assert op.Margins("logit_margins", ("logits",)).apply(logits).tolist() == [
        [-3, 0, -16, -3],
        [0, 0, -2, 0],
    ]


def test_the_top_class_is_anchored_to_the_runner_up():
    anchor = op.Anchor("scores", ("offsets", "logit_margins"), 0.5)
    assert anchor.apply(np.array([[1.0]]), np.array([[-3, 0, -16, -3]])).tolist() == [
        [-0.5, -0.5, -7]
    ]


def test_macs_count_each_weight_once():
    graph = synthetic.head_graph(ENCODING, hidden=(5,), classes=2, head=(4,))
    assert graph.macs == (6 * 5 + 5 * 2, (6 + 5 + 3) * 4 + 4 * 1)


def test_edge_rows_give_finite_answers_and_only_out_of_range_abstain_without_a_threshold():
    graph = replace(synthetic.head_graph(ENCODING), threshold=NEVER)
    rows = np.concatenate([edge_rows(ENCODING), ordinary_rows(ENCODING, 50)])
    probability, uncertainty, abstain, _ = graph.run(rows)
    np.testing.assert_allclose(probability.sum(axis=1), 1, atol=1e-6)
    assert ((uncertainty >= 0) & (uncertainty <= 0.5)).all()
    assert abstain[np.isinf(rows).any(axis=1)].all()
    assert not abstain[-50:].any()


def test_a_name_that_is_no_identifier_never_reaches_generated_code():
    graph = synthetic.head_graph()
    hostile = op.Largest("x; system(0)", ("logits",))
    with pytest.raises(ValueError, match="names"):
        Graph(graph.encoding, (*graph.nodes, hostile))


def test_a_convolution_of_more_rows_than_it_takes_at_once_equals_scipys():
    random = np.random.default_rng(0)
    images, kernel = random.normal(size=(7, 40, 40, 3)), random.normal(size=(3, 3, 3, 1))
    found = op.Conv("conv", ("inputs",), kernel, np.zeros(1), relu=False).apply(images)
    np.testing.assert_allclose(found, correlate(images, kernel[None, ..., 0], "valid"), atol=1e-9)
