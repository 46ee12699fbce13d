"""Readings at the bedside give the rows that training saw."""

import math

import numpy as np
import pandas as pd
import pytest

import demur
from demur_runtime.windows import PatientStream
from demur_train.inputs.scaling import fit_encoding
from synthetic_patients import RECORDS


def test_a_stream_of_readings_gives_the_rows_of_the_table_bit_for_bit(frame, tmp_path):
    sexes = RECORDS.assign(
        sex=np.where(RECORDS.time > 0, None, np.where(RECORDS.Age % 2, "F", "M"))
    )
    table = frame(sexes).query("patient == 'p004'").iloc[:, 2:-1]
    stream = PatientStream(tmp_path / "framed.windows.json")
    stay = sexes.query("patient == 'p004' and time < 30")
    rows = [stream.add(row.time, row.dropna().to_dict()) for _, row in stay.iterrows()]
    assert rows[:11] == [None] * 11 and rows[-1]["sex_M"] == 1
    np.testing.assert_array_equal(pd.DataFrame(rows[11:])[table.columns], table)
    with pytest.raises(demur.DemurError, match="out of order"):
        stream.add(3, {})


def test_a_mark_for_a_gap_stays_out_of_the_means_here_and_at_the_bedside(frame, tmp_path):
    expected = frame()
    marked = RECORDS.assign(HR=RECORDS.HR.fillna(-999), MAP=RECORDS.MAP.astype(object))
    marked.loc[RECORDS.MAP.isna(), "MAP"] = "refused"
    pd.testing.assert_frame_equal(frame(marked, missing="-999,refused"), expected)
    stream = PatientStream(tmp_path / "framed.windows.json")
    rows = [stream.add(hour, {"HR": -999 if hour % 2 else 80}) for hour in range(12)]
    assert rows[-1]["HR"] == 80


@pytest.mark.parametrize(
    ("odd", "stopped"),
    [
        ({}, False),
        ({"sex": "X"}, True),
        ({"sex": None}, True),
        ({"HR": math.inf}, True),
        ({"MAP": "-inf"}, True),
    ],
)
def test_the_range_guard_sees_what_is_wrong_with_a_reading(frame, tmp_path, odd, stopped):
    rows = frame(RECORDS.assign(sex=np.where(RECORDS.Age % 2, "F", "M"))).iloc[:, 2:-1]
    guard = fit_encoding(rows.to_numpy(np.float32), np.zeros(rows.shape[1], int), "standard")
    stream = PatientStream(tmp_path / "framed.windows.json")
    stream.add(0, {"HR": 80, "MAP": 95, "Age": 50, "sex": "F"} | odd)
    row = stream.add(11, {"HR": 82, "MAP": 93})
    assert guard.columns_out_of_range(np.float32([list(row.values())])).any() == stopped


def test_a_misnamed_signal_is_refused_and_a_dropped_one_is_not(frame, tmp_path):
    frame(drop="MAP")
    stream = PatientStream(tmp_path / "framed.windows.json")
    with pytest.raises(demur.DemurError, match=r'no column "Creatinin"; did you mean "Creatinine"'):
        stream.add(0, {"HR": 200, "Creatinin": 1})
    assert stream.add(0, {"hr": 80, "MAP": 90}) is None
    assert stream.add(11, {})["HR"] == 80
