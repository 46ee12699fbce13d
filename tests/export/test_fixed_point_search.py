from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

import made_up
from demur_export.fixed_point.gradients import backward, forward
from demur_export.fixed_point.lessons import Lessons
from demur_export.fixed_point.number_format import NumberFormat
from demur_export.fixed_point.rounding import with_roundings
from demur_export.fixed_point.signed_digits import signed_digits, with_few_digits
from demur_export.fixed_point.trees import with_grid_leaves, with_grid_thresholds
from demur_export.fixed_point.tuning import fine_tune, prune
from demur_export.fixed_point.units import with_equal_peaks, with_nodes, without_idle_units
from demur_export.reference_rows import ordinary_rows
from demur_runtime.graph import operations as op


def weights_in(graph):
    return sum(np.count_nonzero(n.weights) for n in graph.nodes if isinstance(n, op.Dense))


@pytest.mark.parametrize(
    "graph",
    [
        made_up.head_graph(),
        made_up.head_graph(classes=2),
        made_up.paper_graph("mlp"),
        made_up.members_graph(),
    ],
)
def test_gradients_equal_finite_differences(graph):
    rows, random = ordinary_rows(graph.encoding, 20), np.random.default_rng(0)
    seeds = {
        name: random.normal(size=(20, graph.classes)) for name in ("probability", "uncertainty")
    }
    first = graph.nodes[0]
    direction = random.normal(size=first.bias.shape)

    def total(step):
        moved = with_nodes(graph, replace(first, bias=first.bias + step * direction))
        return np.vdot(moved.values(rows, *seeds), list(seeds.values()))

    gradients = backward(graph.nodes, forward(graph.nodes, graph.encoding.inputs(rows)), seeds)
    slope = np.vdot(gradients[first.name].sum(axis=-2), direction)
    assert slope == pytest.approx((total(1e-6) - total(-1e-6)) / 2e-6, rel=1e-3)


def test_signed_digits_are_the_fewest_powers_of_two():
    fewest = {}
    for count in range(5):
        for powers, signs in product(combinations(range(8), count), product((1, -1), repeat=count)):
            fewest.setdefault(sum(s * 2**p for s, p in zip(signs, powers, strict=True)), count)
    numbers = np.arange(-100, 101)
    assert signed_digits(numbers).tolist() == [fewest[number] for number in numbers]


def test_few_digits_beat_plain_rounding_in_both_error_and_digits():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 8)) @ random.normal(size=(8, 30))
    inputs += 0.3 * random.normal(size=inputs.shape)
    layer = made_up.dense(random, "layer", ["inputs"], 30, 10, relu=False)
    cheap = with_few_digits(layer, inputs, np.ones((2000, 10)), np.full(30, 2e-4), 16, 12)
    plain = replace(layer, weights=op.round_to_grid(layer.weights, 5))
    errors = [np.std(each.apply(inputs) - layer.apply(inputs)) for each in (cheap, plain)]
    digits = [signed_digits((each.weights * 2**16).astype(int)).sum() for each in (cheap, plain)]
    assert errors[0] < errors[1]
    assert digits[0] < digits[1]


def test_pruning_removes_weights_and_keeps_the_answers():
    graph = made_up.head_graph(hidden=(24, 12), classes=2)
    lessons = Lessons.of(graph, ordinary_rows(graph.encoding, 4000))
    fresh = Lessons.of(graph, ordinary_rows(graph.encoding, 2000, seed=1))
    prices = {node.name: 1.0 for node in graph.nodes if isinstance(node, op.Dense)}
    pruned = prune(graph, lessons, prices, lessons[:1000].strain, steps=1000)
    assert weights_in(pruned) < 0.85 * weights_in(graph)
    assert max(fresh.strain(pruned.nodes)) < 1.5


def test_fine_tuning_makes_up_for_a_rounding_and_leaves_other_layers():
    graph = made_up.head_graph()
    lessons = Lessons.of(graph, ordinary_rows(graph.encoding, 2000))
    rounded = with_roundings(graph, {"hidden1": NumberFormat(3, 2, signed=False)}, {})
    tuned = fine_tune(rounded, lessons, ["hidden2", "logits", "head1"], steps=300)
    before, after = (lessons.loss(forward(each.nodes, lessons.inputs)) for each in (rounded, tuned))
    assert after < 0.95 * before
    np.testing.assert_array_equal(tuned.nodes[0].weights, graph.nodes[0].weights)


def test_rescaling_and_removing_units_changes_no_answer():
    graph = made_up.head_graph()
    first = graph.nodes[0]
    graph = with_nodes(graph, replace(first, weights=first.weights * (np.arange(12) < 6)))
    rows = ordinary_rows(graph.encoding, 200)
    changed = with_equal_peaks(without_idle_units(graph), graph.encoding.inputs(rows))
    assert changed.shapes["hidden1"] == (8,)
    np.testing.assert_allclose(changed.run(rows)[:2], graph.run(rows)[:2], atol=1e-5)


@pytest.mark.parametrize("nudge", [0, 1e-4])
def test_a_threshold_at_a_value_of_the_data_still_splits_it_as_before(nudge):
    levels = np.array([[-0.7], [-0.22], [0.3], [0.83]], np.float32)
    trees = made_up.random_trees(np.random.default_rng(0), ["inputs"], 1, 1, count=8, depth=3)
    trees = replace(trees, threshold=np.resize(levels + np.float32(nudge), len(trees.left)))
    on_grid = with_grid_thresholds(trees, levels, np.array([0.125]))
    assert (on_grid.threshold % 0.125 == 0).all()
    np.testing.assert_array_equal(on_grid.leaves(op.round_to_grid(levels, 3)), trees.leaves(levels))


def test_splits_between_equal_leaves_go_and_the_sums_stay():
    random = np.random.default_rng(0)
    trees = made_up.random_trees(random, ["inputs"], 3, 2, count=8, depth=4)
    rounded = replace(trees, values=op.round_to_grid(trees.values, 2), bias=np.full(2, 0.25))
    merged, inputs = with_grid_leaves(trees, 2), random.uniform(-1, 1, (500, 3))
    assert len(merged.left) < len(trees.left)
    np.testing.assert_array_equal(merged.apply(inputs), rounded.apply(inputs))
