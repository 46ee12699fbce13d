"""Records as hospitals extract them give the same rows."""

import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import demur
from demur.cli import main
from demur.data.tables.dataset import load_dataset
from demur.settings import DataSettings
from synthetic_patients import RECORDS


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_time_stamps_in_any_order_of_rows_give_the_same_table(frame, spelling):
    stamps = pd.Timestamp("2024-03-12 07:20") + pd.to_timedelta(RECORDS.time, "h")
    stamped = RECORDS.assign(time=stamps.dt.strftime(spelling)).sample(frac=1, random_state=0)
    table, expected = frame(stamped), frame()
    hours = pd.to_timedelta(expected.pop("prediction_time"), "h")
    written = (pd.Timestamp("2024-03-12 07:20") + hours).dt.strftime(spelling)
    assert table.pop("prediction_time").tolist() == written.tolist()
    pd.testing.assert_frame_equal(table, expected)


@pytest.mark.parametrize("packing", [None, "zip", "xztar"])
def test_physionet_files_give_the_same_rows_with_their_label_six_hours_early(
    frame, tmp_path, packing
):
    folder = tmp_path / "set"
    folder.mkdir()
    for patient, stay in RECORDS.groupby("patient"):
        early = (stay.label.any() & (stay.time >= 24)).astype(int)
        stay = stay.drop(columns=["patient", "time", "label"]).assign(Gender=1, SepsisLabel=early)
        stay.to_csv(folder / f"{patient}.psv", sep="|", na_rep="NaN", index=False)
    data = shutil.make_archive(folder, packing, folder) if packing else folder
    result = CliRunner().invoke(main, ["frame", str(data), "--out", str(tmp_path / "out.csv")])
    assert "positive" in result.stdout
    written = pd.read_csv(tmp_path / "out.csv")
    assert (written.pop("Gender_1") == 1).all() and (written.pop("Gender_0") == 0).all()
    pd.testing.assert_frame_equal(written, frame(), check_dtype=False)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (RECORDS, {"framing": "on-demand"}, "--demand"),
        (RECORDS, {"patient": "patients"}, 'did you mean "patient"'),
        (RECORDS, {"label": "HR"}, "more than 0 and 1"),
        (RECORDS, {"window": 100}, "no stay gives a row"),
        (RECORDS, {"framing": "sliding-sofa", "drop": "MAP,Creatinine"}, "no component of SOFA"),
        (RECORDS.assign(time="01/02/2024 10:00"), {}, "day or the month"),
        (RECORDS.assign(time="soon"), {}, 'row 1 holds "soon"'),
        (RECORDS.assign(patient=RECORDS.patient.mask(RECORDS.index == 6)), {}, "row 7 is empty"),
    ],
)
def test_records_that_cannot_be_framed_are_refused_by_cause(
    frame, tmp_path, table, settings, message
):
    with pytest.raises(demur.DemurError, match=message):
        frame(table, **settings)
    assert not (tmp_path / "framed.csv").exists()


def test_patients_keep_their_identifiers_as_written(frame):
    numbered = RECORDS.assign(patient=RECORDS.patient.str[1:])
    assert "004" in set(frame(numbered).patient)


def test_row_numbers_and_a_last_separator_give_no_feature(frame, tmp_path):
    (path := tmp_path / "saved.csv").write_text(RECORDS.to_csv().replace("\n", ",\n"))
    pd.testing.assert_frame_equal(demur.frame(path).table, frame())


def features_of(table):
    return table.drop(columns="prediction_time")


@pytest.mark.parametrize(("name", "value"), [("name", "value"), ("Messung", "Wert")])
def test_one_measurement_a_row_gives_the_table_of_a_column_for_each(frame, name, value):
    wide = RECORDS.dropna(subset=["HR", "MAP", "Creatinine"], how="all")
    long = wide.melt(["patient", "time", "Age", "label"], var_name=name, value_name=value).dropna()
    long["unit"] = long[name].map({"HR": "/min", "MAP": "mmHg", "Creatinine": "mg/dL"})
    pd.testing.assert_frame_equal(frame(long), frame(wide))


def test_a_signal_called_value_among_others_is_not_pivoted(frame):
    wide = RECORDS.rename(columns={"MAP": "map_value"})
    table = frame(wide.assign(ward_name=np.where(RECORDS.time < 15, "east", "west")))
    assert table.map_value.equals(frame().MAP)


def test_a_measurement_in_two_units_is_never_averaged(frame):
    units = np.where(RECORDS.time % 2, "C", "F")
    long = RECORDS[["patient", "time", "label"]].assign(
        name=np.where(RECORDS.time % 3, "Temp", "HR"),
        value=np.where(RECORDS.time % 3, np.where(units == "C", 37, 98.6), 80) + RECORDS.time / 100,
        unit=np.where(RECORDS.time % 3, units, "/min"),
    )
    table = frame(long)
    assert table["Temp (C)"].between(37, 38).all() and table["Temp (F)"].between(98, 99).all()


def person(stay):
    """Each has two stays, the second 2,000 hours after the first."""
    return stay // 8 * 4 + stay % 4


NUMBER = RECORDS.patient.str[1:].astype(int)
READMITTED = RECORDS.assign(
    admission=RECORDS.patient,
    patient=person(NUMBER),
    time=RECORDS.time + 2000 * (NUMBER // 4 % 2),
)


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (READMITTED, {}),
        (READMITTED, {"drop": "admission"}),
        (READMITTED, {"patient": "admission"}),
        (READMITTED.assign(time=RECORDS.time), {}),
        (READMITTED.rename(columns={"admission": "Fall"}), {"stay": "Fall"}),
        (READMITTED.drop(columns="admission"), {"static": "Age"}),
    ],
)
def test_each_admission_is_framed_and_the_split_is_by_patient(frame, tmp_path, table, settings):
    expected = frame().sort_values("Age", kind="stable", ignore_index=True)
    found = frame(table, **settings).sort_values("Age", kind="stable", ignore_index=True)
    names = expected.columns[2:]
    pd.testing.assert_frame_equal(found[names], expected[names])
    assert found.patient.astype(int).tolist() == [person(age - 30) for age in expected.Age]
    dataset = load_dataset(tmp_path / "framed.csv", DataSettings(target="label"))
    assert dataset.group == "patient" and set(dataset.schema.names) <= set(names)


def stamps(start, zone="UTC"):
    return (pd.Timestamp(start, tz=zone) + pd.to_timedelta(RECORDS.time, "h")).dt


SPRING, AUTUMN = (stamps(day, "Europe/Berlin") for day in ("2023-03-25 08:00", "2023-10-28 08:00"))


@pytest.mark.parametrize(
    ("name", "times", "settings"),
    [
        ("time", RECORDS.time * 60, {"time_unit": "minutes"}),
        ("time", RECORDS.time / 24 + 45_000, {"time_unit": "days"}),
        ("hour_of_day_1", RECORDS.time, {}),
        ("offset_min", RECORDS.time * 60, {}),
        ("time", RECORDS.time * 3600 + 1_700_000_000, {}),
        ("time", RECORDS.time * 3_600_000 + 1_700_000_000_000, {}),
        ("time", stamps("2023-01-31 13:00").strftime("%Y%m%d%H"), {}),
        ("time", stamps("2023-01-31 13:00").strftime("%Y%m%d%H%M"), {}),
        ("time", SPRING.strftime("%Y%m%d%H%M%S%z"), {}),
        ("time", AUTUMN.strftime("%Y-%m-%d %H:%M%z"), {}),
        ("time", SPRING.strftime("%Y-%m-%d %H:%M"), {"timezone": "Europe/Berlin"}),
        ("time", AUTUMN.strftime("%d.%m.%Y %H:%M"), {"timezone": "Europe/Berlin"}),
        ("time", stamps("2023-10-28 08:00").strftime("%Y-%m-%d %H:%M"), {}),
    ],
)
def test_times_in_any_form_give_the_rows_of_the_same_records_in_hours(frame, name, times, settings):
    table = RECORDS.assign(time=times).rename(columns={"time": name})
    found = frame(table, time=name, **settings)
    pd.testing.assert_frame_equal(features_of(found), features_of(frame()))


@pytest.mark.parametrize(
    ("times", "settings", "message"),
    [
        (RECORDS.time * 60, {}, "may not be in hours.*--time-unit"),
        (RECORDS.time * 3600, {}, "may not be in hours.*--time-unit"),
        (RECORDS.time / 24, {}, "--time-unit"),
        (SPRING.strftime("%Y-%m-%d %H:%M"), {}, "daylight saving.*--timezone"),
        (AUTUMN.strftime("%Y%m%d%H%M"), {}, "daylight saving.*--timezone"),
        (AUTUMN.strftime("%Y%m%d%H%M"), {"timezone": "Berlin"}, 'no zone "Berlin"'),
        (stamps("2023-03-25").strftime("%Y%m%d%H%M"), {"timezone": "Europe/Berlin"}, "skipped"),
    ],
)
def test_ambiguous_times_are_refused_with_the_setting_that_settles_them(
    frame, times, settings, message
):
    with pytest.raises(demur.DemurError, match=message):
        frame(RECORDS.assign(time=times), **settings)


def test_a_stay_with_no_label_is_left_out_and_counted(frame, tmp_path):
    expected = frame()
    found = frame(RECORDS.assign(label=RECORDS.label.mask(RECORDS.patient == "p004")))
    assert set(expected.patient) - set(found.patient) == {"p004"}
    arguments = ["frame", str(tmp_path / "records.csv"), "--out", str(tmp_path / "out.csv")]
    assert "1 with no label left out" in CliRunner().invoke(main, arguments).stdout
    only_onsets = RECORDS.assign(label=RECORDS.label.mask(RECORDS.label == 0))
    with pytest.raises(demur.DemurError, match="--unlabelled negative"):
        frame(only_onsets)
    pd.testing.assert_frame_equal(frame(only_onsets, unlabelled="negative"), expected)
