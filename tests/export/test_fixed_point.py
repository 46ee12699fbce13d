from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import made_up
from demur_export.fixed_point.distance import distance
from demur_export.fixed_point.number_format import NumberFormat, value_formats
from demur_export.fixed_point.ports import grid_threshold
from demur_export.fixed_point.trial_rows import trial_rows
from demur_export.fixed_point.widths import quantise
from demur_export.reference_rows import ordinary_rows
from demur_runtime import operations as op
from demur_runtime.errors import DemurError
from demur_runtime.graph import NEVER, Outputs


@pytest.fixture(scope="module")
def job():
    return made_up.export_job(made_up.head_graph())


@pytest.fixture(scope="module")
def fixed(job):
    return quantise(job)


def test_round_takes_ties_upwards_and_saturates():
    rounding = op.Round("rounded", ("inputs",), fraction=2, low=-2.0, high=1.75)
    values = np.array([0.125, -0.125, 0.12, -0.38, 1.9, -50.0])
    assert rounding.apply(values).tolist() == [0.25, 0.0, 0.0, -0.5, 1.75, -2.0]


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ([-4, 3.75], "fixed<5,3>"),
        ([-4, 4], "fixed<4,4>"),
        ([0.75], "ufixed<2,0>"),
        ([1 / 64], "ufixed<1,-5>"),
        ([0], "ufixed<1,1>"),
    ],
)
def test_constants_get_the_narrowest_exact_format(constants, expected):
    assert str(NumberFormat.holding(np.array(constants, dtype=float))) == expected


def test_every_value_fits_its_format_on_extreme_rows(job, fixed):
    formats = value_formats(fixed)
    values = fixed.values(trial_rows(job, 300), *formats)
    for number, value in zip(formats.values(), values, strict=True):
        assert number.low <= value.min() <= value.max() <= number.high
        assert (value % number.step == 0).all()


def test_the_float64_reference_equals_rational_arithmetic(job, fixed):
    rational = np.vectorize(Fraction, otypes=[object])
    node = next(node for node in fixed.nodes if node.name == "head1_sum")
    total, *sources = fixed.values(job.held_out[:20], node.name, *node.sources)
    expected = rational(np.hstack(sources)) @ rational(node.weights) + rational(node.bias)
    assert (rational(total) == np.maximum(expected, 0)).all()


@pytest.mark.parametrize("classes", [2, 10])
def test_fresh_rows_keep_their_class_and_uncertainty(classes):
    graph = made_up.head_graph(classes=classes, seed=3)
    rows = ordinary_rows(graph.encoding, 5000, seed=77)
    got, exact = quantise(made_up.export_job(graph)).run(rows), graph.run(rows)
    assert np.mean(got.probability.argmax(axis=1) == exact.probability.argmax(axis=1)) >= 0.99
    assert np.mean((got.uncertainty - exact.uncertainty) ** 2) < 0.01 * exact.uncertainty.var()


def test_the_threshold_is_set_on_the_fixed_point_graph(job, fixed):
    (doubt,) = fixed.values(job.held_out, "doubt")
    assert fixed.threshold == pytest.approx(np.quantile(doubt, 0.8), abs=1e-6)


@pytest.mark.parametrize("threshold", [NEVER, -NEVER, 0.0, 0.123, -0.123])
def test_the_grid_threshold_splits_all_doubts_as_the_threshold_does(fixed, threshold):
    number = value_formats(fixed)["doubt"]
    doubts = number.low + number.step * np.arange(2**number.bits)
    on_grid = grid_threshold(replace(fixed, threshold=threshold))
    assert on_grid % number.step == 0
    assert np.array_equal(doubts > on_grid, doubts > threshold)


def test_distance_matches_a_case_worked_by_hand():
    exact = Outputs(np.array([[0.6, 0.4]] * 2), np.array([[0.1] * 2, [0.3] * 2]), np.zeros(2, bool))
    moved = Outputs(np.array([[0.6, 0.4], [0.4, 0.6]]), exact.uncertainty + 0.05, np.ones(2, bool))
    found = distance(moved, exact)
    assert (found.same_class, found.abstain_rate, found.float_abstain_rate) == (0.5, 1, 0)
    assert found.probability_rms_error == pytest.approx(0.02**0.5)
    assert found.uncertainty_r2 == pytest.approx(0.75)


def test_sampled_members_are_refused_with_a_remedy():
    with pytest.raises(DemurError, match=r"no fixed-point form.*float format"):
        quantise(made_up.export_job(made_up.members_graph()))


def test_a_model_that_no_width_can_follow_is_refused(job):
    faint = [
        replace(node, weights=node.weights * 1e-6, bias=node.bias * 0)
        if node.name == "logits"
        else node
        for node in job.graph.nodes
    ]
    graph = replace(job.graph, nodes=tuple(faint))
    with pytest.raises(DemurError, match="no bit width"):
        quantise(made_up.export_job(graph))
