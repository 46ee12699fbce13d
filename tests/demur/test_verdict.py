from dataclasses import replace

import numpy as np
import pytest

import synthetic
from demur.data.tables.rows import Rows, UnknownClass
from demur.evaluation import probes
from demur.evaluation.classification.verdict import against_confidence
from demur.evaluation.evaluation import rough_rate
from demur_export.reference_rows import ordinary_rows
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_train.inputs.scaling import fit_encoding
from demur_train.networks.curves import layer

RANDOM = np.random.default_rng(0)
# The first column gives the class, and the second is of no use to the classifier.
FEATURES = RANDOM.standard_normal((4000, 2)).astype(np.float32)
ROWS = Rows(FEATURES, (FEATURES[:, 0] + 0.1 * RANDOM.standard_normal(4000) > 0).astype(int))
ODD = FEATURES[:500] * np.float32([1, 0]) + np.float32([0, 5])


def declining(*weights):
    """A model whose score is `weights` times: -|first|, and how far the second is above 3."""
    nodes = (
        layer("logits", ["inputs"], [[-5, 5], [0, 0]], 0),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("logits",)),
        layer("parts", ["inputs"], [[1, -1, 0, 0], [0, 0, 1, 1]], [0, 0, -3, 9], relu=True),
        layer("abstention_score", ["parts"], [-weights[0], -weights[0], weights[1], weights[2]], 0),
    )
    encoding = replace(fit_encoding(FEATURES, [0, 0]), center=np.zeros(2, np.float32))
    return synthetic.with_rate(Graph(encoding, nodes), FEATURES, rate=0.05)


@pytest.mark.parametrize(
    ("weights", "verdict", "fewer_errors"),
    [((1, 9, 0), "yes", False), ((1, 0, 0), "no", False), ((0, 0, 1), "partly", True)],
)
def test_the_verdict_follows_what_the_rule_catches(weights, verdict, fewer_errors):
    figures = against_confidence(declining(*weights), ROWS, {"shifted": ODD}, ())
    assert (figures["verdict"], figures["catches_fewer_errors"]) == (verdict, fewer_errors)


def test_confidence_declines_as_many_rows_as_the_rule():
    wrong = (FEATURES[:, 0] > 0) != ROWS.labels
    graph = declining(0, 0, 1)
    closest = np.argsort(np.abs(FEATURES[:, 0]))[: graph.run(FEATURES).abstain.sum()]
    errors = against_confidence(graph, ROWS, {}, ())["errors"]
    assert errors["rows"] == wrong.sum()
    assert errors["confidence"] == pytest.approx(wrong[closest].sum() / wrong.sum())


def test_an_unknown_class_that_is_answered_spoils_a_yes():
    unknown = [UnknownClass("like the others", FEATURES[:200])]
    figures = against_confidence(declining(1, 9, 0), ROWS, {"shifted": ODD}, unknown)
    assert figures["unknown"][0]["rule"] < 0.1
    assert figures["verdict"] == "partly"


def test_one_kind_of_odd_row_that_is_caught_does_not_hide_one_that_is_answered():
    kinds = {"shifted": FEATURES[:500], "faulty": ODD}
    figures = against_confidence(declining(1, 9, 0), ROWS, kinds, ())
    assert figures["shifted"]["rule"] < 0.1 and figures["faulty"]["rule"] == 1
    assert figures["verdict"] == "partly"


def test_a_threshold_from_few_rows_is_rough_within_its_stated_range():
    assert rough_rate(0.05, 200) is None
    low, high = rough_rate(0.05, 40)
    scores = np.sort(np.random.default_rng(0).random((4000, 40)))
    declined = 1 - scores[:, -3:-1].mean(axis=1)  # between the second and the third highest
    assert 0.95 < np.mean((low < declined) & (declined < high)) < 0.999


def test_faulty_rows_pass_the_guard_and_differ_in_one_of_four_numbers():
    encoding = synthetic.encoding()
    rows = ordinary_rows(encoding, 500, seed=0)
    faulty = probes.faulty(rows, rows, encoding)
    changed = np.nan_to_num(faulty) != np.nan_to_num(rows)
    assert not encoding.columns_out_of_range(faulty).any()
    assert not changed[:, encoding.categorical].any()
    assert changed.sum(axis=1).max() == 1
    assert changed.any(axis=1).mean() > 0.95


def test_a_windows_wild_reading_leaves_the_range_of_its_whole_channel():
    encoding = replace(synthetic.encoding((0, 0), optional=[False] * 2), spatial_shape=(3,))
    rows = np.float32([[0, 0, 50, 5, 99, 9], [1, 1, 51, 6, 100, 10]]).repeat(50, axis=0)
    moved = probes.out_of_range(rows, rows, encoding)
    assert set(moved[moved != rows]) == {-300, 400, -30, 40}
