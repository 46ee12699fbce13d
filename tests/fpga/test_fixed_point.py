from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import synthetic
from demur_export.quantization.equalizing import with_nodes
from demur_export.quantization.rows import trial_rows
from demur_export.reference_rows import ordinary_rows
from demur_export.tasks.classification import distance
from demur_export.tolerances import TOLERANCE
from demur_fpga.number_format import NumberFormat, fractions_of, value_formats, value_ranges
from demur_fpga.ports import fixed_threshold, reference_decisions
from demur_fpga.search import search
from demur_runtime.errors import DemurError
from demur_runtime.graph import NEVER, Outputs
from demur_runtime.graph import operations as op


def quantise(job):
    return search(job).graph


@pytest.fixture(scope="module")
def job():
    return synthetic.export_job(synthetic.head_graph())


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


def test_the_fraction_of_a_number_is_that_of_its_lowest_bit():
    assert fractions_of(np.array([0.75, -0.625, 1, 12, 2.0**-40])).tolist() == [2, 3, 0, -2, 40]


def test_every_channel_fits_its_range_on_extreme_rows(job, fixed):
    ranges = value_ranges(fixed)
    values = fixed.values(trial_rows(job, 300), *ranges)
    for (low, high, fraction), value in zip(ranges.values(), values, strict=True):
        assert ((low <= value) & (value <= high)).all()
        assert (np.ldexp(value, fraction) % 1 == 0).all()


def test_the_float64_reference_equals_rational_arithmetic(job, fixed):
    rational = np.vectorize(Fraction, otypes=[object])
    node = next(node for node in fixed.nodes if node.name == "head1_sum")
    total, *sources = fixed.values(job.held_out[:20], node.name, *node.sources)
    expected = rational(np.hstack(sources)) @ rational(node.weights) + rational(node.bias)
    assert (rational(total) == expected).all()


@pytest.mark.parametrize("classes", [2, 10])
def test_fresh_rows_keep_their_class_and_uncertainty(classes):
    graph = synthetic.head_graph(classes=classes, seed=3)
    rows = ordinary_rows(graph.encoding, 5000, seed=77)
    got, exact = quantise(synthetic.export_job(graph)).run(rows), graph.run(rows)
    assert np.mean(got.probability.argmax(axis=1) == exact.probability.argmax(axis=1)) >= 0.99
    assert np.mean((got.uncertainty - exact.uncertainty) ** 2) < 0.01 * exact.uncertainty.var()


def test_the_threshold_is_set_on_the_fixed_point_graph(job, fixed):
    (score,) = fixed.values(job.held_out, "abstention_score")
    assert fixed.threshold == pytest.approx(np.quantile(score, 0.8), abs=1e-6)


@pytest.mark.parametrize("threshold", [NEVER, -NEVER, 0.0, 0.123, -0.123])
def test_the_fixed_threshold_splits_all_scores_as_the_threshold_does(fixed, threshold):
    number = value_formats(fixed)["abstention_score"]
    scores = number.low + number.step * np.arange(2**number.bits)
    rounded = fixed_threshold(replace(fixed, threshold=threshold))
    assert rounded % number.step == 0
    assert np.array_equal(scores > rounded, scores > threshold)


def test_distance_matches_a_case_worked_by_hand():
    exact = Outputs(np.array([[0.6, 0.4]] * 2), np.array([[0.1] * 2, [0.3] * 2]), np.zeros(2, bool))
    moved = Outputs(np.array([[0.6, 0.4], [0.4, 0.6]]), exact.uncertainty + 0.05, np.ones(2, bool))
    found = distance(moved, exact)
    assert (found.same_class, found.abstain_rate, found.float_abstain_rate) == (0.5, 1, 0)
    assert found.probability_rms_error == pytest.approx(0.02**0.5)
    assert found.uncertainty_r2 == pytest.approx(0.75)
    assert replace(found, same_class=0.99).prediction_share(TOLERANCE) == 1  # just allowed


@pytest.mark.parametrize(
    ("graph", "r2"),
    [
        (synthetic.paper_graph("mlp", classes=5), 0.99),
        (synthetic.paper_graph("trees", classes=2), 0.97),
        (synthetic.members_graph(members=3), 0.99),
        (synthetic.members_graph(classes=2), 0.99),
    ],
)
def test_the_papers_students_and_members_stay_close_with_no_softmax_on_the_chip(graph, r2):
    fixed = quantise(synthetic.export_job(graph))
    rows = ordinary_rows(graph.encoding, 3000, seed=77)
    found = distance(fixed.run(rows), graph.run(rows))
    assert found.same_class >= 0.99
    assert found.uncertainty_r2 >= r2
    assert found.probability_rms_error < 0.02
    formats = value_formats(fixed)  # refuses any operation that has no exact form
    for number, value in zip(formats.values(), fixed.values(rows, *formats), strict=True):
        assert number.low <= value.min() <= value.max() <= number.high


def test_one_job_is_searched_once_and_an_equal_job_gives_the_same_bits(job, fixed):
    assert quantise(job) is fixed
    for got, expected in zip(
        quantise(replace(job)).run(job.held_out), fixed.run(job.held_out), strict=True
    ):
        np.testing.assert_array_equal(got, expected)


def test_scores_reach_uncertainties_that_training_never_showed():
    graph = synthetic.head_graph(classes=2)
    rows = ordinary_rows(graph.encoding, 300)
    (offsets,) = graph.values(rows, "offsets")
    last = next(node for node in graph.nodes if node.name == "offsets")
    calm = with_nodes(graph, replace(last, bias=last.bias - np.float32(offsets.max() + 0.5)))
    assert calm.run(rows).uncertainty.max() < 0.25
    formats = {node.name: node for node in quantise(synthetic.export_job(calm)).nodes}
    assert op.half_sigmoid(np.array(min(formats["scores"].high, formats["offsets"].high))) > 0.495


def test_a_model_that_is_nearly_undecided_keeps_its_classes(job):
    last = next(node for node in job.graph.nodes if node.name == "logits")
    graph = with_nodes(job.graph, replace(last, weights=last.weights / 300, bias=last.bias / 300))
    rows = ordinary_rows(graph.encoding, 3000, seed=77)
    assert (
        distance(quantise(synthetic.export_job(graph)).run(rows), graph.run(rows)).same_class > 0.99
    )


def test_a_model_that_no_width_can_follow_is_refused(job):
    wide = replace(job.graph.encoding, gain=job.graph.encoding.gain * np.float32(1e12))
    first = job.graph.nodes[0]
    graph = with_nodes(
        replace(job.graph, encoding=wide), replace(first, weights=first.weights / 1e12)
    )
    with pytest.raises(DemurError, match="bit"):
        quantise(replace(job, graph=graph))


def test_the_rarest_training_rows_do_not_saturate():
    coding = synthetic.encoding((0, 0, 0), optional=[False] * 3)
    reach = 100 / coding.gain
    graph = synthetic.head_graph(
        replace(coding, low=coding.center - reach, high=coding.center + reach)
    )
    training = ordinary_rows(graph.encoding, 300_000, seed=6)
    training[:3] = coding.center + np.diag(0.5 * reach)
    fixed = quantise(replace(synthetic.export_job(graph), training=training))
    (got,), (wanted,) = (each.values(training[:3], "logits") for each in (fixed, graph))
    assert np.abs(np.diff(got - wanted)).max() < 0.2 * np.abs(np.diff(wanted)).max()


def test_a_table_of_counts_gets_exact_inputs_of_few_bits():
    coding = synthetic.encoding((0, 0, 0), optional=[False] * 3)
    constants = {"low": -15, "high": 30, "center": 7.3, "gain": 0.23}
    coding = replace(coding, **{k: np.full(3, v, np.float32) for k, v in constants.items()})
    graph = synthetic.head_graph(coding)
    rows = np.random.default_rng(0).integers(16, size=(900, 3)).astype(np.float32)
    fixed = quantise(replace(synthetic.export_job(graph), training=rows[:600], held_out=rows[600:]))
    assert value_formats(fixed)["rounded_inputs"].bits == 6
    np.testing.assert_array_equal(fixed.values(rows, "rounded_inputs")[0], (rows - 7) / 4)
    assert distance(fixed.run(rows), graph.run(rows)).uncertainty_r2 > 0.99


def test_the_label_follows_the_costs_of_mistakes(job):
    costs = np.array([[1.0], [6.0], [2.0]]) * (1 - np.eye(3))
    graph = replace(job.graph, costs=costs)
    label = reference_decisions(quantise(synthetic.export_job(graph)), job.held_out).label
    probability = graph.run(job.held_out).probability
    assert np.mean(label == (probability @ costs).argmin(axis=1)) >= 0.99
    assert np.mean(label == probability.argmax(axis=1)) < 0.9


@pytest.mark.parametrize(
    ("graph", "settings"),
    [
        (synthetic.head_graph(), {"max_error": 0.55}),
        (synthetic.head_graph(), {"abstain_cost": 0.5}),
        (synthetic.members_graph(members=2), {"abstain_cost": 0.55}),
    ],
)
def test_a_rule_abstains_on_the_same_rows_in_fixed_point(graph, settings):
    graph, rule = synthetic.with_rule(graph, **settings)
    fixed = quantise(replace(synthetic.export_job(graph), with_threshold=rule.with_threshold))
    value_formats(fixed)  # refuses any operation that has no exact form
    rows = ordinary_rows(graph.encoding, 2000, seed=77)
    expected = graph.run(rows).abstain
    assert 0.05 < expected.mean() < 0.95
    assert np.mean(fixed.run(rows).abstain == expected) > 0.95


def test_a_rule_that_counts_the_votes_of_members_is_refused():
    graph, _ = synthetic.with_rule(synthetic.members_graph(classes=2), max_dissent=0.2)
    with pytest.raises(DemurError, match="votes has no fixed-point form"):
        quantise(synthetic.export_job(graph))
