import numpy as np
import pandas as pd
import pytest

import demur
import synthetic
from demur.answering.predictions import predict_files
from demur.data.tables.rows import Rows
from demur.evidence import gather_evidence
from demur.formats import FORMATS
from demur_export.reference_rows import ordinary_rows
from demur_runtime import DemurError
from demur_train.abstention.sensitivity import allowed_misses
from demur_train.settings import AbstentionSettings

KINDS = {
    "head": synthetic.head_graph(classes=2),
    "mlp": synthetic.paper_graph("mlp", classes=2),
    "members": synthetic.members_graph(classes=2),
}


def population(graph, count=20_000):
    rows = ordinary_rows(graph.encoding, count, seed=9)
    chances = graph.run(rows).probability[:, 1]
    return rows, (np.random.default_rng(1).random(count) < chances).astype(int)


def caught(graph, rows, positive):
    probability, _, abstain, _ = graph.run(rows)
    return np.mean(abstain | (graph.choose(probability) == positive))


def test_22_positives_with_no_miss_are_the_fewest_that_show_90_percent():
    assert allowed_misses(21, 0.9, 0.1) == -1  # 0.9^21 = 0.109
    assert allowed_misses(22, 0.9, 0.1) == 0  # 0.9^22 = 0.098
    assert allowed_misses(100, 0.9, 0.1) == 5  # at most 5 of 100: 0.058; at most 6: 0.117
    rows, _ = population(KINDS["head"], 200)
    with pytest.raises(DemurError, match=r'22 independent rows of the class "1".* are 10; .* 79%'):
        synthetic.with_rule(KINDS["head"], rows, 1 * (np.arange(200) < 20), min_sensitivity=0.9)


def test_the_guarantee_fails_in_at_most_a_tenth_of_many_resamples():
    graph, random = KINDS["head"], np.random.default_rng(0)
    rows, labels = population(graph, 6000)
    settings = {"min_sensitivity": 0.9, "decision_threshold": 0.9}
    found = []
    for _ in range(300):
        drawn = random.integers(len(rows), size=500)
        ruled, _ = synthetic.with_rule(graph, rows[drawn], labels[drawn], **settings)
        found.append(caught(ruled, rows[labels == 1], 1))
    assert 0.02 < np.mean(np.array(found) < 0.9) <= 0.1
    assert np.mean(found) < 0.95


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("positive", [0, 1])
def test_it_declines_the_likeliest_negatives_and_few_alarms(kind, positive):
    rows, labels = population(KINDS[kind], 6000)
    chances = KINDS[kind].run(rows).probability[:, positive]
    threshold = float(np.quantile(chances, 0.7))
    settings = {"min_sensitivity": 0.95, "positive": positive, "decision_threshold": threshold}
    graph, _ = synthetic.with_rule(KINDS[kind], rows, labels, **settings)
    abstain, alarm = graph.run(rows).abstain, chances > threshold
    assert 0.945 < caught(graph, rows[labels == positive], positive) < 0.97
    assert chances[abstain & ~alarm].min() >= chances[~abstain & ~alarm].max()
    assert abstain[alarm].mean() < 0.3


def test_a_model_that_finds_enough_positives_declines_nothing():
    rows, labels = population(KINDS["head"], 2000)
    settings = {"min_sensitivity": 0.8, "decision_threshold": 0.001}
    assert (
        not synthetic.with_rule(KINDS["head"], rows, labels, **settings)[0].run(rows).abstain.any()
    )


def test_each_group_with_a_positive_row_counts_once():
    groups, labels = np.repeat(np.arange(30), 10), np.tile([0] * 7 + [1] * 3, 30)
    rows = Rows(np.zeros((300, 1), np.float32), labels, groups)
    evidence = gather_evidence(AbstentionSettings(min_sensitivity=0.9), (0, 1), None, *[rows] * 3)
    assert evidence.unseen_labels.sum() == 30


def test_more_than_two_classes_are_refused():
    with pytest.raises(DemurError, match="--min-sensitivity needs two classes"):
        synthetic.with_rule(synthetic.head_graph(classes=3), min_sensitivity=0.9)


@synthetic.needs("cc")
def test_the_guarantee_holds_on_fresh_rows_in_float_and_integer_formats(tmp_path):
    table, fresh = synthetic.machines(8000), synthetic.machines(12_000, seed=7)
    X, y = table.drop(columns="state"), (table.state == "failing").astype(int)
    teacher = demur.BayesianClassifier(hidden=(8,), epochs=10).fit(X[:3000], y[:3000])
    settings = {"confidence": 0.99, "student_rows": 2000, "student_epochs": 3}
    model = demur.distill(teacher, X, y, min_sensitivity=0.95, **settings)
    formats = [name for name, each in FORMATS.items() if not each.is_fpga]
    model.export(tmp_path / "model", formats)
    fresh.to_csv(tmp_path / "fresh.csv", index=False)
    failing = (fresh.state == "failing").to_numpy()
    risk = model.predict(fresh).probability[:, 1]
    assert (risk[failing] > 0.5).mean() < 0.9
    for backend in formats:
        predict_files(tmp_path / "model", [tmp_path / "fresh.csv"], backend, tmp_path / "out.csv")
        answer = pd.read_csv(tmp_path / "out.csv")
        assert (answer.abstain | answer.label)[failing].mean() >= 0.95
        assert answer.abstain.mean() < np.mean(risk > np.quantile(risk[failing], 0.002))
