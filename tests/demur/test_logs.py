"""Logs as loggers write them, and that no row goes missing without a word."""

import numpy as np
import pytest

import synthetic
from demur import DemurError
from demur.data.tables.dataset import load_dataset, load_labelled
from demur.data.tables.files import read_features, read_table
from demur.data.tables.layout import Expected
from demur.settings import DataSettings
from demur_runtime.schema import Column, Schema

pytestmark = pytest.mark.filterwarnings("ignore:.*(skipped|names are the classes)")

FRAME = synthetic.machines(120)
HEADER, *LINES = FRAME.to_csv(index=False).splitlines()
UNITS = "°C,rpm,,l,"
SCHEMA = Schema((Column("x"), Column("y")), ("no", "yes"))


def saved(folder, lines, name="log.csv"):
    (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / name


def restarted(*start):
    return [*start, *LINES[:7], *start, *LINES[7:90], *start, *LINES[90:]]


LOGS = {
    "a restart": restarted(HEADER),
    "a restart with a banner": restarted("Logger ready", HEADER),
    "joined files": restarted(f"\ufeff{HEADER}"),
    "units": [HEADER, UNITS, *LINES],
    "units in brackets": [HEADER, "[K],[1/min],[-],[l],[-]", *LINES],
    "dashes for units": [HEADER, "-,-,-,-,-", *LINES],
    "types": [HEADER, "float,int,text,float,text", *LINES],
    "units after each restart": restarted(HEADER, UNITS),
    "comments": [HEADER, *LINES[:9], "# door opened, then shut", *LINES[9:], "#end"],
    "Arduino's monitor": [f"10:00:{i % 60:02}.120 -> {x}" for i, x in enumerate([HEADER, *LINES])],
    "PlatformIO's monitor": [f"10:00:00.120 > {line}" for line in restarted(HEADER, UNITS)],
    "a terminal's log": [f"[2024-05-01 10:00:00.120] {line}" for line in [HEADER, *LINES]],
    "a prefix that starts late": [HEADER, *(f"10:00:00:120 -> {line}" for line in LINES)],
}


@pytest.mark.parametrize("rows", [3, 1000])
@pytest.mark.parametrize("log", LOGS)
def test_a_log_gives_the_rows_of_the_clean_file(tmp_path, monkeypatch, log, rows):
    monkeypatch.setattr("demur.data.tables.text_files.block_rows", lambda _: rows)
    frame = read_table(saved(tmp_path, LOGS[log]), Expected(["state"])).frame
    assert frame.index.tolist() == list(range(1, 121))
    np.testing.assert_equal(frame.to_dict("list"), FRAME.to_dict("list"))


def test_skipped_lines_are_counted_once(tmp_path):
    with pytest.warns(UserWarning, match="skipped 4 lines that are not data") as caught:
        read_table(saved(tmp_path, restarted(HEADER, UNITS)), Expected())
    assert len(caught) == 1


def test_a_damaged_first_row_of_a_file_with_no_header_is_named(tmp_path):
    with pytest.warns(UserWarning, match="skipped 1 line .* 'Acme,3'"):
        read_table(saved(tmp_path, ["Acme,3", *LINES]), Expected())


def features(folder, text):
    return np.concatenate([*read_features(saved(folder, text.split()), SCHEMA)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y #1,1,2 #2,1,5,2 #3,1,2", "row 2 has 4 cells"),
        ("id,x,y #a,1,2 #b #c,1,2", "row 2 has 1 cells"),
        ("id,x,y a,1,2 #note b,1,2 #c,1 d,1,2", "row 3 has 2 cells"),
        ("id,x,y a,1,2 #N/A b,1,2", "row 2 has 1 cells"),
        ("x,y ERR,ERR 1,2 3,4", 'row 1 holds "ERR"'),
    ],
)
def test_a_damaged_row_is_named_and_not_skipped(tmp_path, text, message):
    with pytest.raises(DemurError, match=message):
        features(tmp_path, text)


@pytest.mark.parametrize("seed", range(8))
def test_answers_line_up_with_the_rows_whichever_are_empty(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("demur.data.tables.text_files.block_rows", lambda _: 1 + seed)
    monkeypatch.setattr("demur.data.tables.text_files._CHARACTERS_IN_A_CELL", 1)
    kept = [*(np.random.default_rng(seed).random(30) < 0.4), True]
    rows = " ".join(f"{i},{i}" if keep else "," for i, keep in enumerate(kept))
    expected = np.where(kept, np.arange(31), np.nan)
    np.testing.assert_equal(features(tmp_path, f"x,y {rows} , ,")[:, 0], expected)


def test_an_empty_line_in_a_single_column_is_a_row(tmp_path):
    path = saved(tmp_path, ["x", "1", "", "3", ""])
    read = np.concatenate([*read_features(path, Schema((Column("x"),), ("no", "yes")))])
    np.testing.assert_equal(read[:, 0], [1, np.nan, 3])


def test_empty_rows_are_counted_and_later_rows_keep_their_numbers(tmp_path):
    path = saved(tmp_path, [HEADER, *LINES[:2], ",,,,", ",,,,", *LINES[2:]])
    assert read_table(path, Expected()).frame.index[:4].tolist() == [1, 2, 5, 6]
    assert load_dataset(path, DataSettings(target="state")).unlabelled_rows == 2


def class_files(folder, names):
    rng = np.random.default_rng(0)
    rows = [[f"{place},{rng.normal():.2f}" for _ in range(40)] for place in range(len(names))]
    return [saved(folder, ["x,y", *each], name) for each, name in zip(rows, names, strict=True)]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("plum.csv lime.csv pear.txt", "plum lime pear"),
        ("wave.a1.csv wave.a2.csv idle.a1.csv", "wave wave idle"),
        ("walk_1.csv walk_2.csv run_1.csv", "walk walk run"),
        ("speed_1.csv speed_2.csv idle.csv", "speed_1 speed_2 idle"),
        ("0.5mm.csv 0.8mm.csv", "0.5mm 0.8mm"),
        ("class1.csv class2.csv", "class1 class2"),
    ],
)
def test_files_with_no_target_are_labelled_by_their_names(tmp_path, names, classes):
    paths = class_files(tmp_path, names.split())
    dataset = load_dataset(paths, DataSettings())
    for rows in (dataset.split.training, load_labelled(paths[1], dataset.schema)):
        expected = np.take(classes.split(), rows.features[:, 0].astype(int))
        assert dataset.schema.labels[rows.labels].tolist() == expected.tolist()


def test_files_that_hold_labels_still_need_a_target(tmp_path):
    paths = [saved(tmp_path, ["x,Label", "1,a", "2,b"], name) for name in ("may.csv", "june.csv")]
    with pytest.raises(DemurError, match="no target is given"):
        load_dataset(paths, DataSettings())


@pytest.mark.parametrize("rows", [1, 1000])
@pytest.mark.parametrize(
    ("footer", "kept"),
    [
        (["Total,10,4.5"], []),
        (["", ",,", "Summe:,10,", "Average,3.33,1.5", ",,"], []),
        (["average,7,1"], [7]),
        (["Total,7,1", "Total,8,1"] * 3, [7, 8] * 3),
        (["Total,10,4.5", "d,4,1"], [10, 4]),
    ],
)
def test_a_last_row_is_skipped_only_if_it_sums_up_the_others(
    tmp_path, monkeypatch, rows, footer, kept
):
    monkeypatch.setattr("demur.data.tables.text_files.block_rows", lambda _: rows)
    monkeypatch.setattr("demur.data.tables.text_files._CHARACTERS_IN_A_CELL", 1)
    path = saved(tmp_path, ["kind,x,y", "a,2,0.5", "b,3,1.5", "c,5,2.5", *footer])
    assert np.concatenate([*read_features(path, SCHEMA)])[:, 0].tolist() == [2, 3, 5, *kept]


@pytest.mark.parametrize("end", ["", ",", ",,"])
@pytest.mark.parametrize("header", [[], ["x,grade"]])
def test_the_last_column_keeps_its_spellings_whatever_ends_the_lines(tmp_path, header, end):
    lines = [*header, *(f"{i * 37 % 60 / 7},{('1.1', '1.10')[i % 2]}" for i in range(60))]
    path = saved(tmp_path, [line + end for line in lines])
    with pytest.warns(UserWarning, match="1.10"):
        schema = load_dataset(path, DataSettings(target="last")).schema
    assert schema.classes == ("1.1", "1.10")
    assert len(load_labelled(path, schema)) == 60
