"""When each framing gives a row, and what the row may know."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from synthetic_patients import RECORDS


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
