import numpy as np
import pytest

from demur_runtime.schema import Column, Schema
from demur_train.inputs.scaling import encoding_for, fit_encoding

RANDOM = np.random.default_rng(0)


def stops(training, *values):
    encoding = fit_encoding(np.asarray(training, np.float32)[:, None], [0])
    return encoding.columns_out_of_range(np.array(values, np.float32)[:, None])[:, 0].tolist()


@pytest.mark.parametrize(
    "training",
    [
        np.maximum(RANDOM.normal(0, 500, 5000), 0),  # light, often none
        RANDOM.integers(17, 90, 300),  # age
        RANDOM.uniform(0.5, 4000, 700),
        RANDOM.integers(0, 40_000, 700),  # a 16-bit converter
    ],
)
def test_sentinels_abstain_where_training_never_came_near(training):
    assert stops(training, -999, -1, 65535, 1.1 * training.max()) == [True, True, True, False]


def test_a_sentinel_within_the_ordinary_values_is_a_value():
    assert stops(RANDOM.normal(0, 800, 1000), -999, -1, 999) == [False, False, False]


def test_codes_accept_only_themselves():
    codes = RANDOM.integers(1, 5, 400)
    assert not any(stops(codes, 1, 2, 3, 4)) and all(stops(codes, -3, 0, 2.5, 5))
    assert stops(RANDOM.choice([10, 20, 70], 400), 20, 20.5) == [False, True]


@pytest.mark.parametrize(("least", "most"), [(0, 100), (20, 24)])
def test_a_quantity_in_whole_numbers_accepts_a_fraction(least, most):
    assert stops(RANDOM.integers(least, most + 1, 400), 22.5) == [False]


def test_a_count_may_be_higher_than_in_training():
    assert stops(np.repeat([0, 1, 2, 3], [300, 80, 15, 2]), 4, -1) == [False, True]


def test_a_percentage_that_often_is_full_ends_at_100():
    assert stops(np.minimum(RANDOM.normal(97, 3, 500), 100), 100, 101) == [False, True]


@pytest.mark.parametrize("rows", [200, 5000])
@pytest.mark.parametrize(
    ("kind", "shape"),
    [("normal", (0, 1)), ("normal", (4, 1)), ("lognormal", (0, 1)), ("poisson", (2,)),
     ("standard_t", (5,)), ("beta", (5, 1)), ("binomial", (1, 0.2))],
)  # fmt: skip
def test_under_half_a_percent_of_ordinary_rows_are_stopped(kind, shape, rows):
    draw = getattr(np.random.default_rng(1), kind)
    features = draw(*shape, size=(rows + 20_000, 5)).astype(np.float32)
    encoding = fit_encoding(features[:rows], [0] * 5)
    assert encoding.declines(features[rows:]).mean() < 0.005


def test_a_mark_in_an_array_is_a_missing_value():
    schema = Schema((Column("level"),), (0, 1), missing=("-999", "unknown"))
    encoding = encoding_for(schema, np.array([[1], [2], [np.nan]], np.float32))
    marked, missing = encoding.inputs(np.array([[-999], [np.nan]], np.float32))
    assert marked.tolist() == missing.tolist() == [0, 1]
