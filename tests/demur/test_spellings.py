"""Values that the data uses as distinct stay so, and stray spellings are tolerated."""

import numpy as np
import pandas as pd
import pytest

from demur import DemurError
from demur.data.tables.dataset import load_dataset
from demur.data.tables.files import read_features, read_table
from demur.data.tables.layout import Expected
from demur.data.tables.spellings import distinct_values
from demur.settings import DataSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*kept apart")


def load(path, frame, **settings):
    frame.to_csv(path, index=False)
    return load_dataset(path, DataSettings(target="y", **settings))


@pytest.mark.parametrize(
    "values",
    [
        ["CO", "Co", "NO2"],
        ["1.1", "1.10", "1.2"],
        ["MW", "kW", "mW"],
        ["MWh", "kWh", "mWh"],
        ["AA", "Aa", "aa"],
        ["AABB", "AaBb", "aabb"],
        ["Ca", "K", "Na"],
        ["038", "38", "41"],
        ["Masse", "Maße", "Zahl"],
    ],
    ids=" ".join,
)
def test_distinct_values_stay_apart_as_classes_and_as_categories(tmp_path, values):
    codes = np.random.default_rng(0).integers(3, size=150)
    cells = np.take(values, codes)
    frame = pd.DataFrame(
        {"code": codes, "kind": cells, "y": cells, "z": np.sin(np.arange(150) ** 2)}
    )
    dataset = load(tmp_path / "table.csv", frame, categorical=("kind",))
    assert dataset.schema.classes == dataset.schema.columns[1].categories == tuple(values)
    rows = dataset.split.training
    assert rows.labels.tolist() == rows.features[:, 0].tolist() == rows.features[:, 1].tolist()
    assert next(read_features(tmp_path / "table.csv", dataset.schema))[:, 1].tolist() == [*codes]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("counts", "values"),
    [
        ({"CO": 90, "NO": 80, "co": 2}, ["CO", "NO"]),
        ({"Yes": 50, "No": 40, "yes": 30, "no": 20}, ["Yes", "No"]),
        ({"1": 50, "0": 40, "1.0": 30, "0.0": 20}, ["1", "0"]),
        ({"1": 50, "2": 40, "01": 30, "02": 20}, ["1", "2"]),
        ({"<=50K": 50, "<=50K.": 40, " <=50K": 30}, ["<=50K"]),
    ],
)
def test_slips_and_changes_of_style_are_one_value(counts, values):
    assert distinct_values("c", counts) == values


@pytest.mark.parametrize(
    ("counts", "values", "warning"),
    [
        ({"CO": 900, "Co": 6}, ["CO", "Co"], '"CO", "Co" are kept apart'),
        ({"Polish": 50, "polish": 40, "wax": 9}, ["Polish", "wax"], "are read as one value"),
    ],
)
def test_spellings_that_could_be_meant_either_way_are_named(counts, values, warning):
    with pytest.warns(UserWarning, match=warning):
        assert distinct_values("c", counts) == values


def test_a_label_that_reads_as_missing_is_named(tmp_path):
    frame = pd.DataFrame({"x": np.sin(np.arange(90) ** 2), "y": ["EU", "NA", "SA"] * 30})
    with pytest.warns(UserWarning, match='"NA", which is read as no label'):
        assert load(tmp_path / "table.csv", frame).unlabelled_rows == 30


def test_columns_that_differ_in_case_are_matched_exactly_across_files(tmp_path):
    (tmp_path / "a.csv").write_text("CO,Co\n1,2\n")
    (tmp_path / "b.csv").write_text("Co,CO\n2,1\n")
    frame = read_table([tmp_path / "a.csv", tmp_path / "b.csv"], Expected(["CO"])).frame
    assert frame.to_dict("list") == {"CO": [1, 1], "Co": [2, 2]}


def test_a_point_among_whole_thousands_is_read_by_evidence_or_refused(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "table.csv"
    columns = {"heat": rng.normal(size=80), "speed": rng.integers(800, 4000, 80), "y": [0, 1] * 40}
    schema = load(path, pd.DataFrame(columns)).schema
    for row, speed in {"7,5;3.744": 3744, "7.5;3.744": 3.744, "7;3.7440": 3.744}.items():
        path.write_text(f"heat;speed\n{row}\n")
        assert next(read_features(path, schema))[0, 1] == np.float32(speed)
    path.write_text("heat;speed\n7;3.744\n")
    with pytest.raises(DemurError, match=r'row 1 holds "3\.744".*write 3744'):
        next(read_features(path, schema))
    path.write_text("speed;y\n850;a\n1.200;b\n990;a\n3.744;b\n910;a\n")
    with pytest.raises(DemurError, match="may mark thousands"):
        read_table(path, Expected())
    assert read_table(path, Expected(decimal=",")).decimals == {"speed": ","}


def test_a_zero_with_a_minus_sign_is_the_class_zero():
    assert distinct_values("c", {"1.0": 60, "0.0": 50, "-0.0": 40}) == ["1.0", "0.0"]
