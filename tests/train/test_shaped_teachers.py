"""Teachers that are graphs with convolutions and branches: folding, members and distillation."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import r2_score

import synthetic
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward
from demur_train.inputs.scaling import fit_encoding
from demur_train.networks.folding import fold
from demur_train.settings import StudentSettings, TeacherSettings
from demur_train.students.distilling import distill_graph
from demur_train.tasks.classification import Classification
from demur_train.teachers.fitting import fit_teacher
from demur_train.teachers.posterior import Dropout, Gaussian, StochasticGraph, with_dropout
from synthetic_teachers import teacher_of

SHAPE = (1, 12, 2)
SAME = ((0, 0), (1, 1))
INPUTS = np.random.default_rng(0).normal(size=(40, *SHAPE)).astype(np.float32)


def conv(random, name, source, inputs, outputs, relu=True, **options):
    weights = random.normal(0, (2 / 3 / inputs) ** 0.5, (1, 3, inputs, outputs))
    bias = random.normal(0, 0.1, outputs)
    return op.Conv(name, (source,), np.float32(weights), np.float32(bias), relu, **options)


def residual(random):
    return (
        conv(random, "first", "inputs", 2, 8),
        conv(random, "second", "first", 8, 8, relu=False, padding=SAME),
        op.Add("sum", ("first", "second"), relu=True),
        op.GlobalAveragePool("means", ("sum",)),
        synthetic.dense(random, "logits", ["means"], 8, 2, False),
    )


def logits(nodes):
    return forward(nodes, {"inputs": INPUTS.astype(np.float64)})["logits"]


@pytest.mark.parametrize("seed", range(3))
def test_folding_keeps_the_function_and_leaves_only_what_padding_or_a_branch_forbids(seed):
    random = np.random.default_rng(seed)

    def affine(name, source, channels, shift=1):
        gain, offset = random.normal(size=(2, channels))
        return op.Affine(name, (source,), gain, shift * offset)

    nodes = (
        affine("a", "inputs", 2),
        affine("b", "a", 2),
        conv(random, "c", "b", 1, 6, relu=False, groups=2),
        affine("d", "c", 6),
        op.Activation("e", ("d",), "relu"),
        affine("mask", "e", 6, shift=0),
        conv(random, "f", "mask", 3, 4, padding=SAME, groups=2),
        affine("before_padding", "f", 4),
        conv(random, "g", "before_padding", 4, 4, relu=False, padding=SAME),
        affine("on_a_branch", "g", 4),
        op.Add("h", ("g", "on_a_branch")),
        op.GlobalMaxPool("i", ("h",)),
        affine("j", "i", 4),
        synthetic.dense(random, "k", ["j"], 4, 5, False),
        synthetic.dense(random, "logits", ["k"], 5, 3, False),
    )
    folded = fold(nodes)
    assert " ".join(node.name for node in folded) == "e f before_padding g on_a_branch h i logits"
    np.testing.assert_allclose(logits(folded), logits(nodes), rtol=1e-4, atol=1e-4)


def test_a_covariance_root_gives_the_logits_the_covariance_worked_by_hand():
    random = np.random.default_rng(0)
    nodes, root = residual(random), random.normal(0, 0.3, (18, 5)).astype(np.float32)
    teacher = teacher_of(StochasticGraph(nodes, (Gaussian("logits", root),)), shape=SHAPE)
    read = np.append(forward(nodes, {"inputs": INPUTS})["means"][0], 1)
    slopes = np.kron(read, np.eye(2))  # of each logit, by the weights and then the bias
    expected = slopes @ root @ root.T @ slopes.T
    found = np.cov(logits(teacher.members(1500, 0))[:, 0].T)
    np.testing.assert_allclose(found, expected, atol=0.1 * expected.max())


def test_layers_before_the_first_stochastic_one_run_once(monkeypatch):
    graph = with_dropout(residual(np.random.default_rng(0)), SHAPE, {"means": 0.5})
    teacher, calls, apply = teacher_of(graph, shape=SHAPE), [], op.Conv.apply
    monkeypatch.setattr(op.Conv, "apply", lambda *x: calls.append(len(x[1])) or apply(*x))
    assert teacher.moments(INPUTS, 50, seed=0)[1].min() > 0
    assert sum(calls) == 2 * len(INPUTS)
    assert [node.members for node in teacher.members(7, 0) if node.macs] == [0, 0, 7]


def dropping_single_numbers(nodes):
    graph = StochasticGraph(nodes).followed_by(
        "first",
        op.Reshape("flat", ("first",), (80,)),
        op.Affine("first_dropped", ("flat",), np.ones(80), np.zeros(80)),
        op.Reshape("shaped", ("first_dropped",), (1, 10, 8)),
    )
    return replace(graph, posterior=(Dropout("first_dropped", 0.25),))


@pytest.mark.parametrize("whole_channels", [True, False])
def test_dropout_on_a_feature_map_is_the_same_in_sampling_and_in_members(whole_channels):
    nodes = residual(np.random.default_rng(0))
    channels = with_dropout(nodes, SHAPE, {"first": 0.25})
    teacher = teacher_of(
        channels if whole_channels else dropping_single_numbers(nodes), shape=SHAPE
    )
    values = forward(teacher.members(60, 3), {"inputs": INPUTS.astype(np.float64)})
    sampled = teacher.sample_proba(INPUTS, 60, 3)
    np.testing.assert_allclose(op.softmax(values["logits"]), sampled, atol=1e-6)
    kept = values["first_dropped"].reshape(60, 40, 10, 8).any(axis=1)  # members, places, channels
    assert kept.mean() == pytest.approx(0.75, abs=0.05)
    assert (kept == kept[:, :1]).all() == whole_channels


def test_rows_in_several_chunks_meet_the_same_members(monkeypatch):
    graph = with_dropout(residual(np.random.default_rng(0)), SHAPE, {"first": 0.5})

    def answers():
        teacher = teacher_of(graph, shape=SHAPE)
        return *teacher.moments(INPUTS, 5, 0), *teacher.sample_proba(INPUTS, 5, 0)

    whole = answers()
    monkeypatch.setattr("demur_train.teachers.teacher._ROWS_IN_A_BLOCK", 4)
    monkeypatch.setattr("demur_train.teachers.teacher._SHARED_VALUES", 1000)
    np.testing.assert_allclose(answers(), whole, atol=1e-5)


@pytest.mark.parametrize("kind", ["vi", "dropout"])
def test_a_convolutional_teacher_is_trained_and_distilled(kind):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=900)
    # The second class has a wave in one channel, at any phase.
    windows = random.normal(size=(900, *SHAPE))
    windows[:, 0, :, 0] += (
        1.5 * labels[:, None] * np.sin(2 * np.arange(12) + 9 * windows[:, 0, :1, 1])
    )
    features = windows.reshape(900, -1).astype(np.float32)
    encoding = replace(fit_encoding(features.reshape(-1, 2), [0, 0]), spatial_shape=SHAPE[:2])
    inputs = encoding.inputs(features)
    teacher, _ = fit_teacher(
        *(inputs[300:], labels[300:], inputs[:0], labels[:0]),
        task=Classification(2),
        settings=TeacherSettings(teacher=kind, epochs=40),
        seed=0,
        architecture=residual,
    )
    settings = StudentSettings(student_rows=5000, student_epochs=40)
    graph = distill_graph(teacher, encoding, features[300:], settings=settings, seed=0)
    probability, uncertainty, *_ = graph.run(features[:300])
    (head,) = (node for node in graph.nodes if node.name == "head1")
    assert head.sources == ("inputs_means", "first_means", "means", "logit_margins")
    assert np.mean(probability.argmax(axis=1) == labels[:300]) > 0.83
    assert r2_score(teacher.moments(inputs[:300], 500, seed=1)[1], uncertainty) > 0.9
