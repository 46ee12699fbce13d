import subprocess
import sys

import numpy as np
import pytest

from demur_runtime.errors import DemurError
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import softmax
from demur_train.networks.parameters import flatten, parameters_of
from demur_train.progress import silent
from demur_train.settings import TeacherSettings
from demur_train.tasks.classification import Classification
from demur_train.teachers.fitting import fit_plain, fit_teacher

TINY_BUILD = """
import hashlib, sys
import numpy as np
from demur_train.students import distilling
from demur_train.teachers import fitting
from demur_train import abstention, settings
from demur_train.inputs import scaling
from demur_train.networks import parameters
from demur_train.tasks.classification import Classification

print("tensorflow" in sys.modules)
features, labels = np.arange(10, dtype=np.float32)[:, None], np.arange(10) // 5
encoding = scaling.fit_encoding(features, [0])
inputs = encoding.inputs(features)
teacher, _ = fitting.fit_teacher(
    inputs, labels, inputs[:0], labels[:0],
    task=Classification(2), settings=settings.TeacherSettings(), seed=4,
)
graph = distilling.distill_graph(
    teacher, encoding, features, settings=settings.StudentSettings(student_epochs=3), seed=4
)
both = teacher.member(0, 0), graph.nodes
flat = [parameters.flatten(parameters.parameters_of(nodes)) for nodes in both]
print(hashlib.sha256(np.concatenate(flat)).hexdigest())
print(*graph.run(features).probability.argmax(axis=1), sep="")
"""


def fit(inputs, labels, validation_rows, progress=silent, **settings):
    parts = (inputs[validation_rows:], labels[validation_rows:])
    validation = (inputs[:validation_rows], labels[:validation_rows])
    chosen = TeacherSettings(**settings)
    return fit_teacher(
        *parts, *validation, task=Classification(2), settings=chosen, seed=0, progress=progress
    )


def first_scales(teacher):
    weights = teacher.central_network[0].weights
    return teacher.graphs[0].posterior[0].scales[: weights.size].reshape(weights.shape)


def all_means(teacher):
    return flatten(parameters_of(teacher.central_network))


def noise(rows, width):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, width)).astype(np.float32), random.integers(2, size=rows)


@pytest.fixture(scope="module")
def new_process():
    command = [sys.executable, "-c", TINY_BUILD]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_tensorflow_is_not_imported_before_a_fit(new_process):
    assert new_process.stdout.split()[0] == "False"


def test_a_new_process_hears_nothing_from_tensorflow(new_process):
    assert new_process.stderr == ""
    assert len(new_process.stdout.splitlines()) == 3


def test_ten_rows_of_one_column_are_learnt(new_process):
    assert new_process.stdout.split()[2] == "0000011111"


def test_a_seed_gives_the_same_bits_in_another_process(new_process, capsys):
    exec(TINY_BUILD, {})
    assert capsys.readouterr().out.split()[1] == new_process.stdout.split()[1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch_size": 1000, "learning_rate": 0.05},
        {"teacher": "dropout", "dropout": 0.02, "optimizer": "rmsprop"},
        {"teacher": "ensemble", "ensemble_size": 2, "optimizer": "sgd", "learning_rate": 0.05},
    ],
)
def test_probabilities_approach_the_true_ones(settings):
    inputs, _ = noise(4000, 2)
    truth = 1 / (1 + np.exp(-2 * inputs[:, 0]))
    labels = (np.random.default_rng(1).random(4000) < truth).astype(int)
    teacher, _ = fit(inputs, labels, 500, hidden=(16,), epochs=30, **settings)
    mean, _ = teacher.moments(inputs[:500], 100, seed=0)
    assert np.abs(mean[:, 1] - truth[:500]).mean() < 0.03


def test_weights_that_the_data_never_touch_return_to_the_prior():
    inputs, labels = noise(256, 2)
    inputs[:, 1] = 0
    teacher, _ = fit(
        inputs, labels, 0, hidden=(4,), learning_rate=0.05, kl_weight=1, prior_scale=0.7
    )
    np.testing.assert_allclose(teacher.central_network[0].weights[1], 0, atol=0.02)
    np.testing.assert_allclose(first_scales(teacher)[1], 0.7, atol=0.02)


def test_memorising_noise_stops_early_with_a_teacher_from_before():
    inputs, labels = noise(600, 20)
    calls = []
    teacher, history = fit(
        inputs,
        labels,
        300,
        lambda *call: calls.append(call[1:]),
        epochs=200,
        patience=20,
        kl_weight=0.04,
    )
    mean, _ = teacher.moments(inputs[:300], 50, seed=0)
    coin_toss = np.log(2)
    assert -np.log(mean[np.arange(300), labels[:300]]).mean() < coin_toss + 0.05
    assert history["validation_loss"][-1] > coin_toss + 0.2
    assert len(history["loss"]) < 50
    assert (calls[0], calls[-1]) == ((0, 200), (200, 200))


def test_without_early_stopping_every_epoch_runs():
    _, history = fit(*noise(600, 20), 300, epochs=30, patience=1, early_stopping=False)
    assert len(history["loss"]) == 30
    assert history["validation_loss"][-1] > history["validation_loss"][0] + 0.05


def test_a_teacher_that_overfits_is_trained_again_with_another_prior():
    stages = set()
    fit(*noise(600, 20), 300, lambda stage, *_: stages.add(stage), epochs=30)
    assert "Training the teacher with a learned prior" in stages


@pytest.mark.parametrize(("width", "tried"), [(4, False), (40, True)])
def test_few_cases_for_each_input_bring_the_learned_prior_though_the_loss_falls(width, tried):
    inputs, stages = noise(500, width)[0], set()
    fit(inputs, (inputs[:, 0] > 0) * 1, 100, lambda stage, *_: stages.add(stage), epochs=2)
    assert ("Training the teacher with a learned prior" in stages) == tried


def test_the_thesis_starts_from_its_distributions_in_the_first_layer_alone():
    start = {
        "initial_mean": 1,
        "initial_spread": 0.1,
        "initial_scale": 0.002,
        "softplus_scale": 0.5,
    }
    teacher, _ = fit(
        *noise(50, 40), 0, epochs=1, learning_rate=1e-9, stochastic_layers="first", **start
    )
    means, scales = all_means(teacher), first_scales(teacher)
    assert [means.mean(), means.std()] == pytest.approx([1, 0.1], rel=0.05)
    assert [scales.mean(), scales.std()] == pytest.approx([0.002, 0.0002], rel=0.06)
    assert [factor.node for factor in teacher.graphs[0].posterior] == ["hidden1"]


def test_a_learned_prior_silences_inputs_that_say_nothing():
    inputs, _ = noise(1000, 6)
    teacher, _ = fit(
        inputs, (inputs[:, 0] > 0) * 1, 0, hidden=(8,), kl_weight=1, learned_prior=True
    )
    sizes = np.hypot(teacher.central_network[0].weights, first_scales(teacher)).mean(axis=1)
    assert sizes[1:].max() < 0.1 < sizes[0]


@pytest.mark.parametrize(("weights", "share"), [((), 0.1), ("balanced", 0.5), ((1, 3), 0.25)])
def test_class_weights_shift_probabilities_only_when_asked_for(weights, share):
    inputs, labels = np.zeros((1000, 1), np.float32), (np.arange(1000) < 100) * 1
    settings = TeacherSettings(hidden=(2,), class_weights=weights, kl_weight=0)
    network = fit_plain(
        inputs, labels, inputs[:0], labels[:0], task=Classification(2), settings=settings, seed=0
    )
    assert softmax(forward(network, {"inputs": inputs})["logits"])[0, 1] == pytest.approx(
        share, abs=0.01
    )


def test_class_weights_for_other_classes_are_refused():
    with pytest.raises(DemurError, match="3 values for 2 classes"):
        fit(*noise(20, 3), 5, class_weights=(1, 2, 3))


def test_a_setting_of_another_teacher_is_pointed_out():
    with pytest.warns(UserWarning, match='"dropout" has no effect'):
        fit(*noise(20, 3), 5, teacher="vi", dropout=0.5, hidden=(2,), epochs=1)


def test_a_batch_in_two_halves_trains_as_a_whole_one(monkeypatch):
    from demur_train.teachers import variational

    def means():
        return all_means(fit(*noise(101, 3), 0, hidden=(4,), epochs=3, batch_size=101)[0])

    whole = means()
    monkeypatch.setattr(variational, "_ROWS_FOR_TWO_CORES", 2)
    np.testing.assert_allclose(means(), whole, atol=1e-5)


@pytest.mark.parametrize("rate", [1e5, 1e20])
def test_divergence_names_the_learning_rate(rate):
    with pytest.raises(DemurError, match=r"diverged.*--learning-rate"):
        fit(*noise(100, 3), 10, hidden=(2,), epochs=3, learning_rate=rate)


def test_labels_beyond_the_classes_are_refused():
    inputs, labels = noise(20, 3)
    with pytest.raises(DemurError, match="from 0 to 1"):
        fit(inputs, labels + 1, 5)


def test_inputs_with_missing_values_are_refused():
    inputs, labels = noise(20, 3)
    inputs[0, 0] = np.nan
    with pytest.raises(DemurError, match="validation inputs"):
        fit(inputs, labels, 5)
