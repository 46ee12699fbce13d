from dataclasses import replace

import numpy as np
import pytest

from demur_runtime.graph import NEVER, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding
from demur_train.abstention.rule import threshold_for_share


def thresholded(scores, rate):
    """A graph whose score is its one feature, and which of those rows it abstains on."""
    limits = (np.array([value], np.float32) for value in (-1e6, 1e6, 0, 1))
    nodes = (
        op.Dense(
            "logits", ("inputs",), np.ones((1, 2), np.float32), np.zeros(2, np.float32), False
        ),
        op.Largest("abstention_score", ("logits",)),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("logits",)),
    )
    graph = Graph(Encoding(*limits, np.array([False]), np.array([0])), nodes, threshold=0.0)
    features = np.array(scores, np.float32)[:, None]
    graph = replace(graph, threshold=threshold_for_share(graph, features, rate))
    return graph.threshold, np.flatnonzero(graph.run(features).abstain).tolist()


def test_the_most_uncertain_share_abstains_at_a_threshold_halfway():
    assert thresholded(range(100), 0.05) == (94.5, [95, 96, 97, 98, 99])


def test_the_threshold_is_a_float32():
    threshold, _ = thresholded(np.random.default_rng(0).normal(size=200), 0.1)
    assert threshold == float(np.float32(threshold))


@pytest.mark.parametrize(("rate", "expected"), [(0.2, [9]), (0.4, [5, 6, 7, 8, 9])])
def test_tied_rows_go_to_the_side_that_is_nearer_the_rate(rate, expected):
    assert thresholded([0, 0, 0, 0, 0, 1, 1, 1, 1, 2], rate)[1] == expected


@pytest.mark.parametrize("lower", [1, 1 + 2.0**-23])  # their midpoints round down and up
def test_neighbouring_floats_are_told_apart(lower):
    assert thresholded([lower, lower + 2.0**-23], 0.5)[1] == [1]


@pytest.mark.parametrize(
    ("scores", "rate"), [(range(100), 0), ([3] * 100, 0.05), ([1, 2, 3], 0.05), ([], 0.05)]
)
def test_score_never_abstains_when_no_row_is_the_nearest_share(scores, rate):
    assert thresholded(scores, rate) == (NEVER, [])
