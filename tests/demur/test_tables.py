from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import synthetic
from demur import DemurError
from demur.data.tables.dataset import load_dataset, load_labelled
from demur.data.tables.files import read_for_schema
from demur.data.tables.rows import stratified_parts
from demur.settings import DataSettings

FRAME = synthetic.machines(200)
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def load(tmp_path):
    def load(content, target="state", **settings):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(path, DataSettings(target=target, **settings))

    return load


def test_columns_get_their_kinds_and_cells_their_values(load):
    dataset = load(CLEAN)
    assert dataset.schema.classes == ("failing", "fine", "worn")
    assert [c.categories for c in dataset.schema.columns] == [
        (),
        (),
        ("Acme", "Borg & Söhne", "Cog"),
        (),
    ]
    parts = (dataset.split.training, dataset.split.validation, dataset.split.test)
    features = np.concatenate([part.features for part in parts])
    np.testing.assert_array_equal(np.sort(features[:, 3]), np.sort(FRAME.oil.to_numpy("f4")))


SAVED_OTHERWISE = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs in UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "aligned with spaces": FRAME.to_csv(index=False, sep=" ", na_rep="NA").replace("0 ", "0    "),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "a title": "Machine log, week 3\n\n" + CLEAN,
    "a spreadsheet's title": "Machine log,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("fine\n", "fine\n\n,,,,\n  \n"),
    "a separator after each row": CLEAN.replace("\n", ",\n"),
    "R's row numbers": FRAME.to_csv(index_label=False),
    "pandas's index": FRAME.to_csv(),
    "no header": FRAME.to_csv(index=False, header=False),
    "other marks for missing values": FRAME.to_csv(index=False, na_rep="#DIV/0!"),
    "mixed case": CLEAN.replace("Acme", "ACME", 5).replace("worn", " Worn", 5),
    "a row of totals": CLEAN + "Total,600000,,,\n",
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_file_saved_another_way_gives_the_clean_result(load, form):
    clean, other = load(CLEAN), load(SAVED_OTHERWISE[form], "last")
    assert other.schema.classes == clean.schema.classes
    rows = other.split.training
    if form == "empty rows":  # a row of empty cells follows each fine one, and has a number too
        fine = (FRAME.state == "fine").to_numpy()
        numbers = np.arange(1, 201) + np.cumsum(fine) - fine
        rows = replace(rows, numbers=np.searchsorted(numbers, rows.numbers) + 1)
    np.testing.assert_equal(vars(rows), vars(clean.split.training))


def test_parquet_gives_the_clean_result(load, tmp_path):
    FRAME.to_parquet(tmp_path / "table.parquet")
    other = load_dataset(tmp_path / "table.parquet", DataSettings(target="state"))
    np.testing.assert_equal(vars(other.split.test), vars(load(CLEAN).split.test))


def test_a_table_of_words_alone_is_known_to_have_a_header_or_none(load):
    words = FRAME[["maker", "state"]]
    assert load(words, "last").schema.names == ("maker",)
    bare = load(words.to_csv(index=False, header=False), "last")
    assert bare.schema.names == ("column1",)
    assert sum(len(part) for part in bare.split.parts) == len(words)


def test_useless_columns_are_left_out_with_the_reason(load):
    random = np.random.default_rng(0)
    extra = FRAME.assign(
        machine_id=random.permutation(200) * 7,
        when=pd.date_range("2024-01-01", periods=200, freq="h"),
        note=[f"note {i}" for i in range(200)],
        site="north",
    )
    assert load(extra, drop=("OIL",), keep=("site",)).left_out == {
        "oil": "dropped",
        "machine_id": "identifiers",
        "when": "time stamps",
        "note": "identifiers or free text",
    }


def test_categories_are_learnt_from_training_rows_alone(load):
    labels = np.unique(FRAME.state, return_inverse=True)[1]
    frame = FRAME.copy()
    frame.loc[stratified_parts(labels, 2, seed=0)[2], "maker"] = "Dyn"
    dataset = load(frame)
    assert "Dyn" not in dataset.schema.columns[2].categories
    assert (dataset.split.test.features[:, 2] == -1).all()


def test_the_split_keeps_each_class_share_and_trains_on_a_class_of_one_row():
    labels = np.repeat([0, 1, 2], [800, 200, 1])
    parts = stratified_parts(labels, 2, seed=3)
    assert sorted(np.concatenate(parts)) == list(range(1001))
    counts = [np.bincount(labels[part], minlength=3).tolist() for part in parts]
    assert counts == [[560, 140, 1], [120, 30, 0], [120, 30, 0]]


def test_a_test_file_is_read_as_the_training_file_was(load, tmp_path):
    test = FRAME.head(30).assign(state=FRAME.state.str.upper() + ".").iloc[:, ::-1]
    test.to_csv(tmp_path / "test.csv", index=False)
    split = load(CLEAN, test=tmp_path / "test.csv").split
    assert len(split.training) + len(split.validation) == 200
    assert [("failing", "fine", "worn")[i] for i in split.test.labels] == FRAME.state[:30].tolist()
    assert split.test.features[:, 1].tolist() == FRAME.speed[:30].tolist()


def test_a_test_file_with_other_classes_is_refused(load, tmp_path):
    FRAME.assign(state="ok").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(DemurError, match='holds "ok", which is none of the trained classes'):
        load_labelled(tmp_path / "test.csv", load(CLEAN).schema)


def test_a_row_with_no_header_may_leave_out_a_target_that_came_first(load, tmp_path):
    schema = load(FRAME.iloc[:, ::-1].to_csv(index=False, header=False), "first").schema
    (tmp_path / "row.csv").write_text("0.5,Cog,3000,61\n")
    assert schema.encode(read_for_schema(tmp_path / "row.csv", schema)).tolist() == [
        [0.5, 2, 3000, 61]
    ]


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (CLEAN, "stat", 'no column "stat"; did you mean "state"'),
        (FRAME.assign(state="fine"), "state", 'only the class "fine"'),
        (FRAME.head(8), "state", "too few"),
        (
            FRAME.astype(str).replace({"heat": {str(FRAME.heat[40]): "4O"}}),
            "state",
            'row 41 holds "4O"',
        ),
        (FRAME.assign(heat=FRAME.heat + 1e9), "state", "too finely for float32"),
        (FRAME.assign(heat=FRAME.heat * 1e40), "state", "other units"),
        (FRAME[["state"]], "state", "no column to learn from"),
        (CLEAN + "1,2\n", "state", "row 201 has 2 cells"),
        (CLEAN.replace("oil", "heat"), "state", 'two columns named "heat"'),
        ("", "state", "is empty"),
        (bytes(range(256)) * 9, "state", "is not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_table_that_cannot_be_learnt_is_refused_by_cause(load, content, target, message):
    with pytest.raises(DemurError, match=message):
        load(content, target)


@pytest.mark.parametrize(
    ("target", "header", "line"),
    [
        ("last", "x,y\n", "{x},{y}\n"),
        ("last", "x,y,\n", "{x},{y},\n"),
        ("last", "", "{x},{y}\n"),
        ("first", "y,x\n", "{y},{x}\n"),
    ],
)
def test_a_target_given_by_its_place_keeps_its_spellings(load, target, header, line):
    classes = ("1.1", "1.10", "1.2")
    rows = (line.format(x=x, y=classes[i % 3]) for i, x in enumerate(FRAME.heat))
    with pytest.warns(UserWarning, match="kept apart"):
        assert load(header + "".join(rows), target).schema.classes == classes


def test_a_continuous_target_is_refused_as_classes(load):
    with pytest.raises(DemurError, match="is continuous"):
        load(CLEAN, "heat", task="classification")


def test_rows_keep_their_number_in_the_file(tmp_path):
    path, numbers = tmp_path / "table.csv", np.random.default_rng(0).permutation(60)
    labels = np.where(numbers % 10 == 0, "", np.where(numbers % 2, "odd", "even"))
    pd.DataFrame({"x": numbers, "y": labels}).to_csv(path, index=False)
    dataset = load_dataset(path, DataSettings(target="y"))
    for rows in (dataset.split.training, dataset.split.test, load_labelled(path, dataset.schema)):
        assert rows.features[:, 0].tolist() == numbers[rows.numbers - 1].tolist()


def test_a_code_for_a_missing_value_is_found_unless_it_may_be_a_value(load):
    with pytest.warns(UserWarning, match='-999 is read as a missing value in "oil"'):
        coded = load(FRAME.assign(oil=FRAME.oil.fillna(-999)))
    np.testing.assert_equal(coded.split.training.features, load(CLEAN).split.training.features)
    balance = np.random.default_rng(0).permutation(np.arange(-1999, 2001, 20))
    assert load(FRAME.assign(balance=balance)).schema.missing == ()
    with pytest.warns(UserWarning, match='in "heat"'):
        dataset = load(FRAME.assign(heat=FRAME.heat.where(FRAME.index > 4, -9999)), target="heat")
    assert dataset.unlabelled_rows == 5


@pytest.mark.parametrize(
    ("name", "step", "classes"),
    [("sign", 7, 40), ("age_group", 7, 40), ("RUL", 7, 0), ("cyclesLeft", 7, 0), ("out", -1, 0)],
)
def test_numbers_from_0_are_classes_unless_they_count_something(load, name, step, classes):
    frame = FRAME.assign(**{name: np.arange(200) * step % 40})
    assert len(load(frame, target=name).schema.classes) == classes
    assert len(load(frame, target=name, task="classification").schema.classes) == 40
