import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from demur_runtime import DemurError
from demur_runtime.cells import read_number
from demur_runtime.dict_reader import DictReader
from demur_runtime.migration import FORMAT_1
from demur_runtime.schema import Column, Schema

SCHEMA = Schema(
    (Column("Age"), Column("city", ("Oslo", "São Paulo")), Column("ward", ("1", "2"))),
    classes=("no", "yes"),
    missing=("-999",),
)
ROWS = [{"Age": 41, "city": "São Paulo", "ward": 2}, {"Age": None, "city": "Bern", "ward": "1"}]
FEATURES = [[41, 1, 1], [math.nan, -1, 0]]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).to_dict("list"),
        pd.DataFrame(ROWS).assign(extra=0).iloc[:, ::-1].rename(columns=str.upper),
        pd.DataFrame(ROWS).astype({"Age": "Int64", "city": "category"}),
        [list(row.values()) for row in ROWS],
        pd.DataFrame(ROWS).to_records(),
        list(pd.DataFrame(ROWS).iloc[:, ::-1].to_records()),
        list(pd.DataFrame(ROWS).iloc[:, ::-1].itertuples()),
        [row for _, row in pd.DataFrame(ROWS).iloc[:, ::-1].iterrows()],
        [ROWS[0] | {"Age": np.array(41.0)}, ROWS[1] | {"Age": np.ma.masked}],
        pa.Table.from_pandas(pd.DataFrame(ROWS).astype({"ward": str})),
        {" age": ["41.0", "?"], "city": [" SA\u0303O  PAULO", "x"], "ward": [2.0, "1.0"]},
        {"Age": np.array([41, -999]), "city": ["são paulo", "Bern"], "ward": np.array([2, 1])},
    ],
)
def test_every_form_of_the_same_rows_gives_the_same_features(rows):
    features = SCHEMA.encode(rows)
    assert features.dtype == np.float32
    np.testing.assert_array_equal(features, FEATURES)


@pytest.mark.parametrize(
    "row",
    [
        ROWS[0],
        pd.Series(ROWS[0]),
        [41, "São Paulo", "2"],
        next(pd.DataFrame(ROWS).itertuples()),
        {name: np.array(cell) for name, cell in ROWS[0].items()},
    ],
)
def test_one_row_has_no_axis_of_rows(row):
    assert SCHEMA.encode(row).tolist() == FEATURES[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"Age": 1, "ward": 1}, 'lack the model\'s column "city"'),
        ([ROWS[0], {**ROWS[0], "Age": "4O"}], 'column "Age": row 2 holds "4O"'),
        ({**ROWS[0], "Age": "1,234"}, "decimals or thousands"),
        ({"Age": [1, 2], "city": ["Oslo"], "ward": [1]}, "differ in length"),
        (np.zeros((5, 2)), r"takes 3 columns.*\(5, 2\)"),
        ([[1, 2, 3], [1]], "differ in length"),
        (None, "takes 3 columns"),
    ],
)
def test_rows_that_do_not_fit_are_refused_by_cause(rows, message):
    with pytest.raises(DemurError, match=message):
        SCHEMA.encode(rows)


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        ("1,5", "", 1.5),
        ("0,125", "", 0.125),
        ("1.234,5", "", 1234.5),
        ("1,234.5", "", 1234.5),
        ("1\u00a0234,5", "", 1234.5),
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1.234", "", 1.234),
        ("2.997E+03", ",", 2997),
        ("2,997E+03", "", 2997),
        ("\u22122e3", "", -2000),
        ("(12.5)", "", -12.5),
        ("$1,200.50", "", 1200.5),
        ("1,234", "", None),
        ("1_000", "", None),
        ("1,2,3", "", None),
    ],
)
def test_numbers_are_read_as_people_write_them(text, decimal, number):
    assert read_number(text, decimal) == number


def test_single_letters_that_differ_in_case_stay_apart_only_if_both_are_known():
    assert [Column("x", ("A", "a", "b")).index(cell) for cell in "AabB"] == [0, 1, 2, 2]


def test_only_an_exact_spelling_chooses_between_categories_that_fold_alike():
    column = Column("x", ("1.1", "1.10", "CO", "Co", "Na"))
    read = column.encode(["1.10", 1.1, " Co", "co", "Na", "NA"], frozenset())
    np.testing.assert_equal(read, [1, -1, 3, -1, 4, math.nan])


def test_a_column_does_not_stand_in_for_another_that_differs_in_case():
    with pytest.raises(DemurError, match='column "Co"'):
        Schema((Column("CO"), Column("Co")), ("no", "yes")).encode({"CO": 1})


@pytest.mark.parametrize("age", [41, None, "41"])
def test_a_category_in_a_list_is_read_alike_whatever_the_other_cells(age):
    assert SCHEMA.encode([age, 1, 2])[1:].tolist() == [1, 1]
    assert SCHEMA.encode([age, 0, "1"])[1:].tolist() == [0, 0]


def test_a_list_of_numbers_with_two_readings_is_refused_and_an_array_is_features():
    with pytest.raises(DemurError, match='"ward": 1 in a list of numbers may be that category'):
        SCHEMA.encode([41, 0, 1])
    assert SCHEMA.encode([np.array([41, 0, 1])]).tolist() == [[41, 0, 1]]


def test_a_schema_of_format_1_takes_a_list_of_numbers_as_features():
    schema = FORMAT_1["Schema"]({"columns": SCHEMA.columns, "classes": SCHEMA.classes})
    assert schema.encode([41, 0, 1]).tolist() == [41, 0, 1]
    assert schema.encode([41, "Oslo", 1]).tolist() == [41, 0, 0]


def test_a_masked_value_in_a_dict_is_missing():
    row = {"Age": np.ma.masked, "city": np.ma.array("Oslo", mask=True), "ward": np.array(2)}
    np.testing.assert_equal(DictReader(SCHEMA).encode(row), [math.nan, math.nan, 1])


CELLS = [
    41,
    1,
    1.0,
    True,
    -999,
    -999.0,
    "41",
    " 1 ",
    None,
    math.nan,
    "?",
    np.float32(2.5),
    1e300,
    10**400,
]


def test_the_quick_reader_of_dicts_gives_what_a_table_of_those_rows_gives():
    rows = [{"Age": cell, "city": cell, "ward": cell} for cell in CELLS] + ROWS
    reader = DictReader(SCHEMA)
    for row in rows * 2:
        as_table = SCHEMA.encode({name: [cell] for name, cell in row.items()})
        np.testing.assert_array_equal(reader.encode(row), as_table[0])
    np.testing.assert_array_equal(reader.encode(pd.DataFrame(ROWS).to_dict("list")), FEATURES)
    np.testing.assert_array_equal(reader.encode({"AGE": 41, "city": "oslo", "ward": 2}), [41, 0, 1])


@pytest.mark.parametrize("dtype", ["object", "string[python]", "string[pyarrow]", "category"])
def test_a_long_frame_is_encoded_alike_in_each_dtype_of_text(dtype):
    order = np.random.default_rng(0).integers(6, size=120_000)
    cities = np.array(["Oslo", "São Paulo", " oslo", "Bern", None, math.nan], dtype=object)[order]
    cities[::3] = [each and "".join(str(each)) for each in cities[::3]]  # equal, not identical
    frame = pd.DataFrame({"Age": order, "city": pd.Series(cities, dtype=dtype), "ward": 2})
    expected = np.array([0, 1, 0, -1, math.nan, math.nan])[order]
    np.testing.assert_array_equal(SCHEMA.encode(frame).T, [order, expected, np.ones(len(order))])


def test_a_list_in_a_long_column_is_refused():
    cities = pd.Series(["Oslo"] * 120_000 + [["Oslo"]], dtype=object)
    with pytest.raises(DemurError, match="holds a list"):
        SCHEMA.encode(pd.DataFrame({"Age": 1, "city": cities, "ward": 2}))
