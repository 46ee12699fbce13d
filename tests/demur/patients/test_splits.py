"""No patient of a framed table is on two sides of a split."""

import pytest

import demur
from demur.data.tables.dataset import load_dataset
from demur.data.tables.rows import early_stopping_half, unseen_half
from demur.settings import DataSettings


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
