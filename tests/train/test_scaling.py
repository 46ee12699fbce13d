import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import StandardScaler

from demur_runtime.errors import DemurError
from demur_train.inputs.scaling import fit_encoding


def column(*values):
    return np.array(values, np.float32)[:, None]


def test_ordinary_columns_are_standardised_as_scikit_learn_does():
    features = load_breast_cancer().data.astype(np.float32)
    inputs = fit_encoding(features, [0] * 30).inputs(features)
    np.testing.assert_allclose(inputs, StandardScaler().fit_transform(features), atol=1e-4)


@pytest.mark.parametrize("rows", [10, 5000])
def test_three_range_widths_outside_trips_the_guard(rows):
    encoding = fit_encoding(column(*np.linspace(10, 20, rows)), [0])
    assert encoding.columns_out_of_range(column(-20, 1, 29, 50))[:, 0].tolist() == [
        True,
        False,
        False,
        True,
    ]


def test_ordinary_rows_of_skewed_columns_rarely_trip_the_guard():
    features = np.random.default_rng(0).exponential(size=(5400, 10)).astype(np.float32)
    encoding = fit_encoding(features[:400], [0] * 10)
    assert encoding.declines(features[400:]).mean() < 0.005


def test_a_categorical_column_keeps_its_indexes():
    encoding = fit_encoding(column(0, 2, 1), [4])
    assert [encoding.low, encoding.high, encoding.center, encoding.gain] == [0, 3, 0, 1]


def test_only_columns_with_gaps_are_optional():
    features = np.array([[1, np.nan, np.inf], [2, 5, 3]], np.float32)
    assert fit_encoding(features, [0, 0, 0]).optional.tolist() == [False, True, False]


def test_infinities_do_not_move_the_scaling():
    encoding = fit_encoding(column(1, 3, np.inf, -np.inf), [0])
    assert [encoding.center, encoding.gain] == [2, 1]


def test_a_nearly_constant_column_stays_small():
    features = column(255, *[0] * 9999)  # standardised, the one bright pixel would be 100
    assert fit_encoding(features, [0]).inputs(features).max() <= 10


def test_a_constant_column_accepts_its_value_alone():
    encoding = fit_encoding(column(7, 7, 7), [0])
    assert encoding.columns_out_of_range(column(6, 7, 8))[:, 0].tolist() == [True, False, True]


@pytest.mark.parametrize(
    "values",
    [(0, 0), (1e30, 1e30), (-1e30, 1e30), (0, 1e-44), (np.nan, np.nan), (np.inf, 1), (5,)],
)
def test_degenerate_columns_give_modest_inputs_whatever_comes(values):
    encoding = fit_encoding(column(*values), [0])
    assert np.abs(encoding.inputs(column(*values, 3e38, -np.inf, np.nan, 1))).max() < 10


def test_no_rows_are_refused():
    with pytest.raises(DemurError, match="at least one row"):
        fit_encoding(np.empty((0, 2), np.float32), [0, 0])


@pytest.mark.parametrize(("scaling", "divisor"), [("maximum", 8), ("raw", 1)])
def test_the_papers_scalings_divide_all_numbers_alike(scaling, divisor):
    features = np.array([[1, -8, 0], [2, 4, 9]], np.float32)
    inputs = fit_encoding(features, [0, 0, 10], scaling).inputs(features)
    np.testing.assert_array_equal(inputs[:, :2], features[:, :2] / divisor)


def test_a_pixel_that_was_dark_in_training_may_be_as_bright_as_the_others():
    features = load_digits().data.astype(np.float32)
    encoding = fit_encoding(features[:300], [0] * 64)
    assert not encoding.columns_out_of_range(np.full((1, 64), 16, np.float32))[0, [0, 32, 39]].any()
    assert encoding.declines(features).mean() < 0.005
    assert encoding.columns_out_of_range(np.full((1, 64), 100, np.float32)).all()


def test_a_column_in_other_units_keeps_its_own_range_among_pixels():
    features = load_digits().data.astype(np.float32)
    features[:5, 0] = 1e-3
    assert fit_encoding(features, [0] * 64).high[0] < 0.01
