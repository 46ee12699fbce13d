import math
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

import demur
from demur.cli import main
from demur.data.tables.dataset import load_dataset
from demur.data.tables.rows import early_stopping_half, unseen_half
from demur.settings import DataSettings
from demur_runtime.windows import PatientStream
from demur_train.inputs.scaling import fit_encoding


def records(patients=40, seed=0):
    """Hourly records with missing values. Every fourth patient's label turns on at hour 30."""
    random = np.random.default_rng(seed)
    stays = []
    for index in range(patients):
        hours = np.arange(36 if index % 4 == 0 else random.integers(8, 30))
        stay = {"patient": f"p{index:03}", "time": hours, "Age": 30 + index}
        for name, mean, seen in (("HR", 80, 0.8), ("MAP", 95, 0.5), ("Creatinine", 1, 0.05)):
            values = (mean * random.normal(1, 0.15, len(hours))).round(2)
            stay[name] = np.where(random.random(len(hours)) < seen, values, np.nan)
        stay["label"] = ((index % 4 == 0) & (hours >= 30)).astype(int)
        stays.append(pd.DataFrame(stay))
    return pd.concat(stays, ignore_index=True)


RECORDS = records()


@pytest.fixture
def frame(tmp_path):
    def frame(table=RECORDS, **settings):
        table.to_csv(tmp_path / "records.csv", index=False)
        return demur.frame(tmp_path / "records.csv", tmp_path / "framed.csv", **settings).table

    return frame


def literal_row(stay, hour):
    """The thesis's steps, one by one."""
    row = {}
    for name in ("HR", "MAP", "Creatinine"):
        first = stay[name][stay.time.between(hour - 11, hour - 6)].mean()
        second = stay[name][stay.time.between(hour - 5, hour)].mean()
        first, second = (
            (second if math.isnan(first) else first),
            (first if math.isnan(second) else second),
        )
        row |= {name: second, f"{name}_delta": second - first}
    return row | {"Age": stay.Age.iloc[0]}


def test_sliding_windows_follow_the_thesis_and_stop_at_onset(frame):
    expected = []
    for patient, stay in RECORDS.head(300).groupby("patient"):
        onset = 30 if stay.label.any() else math.inf
        for hour in stay.time[(stay.time >= 11) & (stay.time < onset)]:
            expected.append(
                {"patient": patient, "prediction_time": hour, **literal_row(stay, hour)}
                | {"label": int(onset - hour <= 12)}
            )
    table = frame(RECORDS.head(300), framing="sliding")
    assert (table.columns[0], table.columns[-1]) == ("patient", "label")
    expected = pd.DataFrame(expected)[table.columns]
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, atol=1e-4)


def test_fixed_onset_gives_a_row_a_stay_and_positive_ones_end_a_horizon_before_onset(frame):
    table = frame(framing="fixed-onset").set_index("patient")
    assert table.index.tolist() == [p for p, stay in RECORDS.groupby("patient") if len(stay) >= 12]
    assert table.label.sum() == 10
    expected = literal_row(RECORDS[RECORDS.patient == "p004"], 18)
    assert table.loc["p004", list(expected)].tolist() == pytest.approx(
        list(expected.values()), abs=1e-4, nan_ok=True
    )


def test_no_feature_sees_past_its_prediction_time(frame):
    changed = RECORDS.copy()
    changed.loc[changed.time > 15, ["HR", "MAP", "Creatinine", "Age"]] = 999
    before, after = (
        frame(each, static="Age").groupby("patient").head(5) for each in (RECORDS, changed)
    )
    pd.testing.assert_frame_equal(before, after)


def test_sofa_keeps_the_windows_with_a_point_in_any_organ_and_in_either_unit(frame):
    scores = (RECORDS.MAP < 70) | (RECORDS.Creatinine >= 1.2)
    recent = scores.groupby(RECORDS.patient).transform(lambda each: each.rolling(12).max())
    expected = RECORDS.patient[(recent > 0) & (RECORDS.time < 30)].tolist()
    assert frame(framing="sliding-sofa").patient.tolist() == expected
    in_micromoles = RECORDS.assign(Creatinine=RECORDS.Creatinine * 110.01 / 1.2)
    assert frame(in_micromoles, framing="sliding-sofa").patient.tolist() == expected


@pytest.mark.parametrize("marks", [("yes", "no"), (3, None)])
def test_on_demand_gives_rows_at_the_marked_times(frame, marks):
    marked = RECORDS.assign(EWS=[marks[hour not in (5, 20)] for hour in RECORDS.time])
    table = frame(marked, framing="on-demand", demand="ews")
    assert table.patient.tolist() == RECORDS.patient[RECORDS.time == 20].tolist()


def test_absent_values_are_zeros_only_on_request(frame):
    table = frame()
    assert table.Creatinine.isna().any()
    pd.testing.assert_frame_equal(frame(absent="zero"), table.fillna(0))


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


def test_a_framed_table_keeps_each_patient_on_one_side_of_every_split(frame, tmp_path):
    frame()
    dataset = load_dataset(tmp_path / "framed.csv", DataSettings(target="label"))
    split, age = dataset.split, dataset.schema.names.index("Age")  # each patient has their own
    parts = [
        split.training,
        early_stopping_half(split.validation),
        unseen_half(split.validation),
        split.test,
    ]
    patients = [set(part.features[:, age]) for part in parts]
    assert sum(map(len, patients)) == len(set().union(*patients)) > 30
    assert {"patient", "prediction_time"}.isdisjoint(dataset.schema.names)
    assert all(part.labels.any() for part in parts)


def test_a_test_file_that_shares_a_patient_is_refused(frame, tmp_path):
    frame().tail(3).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(demur.DemurError, match="in the training file too"):
        load_dataset(
            tmp_path / "framed.csv", DataSettings(target="label", test=tmp_path / "test.csv")
        )


def test_patients_keep_their_identifiers_as_written(frame):
    numbered = RECORDS.assign(patient=RECORDS.patient.str[1:])
    assert "004" in set(frame(numbered).patient)


def test_row_numbers_and_a_last_separator_give_no_feature(frame, tmp_path):
    (path := tmp_path / "saved.csv").write_text(RECORDS.to_csv().replace("\n", ",\n"))
    pd.testing.assert_frame_equal(demur.frame(path).table, frame())


def test_a_mark_for_a_gap_stays_out_of_the_means_here_and_at_the_bedside(frame, tmp_path):
    expected = frame()
    marked = RECORDS.assign(HR=RECORDS.HR.fillna(-999), MAP=RECORDS.MAP.astype(object))
    marked.loc[RECORDS.MAP.isna(), "MAP"] = "refused"
    pd.testing.assert_frame_equal(frame(marked, missing="-999,refused"), expected)
    stream = PatientStream(tmp_path / "framed.windows.json")
    rows = [stream.add(hour, {"HR": -999 if hour % 2 else 80}) for hour in range(12)]
    assert rows[-1]["HR"] == 80


SPACINGS = {
    "every 6 to 10 hours": lambda random, count: random.uniform(6, 10, count),
    "every 8 hours": lambda random, count: np.full(count, 8.0),
    "at random": lambda random, count: random.exponential(5, count),
    "in bursts": lambda random, count: np.resize([1, 1, 1, 1, 20.0], count),
}


def noise(spacing, own_record, stays=1200):
    """A third of the stays have an onset: with a reading, or in a record of its own."""
    random, parts = np.random.default_rng(0), []
    for patient in range(stays):
        times = SPACINGS[spacing](random, 30).cumsum().round(2)
        values, labels = random.normal(80, 10, 30).round(), np.zeros(30)
        if patient % 3 == 0:
            turn = random.uniform(times[10], times[-1]) if own_record else random.choice(times[10:])
            if own_record:
                times, values = np.append(times, turn), np.append(values, np.nan)
            labels = times >= turn
        parts.append(np.column_stack([np.full(len(times), patient), times, values, labels]))
    return pd.DataFrame(np.concatenate(parts), columns=["patient", "time", "HR", "label"])


@pytest.mark.parametrize(
    ("framing", "spacing", "own_record"),
    [
        *(("fixed-onset", spacing, own) for spacing in SPACINGS for own in (False, True)),
        ("sliding", "every 6 to 10 hours", False),
        ("on-demand", "at random", False),
    ],
)
def test_noise_gives_chance_however_it_is_charted(frame, framing, spacing, own_record):
    table = frame(noise(spacing, own_record), framing=framing, demand="HR")
    features = table[["HR", "HR_delta"]].assign(size=table.HR_delta.abs(), part=table.HR % 1)
    tree = DecisionTreeClassifier(max_depth=4, min_samples_leaf=30, random_state=0)
    risk = cross_val_predict(
        tree, features, table.label, groups=table.patient, cv=GroupKFold(4), method="predict_proba"
    )
    assert table.label.sum() >= 350
    assert roc_auc_score(table.label, risk[:, 1]) < 0.55  # three standard errors above chance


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
