"""The default convolutional networks, their augmentation, and the estimator on shaped arrays."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from demur import BayesianClassifier, distill
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Conv
from demur_train.inputs import distortion
from demur_train.inputs.distortion import Distortion, sensor_triples
from demur_train.inputs.guard import fit_most_pinned
from demur_train.networks.architecture import shapes_of
from demur_train.networks.convolutional import convolutional_network, is_aligned
from demur_train.networks.parameters import flatten, parameters_of

SHAPES = [(2, 1), (12, 40), (128, 6), (200, 1), (16_000, 1), (3, 3, 1), (49, 10, 1), (96, 96, 3)]


def weights(shape, **options):
    network = convolutional_network(shape, 10, np.random.default_rng(0), **options)
    assert shapes_of(network, shape)["logits"] == (10,)
    return len(flatten(parameters_of(network)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("aligned", [False, True])
def test_the_default_leaves_room_in_64_kb_and_a_narrower_one_is_smaller(shape, aligned):
    whole = weights(shape, aligned=aligned)
    assert whole < 42_000
    assert weights(shape, aligned=aligned, width=0.5) < whole / 2


def test_pulses_at_one_place_are_aligned_and_those_anywhere_are_not():
    random = np.random.default_rng(0)
    signals, labels = random.normal(size=(300, 40, 2)), np.arange(300) % 3
    signals[:, 20] += 6 * random.choice([-1, 1], (300, 1))
    assert is_aligned(signals, labels)
    assert not is_aligned(np.stack([np.roll(x, k, axis=0) for k, x in enumerate(signals)]), labels)


def test_resampling_is_scipy_s_linear_interpolation():
    random = np.random.default_rng(0)
    images, places = random.random((2, 5, 7, 1), np.float32), random.uniform(-2, 9, (2, 35))
    expected = [map_coordinates(x[..., 0], places, order=1, mode="nearest") for x in images]
    np.testing.assert_allclose(distortion._resampled(images, places).reshape(2, 35), expected, 1e-5)


def test_a_turn_keeps_the_length_of_gravity_and_leaves_other_channels():
    assert sensor_triples(["gX", "flex", "gY", "gZ", "mx", "my"]) == ((0, 2, 3),)
    ones = np.ones(4, np.float32)
    encoding = Encoding(
        -9 * ones, 9 * ones, ones, 2 * ones, ones < 0, np.zeros(4, int), (), (), (8,)
    )
    resting = np.tile(np.float32([0, 5, 0, 1]), (64, 8))
    turning = Distortion(encoding, triples=((0, 2, 3),))
    turned = turning.of_features(resting, np.random.default_rng(0)).reshape(-1, 4)
    np.testing.assert_allclose(np.linalg.norm(turned[:, [0, 2, 3]], axis=1), 1, 1e-5)
    np.testing.assert_allclose(turned[:, 1], 5, 1e-5)
    assert turned[:, 0].std() > 0.1


def test_a_switch_may_rest_and_a_glitch_in_training_leaves_the_guard_on():
    windows = np.random.default_rng(0).normal(size=(3000, 32, 2))
    windows[:, :, 1] = np.arange(3000)[:, None] % 2
    windows[7, :, 0] = 0
    assert fit_most_pinned(windows) == (4, 32)


@pytest.mark.parametrize("method", ["dropout", "ensemble"])
def test_the_estimator_takes_images(method):
    random = np.random.default_rng(0)
    X, y = random.normal(0, 0.2, (240, 8, 8)), np.arange(240) % 2
    X[y == 0, 3:5, :] += 1
    X[y == 1, :, 3:5] += 1
    options = {"ensemble_size": 2} if method == "ensemble" else {}
    teacher = BayesianClassifier(method, epochs=20, conv_width=0.5, augment=True, **options)
    assert teacher.fit(X[:200], y[:200]).score(X[200:], y[200:]) == 1
    assert any(isinstance(node, Conv) for node in teacher.teacher_.central_network)
    assert teacher.moments(X[:3], 10)[1].max() > 0
    if method == "dropout":
        model = distill(teacher, X[:200], student_rows=1000, student_epochs=2)
        np.testing.assert_array_equal(model.predict(X[200:]).label, y[200:])


def test_augmentation_is_given_up_where_it_blurs_the_classes():
    random = np.random.default_rng(0)
    y = np.arange(600) % 2
    waves = np.sin(np.arange(16) * np.pi / 2 + random.uniform(0, 7, (600, 1)))
    X = (waves * (1 + 0.25 * y[:, None]))[..., None]
    teacher = BayesianClassifier(epochs=80, conv_width=0.5).fit(X[:500], y[:500])
    assert teacher.predict_proba(X[500:])[np.arange(100), y[500:]].mean() > 0.9


def test_a_calm_signal_is_novel_though_it_lies_within_the_spread_of_a_lively_class():
    random = np.random.default_rng(0)

    def windows(count, level, level_spread, amplitude):
        waves = np.sin(np.arange(16)[:, None] + random.uniform(0, 7, (count, 1, 2)))
        levels = level + level_spread * random.normal(size=(count, 1, 2))
        return levels + amplitude * waves + random.normal(0, 0.02, waves.shape)

    X = np.concatenate([windows(300, 0, 0.02, 0), windows(300, 0, 1, 2)])
    teacher = BayesianClassifier(epochs=30, conv_width=0.5, augment=False)
    teacher.fit(X, np.arange(600) // 300)
    model = distill(teacher, X, student_rows=1000, student_epochs=2)
    assert model.predict(windows(100, 0.7, 0.02, 0)).abstain.mean() > 0.9
    assert model.predict(windows(100, 0, 0.02, 0)).abstain.mean() < 0.15


def test_shapes_move_only_in_the_ways_in_which_they_differ_within_classes():
    random = np.random.default_rng(0)
    signals, labels = np.zeros((4000, 3, 1), np.float32), np.arange(4000) % 2
    signals[:, 0, 0], signals[:, 1, 0] = 5 * labels, random.normal(size=4000)
    spreads = distortion._shape_moves(signals, labels, random).std(axis=0).ravel()
    np.testing.assert_allclose(spreads, [0, np.sqrt(2 * 0.8**2 + 0.7**2), 0], atol=0.1)
