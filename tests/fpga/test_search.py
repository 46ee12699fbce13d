from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

import random_graphs
import synthetic
from demur_export.job import Outline, UnsuitedError
from demur_export.quantization.equalizing import with_nodes
from demur_export.reference_rows import ordinary_rows
from demur_export.tasks.classification import distance
from demur_fpga.number_format import fractions_of
from demur_fpga.resources import design_cost, signed_digits
from demur_fpga.search import require_fixed_point_form, search
from demur_fpga.search.budget import WithinBudget
from demur_fpga.search.finishing import without_unused_units
from demur_fpga.search.lowering import lowered
from demur_fpga.search.signed_digits import with_few_digits
from demur_fpga.search.stages import Search
from demur_fpga.search.tables import with_novelty_table
from demur_fpga.search.trees import with_fixed_leaves, with_fixed_thresholds
from demur_fpga.settings import FpgaSettings
from demur_runtime.errors import DemurError
from demur_runtime.graph import operations as op
from small_designs import convolutional_graph, regression_graph


def luts(graph):
    return design_cost(graph, "logits", "scores", "abstention_score").luts


def test_signed_digits_are_the_fewest_powers_of_two():
    fewest = {}
    for count in range(5):
        for powers, signs in product(combinations(range(8), count), product((1, -1), repeat=count)):
            fewest.setdefault(sum(s * 2**p for s, p in zip(signs, powers, strict=True)), count)
    numbers = np.arange(-100, 101)
    assert signed_digits(numbers).tolist() == [fewest[number] for number in numbers]


def test_a_weight_gets_digits_until_it_is_within_its_tolerance():
    from demur_train.quantization_aware.quantizers import few_digits

    weights = np.array([0.05, 0.3, 0.43, -0.43, 0.7], np.float32)
    rounded, count = map(np.asarray, few_digits(weights, np.float32(np.log2(0.06))))
    assert rounded.tolist() == [0, 0.25, 0.5 - 0.0625, 0.0625 - 0.5, 0.5 + 0.25]
    assert count.tolist() == [0, 1, 2, 2, 2]
    whole = np.ldexp(rounded, fractions_of(rounded)).astype(int)
    assert signed_digits(whole).tolist() == count.tolist()


def test_rounding_with_few_digits_beats_rounding_each_weight_alone():
    random = np.random.default_rng(0)
    inputs = np.c_[random.normal(size=(2000, 4)) @ random.normal(size=(4, 12)), np.ones(2000)]
    inputs[:, :-1] += 0.2 * random.normal(size=(2000, 12))
    weights, price = random.normal(size=(13, 5)), 0.01

    def cost(rounded):
        digits = signed_digits(np.ldexp(rounded, fractions_of(rounded))[:-1].astype(int))
        return np.square(inputs @ (rounded - weights)).mean(axis=0).sum() + price * digits.sum()

    found = with_few_digits(
        weights, inputs, inputs @ weights, np.ones((2000, 5)), np.full(12, price)
    )
    alone = (
        np.vstack([op.round_to_fraction(weights[:-1], bits), weights[-1]]) for bits in range(8)
    )
    assert cost(found) < 0.8 * min(map(cost, alone))


@pytest.mark.parametrize(
    ("graph", "share"),
    [
        (synthetic.head_graph(), 0.75),
        (synthetic.members_graph(members=2, classes=2), 0.9),
        (synthetic.paper_graph("trees", classes=2), 0.9),
    ],
)
def test_the_search_saves_logic_and_keeps_the_answers_on_fresh_rows(graph, share):
    job = synthetic.export_job(graph)
    plain, tuned = Search(job).plain.graph, search(job).graph
    assert luts(tuned) < share * luts(plain)
    rows = ordinary_rows(graph.encoding, 4000, seed=77)
    found = distance(tuned.run(rows), graph.run(rows))
    assert found.same_class >= 0.99
    assert found.uncertainty_r2 >= (0.97 if Outline.of(graph).has_trees else 0.99)


@pytest.fixture
def brief(monkeypatch):
    """A short search, for a model whose teacher is the float graph itself."""
    monkeypatch.setattr("demur_fpga.search.stages._EPOCHS", 30)
    monkeypatch.setattr("demur_fpga.search.stages._MOST_STEPS", 25_000)
    graph = synthetic.head_graph(synthetic.encoding((0, 0, 3)), (12, 7), 2, (6,))
    return lambda budget: synthetic.export_job(graph, None, FpgaSettings(max_luts=budget))


def test_a_budget_is_met_with_the_promised_fidelity_on_fresh_rows(brief):
    job = brief(700)
    found, rows = search(job), ordinary_rows(job.graph.encoding, 4000, seed=77)
    assert luts(found.graph) <= 700 < luts(search(synthetic.export_job(job.graph)).graph) / 2
    reached = distance(found.graph.run(rows), job.graph.run(rows))
    assert reached.uncertainty_r2 >= 0.9 and reached.probability_rms_error < 0.03
    assert reached.abstain_rate == pytest.approx(reached.float_abstain_rate, abs=0.04)
    assert found.curve[0]["luts"] <= 700 < found.curve[-1]["luts"]


def test_a_budget_that_cannot_be_met_is_refused_with_the_least_that_can(brief):
    with pytest.raises(DemurError, match=r"within 250 .* --max-luts \d{3} .* --min-fidelity 0"):
        search(brief(250))


@pytest.mark.parametrize(("rmse", "passes"), [(1.2, True), (1.3, False)])
def test_a_budget_may_raise_a_regressions_rmse_by_a_quarter_at_most(rmse, passes):
    graph = regression_graph(synthetic.encoding((0, 0, 3)))
    scores = next(node for node in graph.nodes if node.name == "scores")
    graph = synthetic.with_rate(with_nodes(graph, replace(scores, bias=scores.bias - 3)))
    job = synthetic.export_job(graph)
    job = replace(job, teacher=lambda rows, *_: graph.values(rows, "mean", "uncertainty"))
    plain, rows = Search(job).plain.graph, job.synthetic(2048)
    # A bias b raises an RMSE of s to sqrt(s² + b²).
    variance = np.square(graph.values(job.held_out, "uncertainty", "noise")).sum(axis=0).mean()
    last = next(node for node in plain.nodes if node.name == "logits_sum")
    biased = with_nodes(plain, replace(last, bias=last.bias + np.sqrt((rmse**2 - 1) * variance)))
    trial = WithinBudget(job, lowered(graph), *rows, budget=1000).judged(biased)
    assert trial.fidelity > 0.99
    assert (trial.worst <= 1) == passes


def test_a_novelty_table_gives_the_rank_of_the_rounded_score():
    graph = synthetic.head_graph()
    rows = ordinary_rows(graph.encoding, 2000)
    weights = np.linspace(-1, 1, graph.encoding.width)[:, None]
    score = op.Dense("novelty_score", ("inputs",), weights, np.zeros(1), False)
    rank = op.Dense("novelty", (score.name,), np.full((1, 1), 0.1), np.full(1, 0.5), True)
    job = synthetic.export_job(replace(graph, nodes=(*graph.nodes, score, rank)))
    ranked = with_novelty_table(Search(job).plain.graph, rows)
    scores, novelty = np.hstack(ranked.values(rows, "novelty_score", "novelty")).T
    assert np.abs(novelty - (scores[:, None] > scores).mean(axis=1)).max() < 0.05


@pytest.mark.parametrize("kind", ["window", "image"])
def test_lowering_changes_no_answer(kind):
    graph = convolutional_graph(kind)
    plain, rows = lowered(graph), ordinary_rows(graph.encoding, 50)
    assert not any(isinstance(n, op.Activation | op.Affine | op.AveragePool) for n in plain.nodes)
    np.testing.assert_allclose(plain.run(rows)[:2], graph.run(rows)[:2], atol=1e-5)


def test_an_operation_that_logic_lacks_is_refused_by_name():
    with pytest.raises(UnsuitedError, match="is a Multiply"):
        require_fixed_point_form(Outline.of(random_graphs.random_graph("image", 0)))


def test_removing_idle_units_changes_no_bit():
    fixed = search(synthetic.export_job(synthetic.head_graph())).graph
    first = next(node for node in fixed.nodes if node.name == "hidden1_sum")
    fixed = with_nodes(fixed, replace(first, weights=first.weights * (np.arange(12) < 6)))
    rows, changed = ordinary_rows(fixed.encoding, 200), without_unused_units(fixed)
    assert changed.shapes["hidden1"] <= (6,)
    np.testing.assert_array_equal(changed.run(rows)[:2], fixed.run(rows)[:2])


@pytest.mark.parametrize("nudge", [0, 1e-4])
def test_a_threshold_at_a_value_of_the_data_still_splits_it_as_before(nudge):
    levels = np.array([[-0.7], [-0.22], [0.3], [0.83]], np.float32)
    trees = synthetic.random_trees(np.random.default_rng(0), ["inputs"], 1, 1, count=8, depth=3)
    trees = replace(trees, threshold=np.resize(levels + np.float32(nudge), len(trees.left)))
    fixed = with_fixed_thresholds(trees, levels, np.array([0.125]))
    assert (fixed.threshold % 0.125 == 0).all()
    np.testing.assert_array_equal(
        fixed.leaves(op.round_to_fraction(levels, 3)), trees.leaves(levels)
    )


def test_splits_between_equal_leaves_go_and_the_sums_stay():
    random = np.random.default_rng(0)
    trees = synthetic.random_trees(random, ["inputs"], 3, 2, count=8, depth=4)
    rounded = replace(trees, values=op.round_to_fraction(trees.values, 2), bias=np.full(2, 0.25))
    merged, inputs = with_fixed_leaves(trees, 2), random.uniform(-1, 1, (500, 3))
    assert len(merged.left) < len(trees.left)
    np.testing.assert_array_equal(merged.apply(inputs), rounded.apply(inputs))
