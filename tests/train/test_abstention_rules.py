import numpy as np
import pytest
from scipy.special import expit

import synthetic
from demur_export import c as c_project
from demur_export.onnx import writer as onnx_file
from demur_export.reference_rows import ordinary_rows
from demur_export.tflite import float_file as tflite_file
from demur_runtime import DemurError
from demur_train.abstention.confidence import low_confidence
from demur_train.abstention.guarantee import certified_threshold, rows_needed
from demur_train.abstention.mistakes import mistake_costs
from demur_train.abstention.rule import values_with
from demur_train.settings import AbstentionSettings

TWO = synthetic.head_graph(classes=2)
ROWS = ordinary_rows(TWO.encoding, 2000, seed=9)
KINDS = {
    "head": synthetic.head_graph,
    "mlp": lambda **shape: synthetic.paper_graph("mlp", **shape),
    "members": synthetic.members_graph,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_fixed_threshold_is_on_the_largest_uncertainty(kind):
    graph = KINDS[kind]()
    limit = float(np.median(graph.run(ROWS).uncertainty.max(axis=1))) + 1e-5
    _, uncertainty, abstain, _ = synthetic.with_rule(graph, max_uncertainty=limit)[0].run(ROWS)
    assert abstain.tolist() == (uncertainty.max(axis=1) > limit).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("stated", "costs"),
    [
        ({1: 3}, [[0, 1], [3, 0]]),
        ({0: 2, (2, 1): 0.5}, [[0, 2, 2], [1, 0, 1], [1, 0.5, 0]]),
    ],
)
def test_costs_take_the_cheapest_action(kind, stated, costs):
    graph = KINDS[kind](classes=len(costs))
    abstaining = np.median((graph.run(ROWS).probability @ costs).min(axis=1)) + 1e-5
    graph, _ = synthetic.with_rule(graph, mistake_costs=stated, abstain_cost=abstaining)
    probability, _, abstain, _ = graph.run(ROWS)
    expected = np.column_stack([probability @ costs, np.full(len(ROWS), abstaining)]).argmin(axis=1)
    assert np.where(abstain, len(costs), graph.choose(probability)).tolist() == expected.tolist()
    assert 0 < abstain.mean() < 1


def test_a_rule_does_not_count_against_the_students_budget():
    assert synthetic.with_rule(TWO, abstain_cost=0.3)[0].macs == TWO.macs


def test_abstaining_that_costs_more_than_any_mistake_never_happens():
    assert not synthetic.with_rule(TWO, abstain_cost=2)[0].run(ROWS).abstain.any()


@pytest.mark.parametrize("positive", [0, 1])
def test_a_decision_threshold_moves_the_label(positive):
    graph, _ = synthetic.with_rule(TWO, positive=positive, decision_threshold=0.3)
    probability, (logits,) = graph.run(ROWS).probability, graph.values(ROWS, "logits")
    assert ((graph.choose(probability) == positive) == (probability[:, positive] > 0.3)).all()
    assert ((logits + graph.label_offsets()).argmax(axis=1) == graph.choose(probability)).all()


def test_costs_name_classes_that_hold_an_equals_sign_or_a_colon():
    settings = AbstentionSettings(mistake_costs=("<=50K:a:b=7", "<=50k=2", "a:b=3"))
    assert mistake_costs(settings, ("<=50K", ">50K", "a:b")).tolist() == [
        [0, 2, 7],
        [1, 0, 1],
        [3, 3, 0],
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decision_threshold": 0.1}, 'needs --positive; pass "ill" or "well"'),
        ({"decision_threshold": 0.1, "positive": "il"}, 'did you mean "ill"'),
        ({"mistake_costs": ("ill=much",)}, "not a class and a cost"),
        ({"mistake_costs": ("sick=2",)}, "not a class and a cost"),
    ],
)
def test_costs_that_cannot_be_read_are_refused(settings, message):
    with pytest.raises(DemurError, match=message):
        mistake_costs(AbstentionSettings(**settings), ("ill", "well"))


@pytest.mark.parametrize(("limit", "dissenters"), [(0, 0), (0.2, 2), (0.39, 3)])
def test_members_abstain_when_more_than_the_limit_dissent(limit, dissenters):
    members = synthetic.members_graph(classes=2, members=10)
    graph, _ = synthetic.with_rule(members, decision_threshold=0.3, max_dissent=limit)
    votes = (graph.values(ROWS, "member_probability")[0][..., 1] >= 0.3).sum(axis=0)
    assert graph.run(ROWS).abstain.tolist() == (np.minimum(votes, 10 - votes) > dissenters).tolist()


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_low_confidence_is_nearly_the_log_odds_against_the_answer(classes):
    graph = synthetic.head_graph(classes=classes)
    nodes, sources, weights = low_confidence(graph)
    top = graph.values(ROWS, "probability")[0].max(axis=1)
    found = values_with(graph, nodes, ROWS, *sources) @ weights
    np.testing.assert_allclose(found, np.log((1 - top) / top), atol=0.1)


def test_a_guarantee_needs_the_rows_of_the_rule_of_three():
    assert rows_needed(0.02, 0.1) == 114  # 0.98^113 = 0.102 and 0.98^114 = 0.09995
    assert rows_needed(0.001, 0.05) == pytest.approx(3000, abs=10)
    with pytest.raises(DemurError, match=r"at least 114 independent rows.*there are 100"):
        synthetic.with_rule(TWO, ROWS[:200], max_error=0.02)


def test_a_guarantee_that_the_model_cannot_meet_is_refused():
    labels = np.random.default_rng(0).integers(2, size=len(ROWS))
    with pytest.raises(DemurError, match=r"cannot be shown.*better model"):
        synthetic.with_rule(TWO, ROWS, labels, max_error=0.02)


@pytest.mark.parametrize(
    "error_at",
    [
        lambda score: expit(8 * score - 8),
        lambda score: np.full_like(score, 0.022),  # no threshold is good
        lambda score: np.where(score < 0.05, 0.15, 0.3 * score**6),  # sure and wrong
    ],
)
def test_the_guarantee_fails_in_at_most_a_tenth_of_many_resamples(error_at):
    random, resamples = np.random.default_rng(0), 300
    grid = (np.arange(10_000) + 0.5) / 10_000
    true_error = np.cumsum(error_at(grid)) / np.arange(1, len(grid) + 1)
    broken, answered = 0, []
    for _ in range(resamples):
        score = random.random((2, 1500))
        wrong = random.random(score.shape) < error_at(score)
        threshold = certified_threshold(score[0], wrong[0], score[1], wrong[1], 0.02, 0.1)
        if threshold is not None:
            answered.append(min(threshold, 1))
            broken += true_error[np.searchsorted(grid, threshold) - 1] > 0.02
    assert broken <= 0.1 * resamples
    if true_error[0] < 0.01:  # and it answers nearly as many rows as the true error allows
        assert np.sum(answered) / resamples > 0.88 * np.mean(true_error <= 0.02)


def test_the_guarantee_uses_uncertainty_where_it_finds_errors_that_confidence_misses():
    rows = ordinary_rows(TWO.encoding, 12_000, seed=3)
    probability, uncertainty, *_ = TWO.run(rows)
    ranks = uncertainty[:, 0].argsort().argsort() / len(rows)
    wrong = np.random.default_rng(0).random(len(rows)) < 0.5 * ranks**6
    graph, _ = synthetic.with_rule(
        TWO, rows[:6000], (probability.argmax(1) ^ wrong)[:6000], max_error=0.03
    )
    answered = ~graph.run(rows[6000:]).abstain
    by_confidence = np.argsort(-probability[6000:].max(axis=1))[: answered.sum()]
    assert answered.mean() > 0.6
    assert wrong[6000:][answered].mean() < 0.03 < wrong[6000:][by_confidence].mean()


@pytest.mark.parametrize(
    "format_", [onnx_file, tflite_file, pytest.param(c_project, marks=synthetic.needs("cc"))]
)
@pytest.mark.parametrize(
    ("graph", "settings"),
    [
        (synthetic.head_graph(classes=4, seed=3), {"max_error": 0.48}),
        (synthetic.paper_graph(classes=2), {"abstain_cost": 0.6, "mistake_costs": {1: 3}}),
        (synthetic.members_graph(classes=2), {"max_dissent": 0, "decision_threshold": 0.3}),
    ],
)
def test_float_formats_abstain_alike_under_each_rule(tmp_path, format_, graph, settings):
    graph, _ = synthetic.with_rule(graph, **settings)
    job = synthetic.export_job(graph)
    assert 0 < graph.run(job.held_out).abstain.mean() < 1
    assert format_.export(job, tmp_path / "out").rows > len(job.held_out)
