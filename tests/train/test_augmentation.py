from dataclasses import replace

import numpy as np
import pytest

from demur_train.inputs.augmentation import synthetic_blocks, synthetic_rows
from demur_train.inputs.scaling import fit_encoding


def rows_from(real, chances, encoding, count):
    blocks = synthetic_blocks(real, chances, encoding, count, np.random.default_rng(0))
    return np.concatenate([block.features for block in blocks])


@pytest.fixture(scope="module")
def real_and_mixed():
    random = np.random.default_rng(0)
    real = np.stack([*random.uniform(size=(2, 200)), random.integers(4, size=200)], axis=1)
    real[:20, 1], real[20:25, 0] = np.nan, np.inf
    real = real.astype(np.float32)
    return real, rows_from(real, np.full(200, 1 / 200), fit_encoding(real, [0, 0, 4]), 4000)


def test_categories_stay_categories(real_and_mixed):
    assert set(real_and_mixed[1][:, 2]) == {0, 1, 2, 3}


def test_missing_values_appear_only_in_columns_that_have_them(real_and_mixed):
    assert np.isfinite(real_and_mixed[1]).all(axis=0).tolist() == [True, False, True]


def test_rows_lie_both_on_and_beyond_the_data(real_and_mixed):
    real, mixed = real_and_mixed
    assert np.isin(mixed[:, 0], real[:, 0]).mean() > 0.1
    assert (mixed[:, 0] < 0).mean() > 0.005


def test_rows_start_from_those_that_have_the_chances():
    real = np.arange(1000, dtype=np.float32)[:, None]
    rows = rows_from(real, np.arange(1000) == 900, fit_encoding(real, [0]), 2000)
    assert len(rows) == 2000
    assert np.median(rows) == 900


def test_noise_follows_the_spread_of_a_column_whatever_its_scaling():
    real = np.random.default_rng(0).normal(0, 1e-3, (500, 1)).astype(np.float32)
    rows = rows_from(real, np.full(500, 1 / 500), fit_encoding(real, [0], "raw"), 4000)
    assert 1e-3 < rows.std() < 1.3e-3


def test_many_rows_take_a_stretch_of_neighbours_from_another():
    real = np.repeat([[0], [1]], 40, axis=1).astype(np.float32).repeat(500, axis=0)
    rows = rows_from(real, np.full(1000, 1 / 1000), fit_encoding(real, [0] * 40), 4000)
    unblended = rows[np.isin(rows, [0, 1]).all(axis=1)]
    edges = (unblended != np.roll(unblended, 1, axis=1)).sum(axis=1)
    assert np.sum(edges == 2) > 400


def test_only_shifted_windows_leave_the_range_of_a_channel_by_far():
    real = (np.random.default_rng(0).random((500, 8, 2)) + np.array([0, 100])).astype(np.float32)
    encoding = replace(fit_encoding(real.reshape(-1, 2), [0, 0]), spatial_shape=(8,))
    rows, shifted = synthetic_rows(real.reshape(500, 16), encoding, 3000)
    outside = np.abs(rows.reshape(-1, 8, 2) - [0.5, 100.5]).max(axis=(1, 2)) > 0.8
    assert shifted.mean() == pytest.approx(0.13, abs=0.02)
    assert outside[shifted].mean() > 0.2 > 0.02 > outside[~shifted].mean()


def test_wide_rows_that_are_changed_a_few_at_a_time_keep_their_own_flags():
    real = np.random.default_rng(0).random((50, 2000), np.float32)
    rows, shifted = synthetic_rows(real, fit_encoding(real, [0] * 2000), 1000)
    outside = (np.abs(rows - 0.5) > 1.2).any(axis=1)
    assert outside[shifted].mean() > 0.3 and not outside[~shifted].any()
