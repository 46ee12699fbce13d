import subprocess
import sys

import numpy as np
import pytest

from demur_runtime.errors import DemurError
from demur_train.fitting import fit_teacher
from demur_train.progress import silent
from demur_train.settings import TeacherSettings

TINY_BUILD = """
import hashlib, sys
import numpy as np
from demur_train import abstention, distilling, fitting, network, scaling, settings

print("tensorflow" in sys.modules)
features, labels = np.arange(10, dtype=np.float32)[:, None], np.arange(10) // 5
encoding = scaling.fit_encoding(features, [0])
inputs = encoding.inputs(features)
teacher, _ = fitting.fit_teacher(
    inputs, labels, inputs[:0], labels[:0], classes=2, settings=settings.TeacherSettings(), seed=4
)
graph = distilling.distill_graph(
    teacher, encoding, features, settings=settings.StudentSettings(student_epochs=3), seed=4
)
layers = (*teacher.means, *teacher.scales, *(node for node in graph.nodes if node.macs))
print(hashlib.sha256(network.flatten(layers)).hexdigest())
print(*graph.run(features).probability.argmax(axis=1), sep="")
"""


def fit(inputs, labels, validation_rows, progress=silent, **settings):
    parts = (inputs[validation_rows:], labels[validation_rows:])
    validation = (inputs[:validation_rows], labels[:validation_rows])
    chosen = TeacherSettings(**settings)
    return fit_teacher(*parts, *validation, classes=2, settings=chosen, seed=0, progress=progress)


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


def test_probabilities_approach_the_true_ones():
    inputs, _ = noise(4000, 2)
    truth = 1 / (1 + np.exp(-2 * inputs[:, 0]))
    labels = (np.random.default_rng(1).random(4000) < truth).astype(int)
    teacher, _ = fit(inputs, labels, 500, hidden=(16,), epochs=30)
    mean, _ = teacher.moments(inputs[:500], 100, seed=0)
    assert np.abs(mean[:, 1] - truth[:500]).mean() < 0.03


def test_weights_that_the_data_never_touch_return_to_the_prior():
    inputs, labels = noise(256, 2)
    inputs[:, 1] = 0
    teacher, _ = fit(
        inputs, labels, 0, hidden=(4,), learning_rate=0.05, kl_weight=1, prior_scale=0.7
    )
    np.testing.assert_allclose(teacher.means[0].weights[1], 0, atol=0.02)
    np.testing.assert_allclose(teacher.scales[0].weights[1], 0.7, atol=0.02)


def test_memorising_noise_stops_early_with_a_teacher_from_before():
    inputs, labels = noise(600, 20)
    calls = []
    teacher, history = fit(
        inputs, labels, 300, lambda *call: calls.append(call[1:]), epochs=200, patience=20
    )
    mean, _ = teacher.moments(inputs[:300], 50, seed=0)
    coin_toss = np.log(2)
    assert -np.log(mean[np.arange(300), labels[:300]]).mean() < coin_toss + 0.05
    assert history["validation_loss"][-1] > coin_toss + 0.2
    assert len(history["loss"]) < 50
    assert (calls[0], calls[-1]) == ((0, 200), (200, 200))


def test_divergence_names_the_learning_rate():
    with pytest.raises(DemurError, match=r"diverged.*--learning-rate"):
        fit(*noise(100, 3), 10, learning_rate=1e20)


def test_labels_beyond_the_classes_are_refused():
    inputs, labels = noise(20, 3)
    with pytest.raises(DemurError, match="from 0 to 1"):
        fit(inputs, labels + 1, 5)


def test_inputs_with_gaps_are_refused():
    inputs, labels = noise(20, 3)
    inputs[0, 0] = np.nan
    with pytest.raises(DemurError, match="validation inputs"):
        fit(inputs, labels, 5)
