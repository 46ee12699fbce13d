"""One model of three classes, with a fourth left out and a gap inside the first."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata

import demur
import synthetic
from demur.settings import DistillStep, Settings, validated
from demur_export.quantization import quantized
from demur_export.reference_rows import ordinary_rows
from demur_runtime import DemurError, Predictor
from demur_runtime.graph import NOVELTY, Graph
from demur_runtime.graph import operations as op
from demur_train.abstention import rule_for
from demur_train.inputs.scaling import fit_encoding
from demur_train.networks.curves import upper_quantiles
from demur_train.novelty import NOVELTY_SCORE, with_novelty

# The first two clusters are one class.
CENTERS = np.array([[-5, 0, 0, 0], [5, 0, 0, 0], [0, 7, 2, 0], [0, 9, 4, 0]])
CLASSES = np.array([0, 0, 1, 2])


def around(centers, count, seed):
    random = np.random.default_rng(seed)
    cluster = random.integers(len(centers), size=count)
    rows = np.array(centers)[cluster] + random.standard_normal((count, 4))
    return rows.astype(np.float32), CLASSES[cluster]


ORDINARY, LABELS = around(CENTERS, 4000, seed=1)
GAP = around([[0, 0, 0, 0]], 300, seed=2)[0]
BESIDE = around([[5, 9, 4, 0]], 300, seed=3)[0]  # each value is usual in its column


@pytest.fixture(scope="module")
def model():
    X, y = around(CENTERS, 4000, seed=0)
    teacher = demur.BayesianClassifier(hidden=(24, 16), epochs=30, random_state=0).fit(X, y)
    return demur.distill(teacher, X, y, student_rows=20_000, student_epochs=15)


def under(model, **settings):
    """The model under another rule. A guarantee is tested on fresh rows."""
    unseen, labels = around(CENTERS, 3000, seed=4)
    settings = validated(DistillStep, settings)
    rule = rule_for(
        replace(model.rule.evidence, settings=settings, unseen=unseen, unseen_labels=labels)
    )
    return demur.Model(model.schema, rule.compile(model.graph), rule)


def test_novelty_is_the_share_of_ordinary_rows_that_are_more_familiar(model):
    (score,) = model.graph.values(ORDINARY, NOVELTY_SCORE)
    novelty = model.graph.run(ORDINARY).novelty
    np.testing.assert_allclose(novelty, rankdata(score) / len(score), atol=0.08)
    assert np.mean(novelty > 0.95) == pytest.approx(0.05, abs=0.025)
    far = model.graph.run(np.concatenate([10 * ORDINARY, BESIDE])).novelty
    assert novelty.min() >= 0
    assert far.max() == 1


@pytest.mark.parametrize("rows", [GAP, BESIDE], ids=["gap in one class", "new class"])
def test_rows_away_from_every_cluster_are_declined_as_unfamiliar(model, rows):
    assert model.graph.run(ORDINARY).abstain.mean() == pytest.approx(0.05, abs=0.025)
    assert np.mean(model.predict(rows).reason == "unfamiliar") > 0.85


def test_confidence_alone_answers_the_gap(model):
    assert under(model, abstain_on="confidence").predict(GAP).abstain.mean() < 0.2


def test_a_close_call_between_known_classes_is_declined_as_uncertain(model):
    answer = model.predict(CENTERS[2:].mean(axis=0))
    assert answer.reason == "uncertain"


@pytest.mark.parametrize("signal", ["uncertainty", "confidence", "novelty"])
def test_one_signal_declines_the_rows_that_are_highest_in_it(model, signal):
    answer = under(model, abstain_on=signal, abstain_rate=0.2).predict(ORDINARY)
    values = {
        "uncertainty": answer.uncertainty.max(axis=1),
        "confidence": -answer.probability.max(axis=1),
        "novelty": answer.novelty,
    }[signal]
    highest = values > np.quantile(values, 1 - answer.abstain.mean())
    assert answer.abstain.mean() == pytest.approx(0.2, abs=0.04)
    assert np.mean(highest == answer.abstain) > 0.995
    assert set(answer.reason) == {None, "unfamiliar" if signal == "novelty" else "uncertain"}


@pytest.mark.parametrize("rule", [{"max_error": 0.02}, {"max_error": 0.3}, {"abstain_cost": 0.3}])
def test_rules_on_errors_and_costs_decline_unfamiliar_rows_too(model, rule):
    ruled = under(model, **rule)
    answer = ruled.predict(ORDINARY)
    assert np.mean((answer.label != LABELS)[~answer.abstain]) < rule.get("max_error", 0.3)
    assert answer.abstain.mean() < 0.3
    assert np.mean(ruled.predict(GAP).reason == "unfamiliar") > 0.8
    integer = quantized(ruled.export_job(Settings()), 8).graph
    assert integer.run(GAP).abstain.mean() > 0.8


def test_a_bound_on_sensitivity_declines_unfamiliar_rows_too():
    graph = synthetic.head_graph(classes=2)
    rows = ordinary_rows(graph.encoding, 3000, seed=5)
    first = op.Dense(NOVELTY_SCORE, ("inputs",), *_first_input(graph.encoding.width), False)
    graph = replace(graph, nodes=(*graph.nodes, first, op.Largest(NOVELTY, (NOVELTY_SCORE,))))
    _, _, abstain, novelty = synthetic.with_rule(graph, rows, min_sensitivity=0.01)[0].run(rows)
    assert abstain[novelty > np.quantile(novelty, 0.997)].all()
    assert abstain.mean() < 0.05


def _first_input(width):
    return np.eye(width, 1, dtype=np.float32), np.zeros(1, np.float32)


@synthetic.needs("cc")
def test_every_backend_gives_the_novelty_and_declines_the_same_unknown_rows(model, tmp_path):
    formats = ["onnx", "tflite", "tflite-int8", "tflite-int16"]
    model.export(tmp_path / "model", formats)
    rows = np.concatenate([ORDINARY[:600], GAP, BESIDE])
    expected = model.graph.run(rows)
    for backend in ["c", "numpy", *formats]:
        predictor = Predictor(tmp_path / "model", backend)
        answer, room = predictor.predict(rows), 0.03 if "int" in backend else 1e-5
        assert np.mean(np.abs(answer.novelty - expected.novelty)) < room, backend
        assert np.mean(answer.abstain[600:] != expected.abstain[600:]) < room, backend
        one = predictor.predict(np.zeros(4, np.float32))
        assert (one.reason, type(one.novelty)) == ("unfamiliar", float), backend


def test_members_share_the_novelty_of_their_model(model):
    members = model.members(5).graph.run(GAP)
    np.testing.assert_allclose(members.novelty, model.graph.run(GAP).novelty, atol=1e-6)
    assert members.abstain.mean() > 0.85


def test_a_convolutional_network_declines_a_signal_of_another_frequency():
    random = np.random.default_rng(0)

    def waves(count, periods):
        phases = random.random((count, 1)) + np.linspace(0, periods, 32)
        noise = 0.1 * random.standard_normal(phases.shape)
        return (np.sin(2 * np.pi * phases) + noise).astype(np.float32)

    training = waves(1000, periods=2)
    encoding = replace(fit_encoding(training.reshape(-1, 1), [0]), spatial_shape=(32,))
    kernel = random.standard_normal((1, 5, 1, 8)).astype(np.float32)
    nodes = (
        op.Reshape("image", ("inputs",), (1, 32, 1)),
        op.Conv("filtered", ("image",), kernel, np.zeros(8, np.float32), True),
        op.GlobalAveragePool("pooled", ("filtered",)),
        synthetic.dense(random, "logits", ["pooled"], 8, 2, False),
    )
    graph = with_novelty(Graph(encoding, nodes), training, waves(300, periods=2), seed=0)
    usual, faster = (graph.values(waves(300, periods), NOVELTY)[0] for periods in (2, 8))
    assert np.mean(usual > 0.95) < 0.12
    assert np.mean(faster > 0.95) > 0.9


@pytest.mark.parametrize("scores", [np.zeros(1), np.zeros(50), np.arange(100) // 97])
def test_tied_scores_still_give_a_rising_curve(scores):
    knots, tails = upper_quantiles(scores, np.array([0.8, 0.3, 0.01]))
    assert len(knots) >= 2
    assert (np.diff(knots) > 0).all()
    assert (np.diff(tails) < 0).all()


def test_a_signal_is_refused_beside_another_rule_and_forgotten_for_a_new_one():
    with pytest.raises(DemurError, match="--abstain-on belongs to --abstain-rate"):
        validated(Settings, {"abstain_on": "novelty", "max_error": 0.1})
    chosen = Settings(abstain_on="novelty")
    assert chosen.changed(DistillStep, {"abstain_rate": 0.1}).abstain_on == "novelty"
    assert chosen.changed(DistillStep, {"max_error": 0.1}).abstain_on == "all"
