import numpy as np
import pytest

from demur_train.scaling import fit_encoding
from demur_train.synthetic import mixed_rows


@pytest.fixture(scope="module")
def real_and_mixed():
    random = np.random.default_rng(0)
    real = np.stack([*random.uniform(size=(2, 200)), random.integers(4, size=200)], axis=1)
    real[:20, 1], real[20:25, 0] = np.nan, np.inf
    real = real.astype(np.float32)
    return real, mixed_rows(real, fit_encoding(real, [0, 0, 4]), 4000, random)


def test_categories_stay_categories(real_and_mixed):
    assert set(real_and_mixed[1][:, 2]) == {0, 1, 2, 3}


def test_gaps_appear_only_in_columns_that_have_them(real_and_mixed):
    assert np.isfinite(real_and_mixed[1]).all(axis=0).tolist() == [True, False, True]


def test_rows_lie_both_on_and_beyond_the_data(real_and_mixed):
    real, mixed = real_and_mixed
    assert np.isin(mixed[:, 0], real[:, 0]).mean() > 0.3
    assert (mixed[:, 0] < 0).mean() > 0.005
