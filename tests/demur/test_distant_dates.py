"""A placeholder for an unknown date can lie centuries before the others."""

import numpy as np
import pandas as pd

from demur.data.patients.settings import FrameSettings
from demur.data.patients.times import read_hours
from demur.data.tables.clocks import read_clock

DAYS = 109_572  # from 1700 to 2000


def stamps(*texts):
    return pd.Series(np.array(texts, "datetime64[ns]"), name="time")


def test_a_clock_spans_centuries():
    seconds = read_clock(stamps("2000-01-01", "NaT", "1700-01-01"))
    np.testing.assert_array_equal(seconds, [DAYS * 86_400, np.nan, 0])


def test_a_clock_keeps_its_nanoseconds():
    seconds = read_clock(stamps(*(f"2000-01-01T00:00:00.00000{n:04}" for n in (0, 999, 1001))))
    np.testing.assert_allclose(seconds, [0, 999e-9, 1001e-9])


def test_the_hours_of_stays_span_centuries():
    values = pd.Series(["1700-01-01T00:00:00.000000000Z", "2000-01-01T00:00:00.000000000Z"])
    hours = read_hours(values.rename("time"), np.arange(2), np.zeros(2, int), FrameSettings())
    np.testing.assert_array_equal(hours, [0, DAYS * 24])
