import bz2
import gzip
import io
import lzma
import os
import subprocess
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlwt

import synthetic
from demur import DemurError
from demur.data.tables import limits
from demur.data.tables.array_files import read_parts
from demur.data.tables.dataset import load_dataset, load_labelled
from demur.data.tables.files import read_features
from demur.data.tables.writing import writing
from demur.settings import DataSettings
from demur_runtime.dict_reader import DictReader

FRAME = synthetic.machines(200)
CLEAN = FRAME.to_csv(index=False).encode()
IMAGES = np.random.default_rng(0).integers(256, size=(130, 3, 4), dtype=np.uint8)
DIGITS = np.arange(130) % 3


def load(*paths, target="state", **settings):
    return load_dataset(paths, DataSettings(target=target, **settings))


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def assert_clean(tmp_path):
    clean = load(saved(tmp_path / "clean.csv", CLEAN))

    def check(dataset):
        assert dataset.schema.columns[2].categories == ("Acme", "Borg & Söhne", "Cog")
        np.testing.assert_equal(vars(dataset.split.training), vars(clean.split.training))

    return check


def zipped(content, *others):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("table.csv", *others):
            archive.writestr(name, content)
    return packed.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped(content, "__MACOSX/._table.csv"),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_csv_gives_the_clean_result(tmp_path, assert_clean, suffix):
    assert_clean(load(saved(tmp_path / f"table.csv.{suffix}", PACKERS[suffix](CLEAN))))


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_download_that_broke_off_is_refused(tmp_path, suffix):
    packed = PACKERS[suffix](CLEAN)
    with pytest.raises(DemurError, match="table cannot be read"):
        load(saved(tmp_path / "table", packed[: len(packed) * 2 // 3]))


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", len(CLEAN) - 1)
    with pytest.raises(DemurError, match="unpacks to more than the limit"):
        load(saved(tmp_path / "table", PACKERS[suffix](CLEAN)))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8", "Boë Güfö-Taçnétâ"),
        ("cp1252", "Peña"),
        ("cp1251", "Москва"),
        ("cp932", "東京タワー"),
        ("cp1251", "нет"),
        ("cp932", "異常①"),
        ("cp949", "서울"),
        ("gb18030", "正常状态"),
        ("utf-16", "Peña"),
    ],
)
def test_a_name_is_read_right_however_late_it_comes(tmp_path, monkeypatch, encoding, name):
    monkeypatch.setattr("demur.data.tables.text_files.LONGEST_ROW", 1024)
    frame = FRAME.assign(maker=["Acme"] * 150 + [name] * 50)
    path = saved(tmp_path / "table.csv", frame.to_csv(index=False).encode(encoding))
    assert load(path).schema.columns[2].categories == ("Acme", name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["Größe", "µg/m³", "âge", "Temp °C", "price €"])
def test_one_accented_name_in_a_header_is_read_right(tmp_path, name, encoding):
    content = CLEAN.decode().replace("ö", "o").replace("heat", name).encode(encoding)
    assert load(saved(tmp_path / "table.csv", content)).schema.names[0] == name


def workbook(path, **sheets):
    if path.suffix == ".xlsx":
        with pd.ExcelWriter(path) as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return path
    book = xlwt.Workbook()
    for name, frame in sheets.items():
        sheet = book.add_sheet(name)
        for row, cells in enumerate([frame.columns, *frame.itertuples(index=False)]):
            for column, cell in enumerate(cells):
                sheet.write(row, column, None if pd.isna(cell) else cell)
    book.save(path)
    return path


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_a_sheet_is_chosen_by_name_by_place_or_by_its_columns(tmp_path, assert_clean, suffix):
    notes = pd.DataFrame({"Read": ["me"], "first": ["please"]})
    path = workbook(tmp_path / f"book.{suffix}", Notes=notes, May=FRAME, June=FRAME.head(100))
    assert len(load(path, sheet="june").split.test) == 15
    assert_clean(load(path, sheet=2))
    with pytest.raises(DemurError, match='sheets "May", "June" may hold the table'):
        load(path)
    assert_clean(load(workbook(tmp_path / f"one.{suffix}", Notes=notes, May=FRAME)))
    with pytest.raises(DemurError, match='no sheet "Jun"; did you mean "June"'):
        load(path, sheet="Jun")


def test_a_sheets_empty_rows_and_its_totals_are_no_rows(tmp_path):
    frame = FRAME.reindex([*range(50), -1, *range(50, 200), -2, -3]).astype({"heat": object})
    frame.loc[-3, ["heat", "speed", "oil"]] = "Total", FRAME.speed.sum(), FRAME.oil.sum()
    path = workbook(tmp_path / "book.xlsx", May=frame)
    with pytest.warns(UserWarning, match="skipped 1 line .* 'Total,"):
        (features,) = filter(len, read_features(path, load(path).schema))
    np.testing.assert_allclose(features[:, 1], FRAME.speed)


def test_parquet_columns_of_any_type_are_used_or_left_out(tmp_path):
    frame = FRAME.assign(
        price=[Decimal(i % 7) / 4 for i in range(200)],
        maker=FRAME.maker.astype("category"),
        when=pd.date_range("2024-01-01", periods=200, freq="h"),
        tags=[[i, i] for i in range(200)],
        nothing=None,
    )
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "table.parquet")
    dataset = load(tmp_path / "table.parquet")
    assert dataset.schema.names == ("heat", "speed", "maker", "oil", "price")
    assert set(dataset.split.training.features[:, 4]) == {i / 4 for i in range(7)}
    assert list(dataset.left_out) == ["when", "tags", "nothing"]


def test_several_files_are_one_table_whatever_their_form(tmp_path, assert_clean):
    second = FRAME[50:120].iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False, sep=";")
    third = FRAME[120:].to_csv(index=False, header=False)
    files = [
        saved(tmp_path / "1.csv", FRAME[:50].to_csv(index=False)),
        saved(tmp_path / "2.csv.gz", gzip.compress(second.encode())),
        saved(tmp_path / "3.csv", third),
    ]
    assert_clean(load(*files))
    other = saved(tmp_path / "other.csv", CLEAN.replace(b"oil", b"water"))
    with pytest.raises(DemurError, match='differ in their columns, such as "oil"'):
        load(files[0], other)
    with pytest.raises(DemurError, match="named twice"):
        load(files[0], files[0])


@pytest.mark.parametrize("target", [None, "y", "y_train", "label", "last"])
def test_images_are_flattened_and_their_test_arrays_are_the_test_rows(tmp_path, target):
    path = tmp_path / "digits.npz"
    np.savez(
        path, y_test=DIGITS[100:], x_test=IMAGES[100:], x_train=IMAGES[:100], y_train=DIGITS[:100]
    )
    dataset = load(path, target=target)
    assert len(dataset.split.training) + len(dataset.split.validation) == 100
    for rows in (dataset.split.test, load_labelled(path, dataset.schema)):
        np.testing.assert_equal(rows.features, IMAGES[100:].reshape(30, 12))
        np.testing.assert_equal(rows.labels, DIGITS[100:])


def test_arrays_may_have_one_hot_labels_and_be_predicted_without_them(tmp_path):
    np.savez(tmp_path / "a.npz", labels=np.eye(3)[DIGITS], images=IMAGES, names=["a", "b", "c"])
    schema = load(tmp_path / "a.npz", target=None).schema
    assert schema.classes == (0, 1, 2)
    np.save(tmp_path / "new.npy", IMAGES[:2].astype(">f2"))
    (features,) = read_features(tmp_path / "new.npy", schema)
    np.testing.assert_equal(features, IMAGES[:2].reshape(2, 12))
    np.save(tmp_path / "larger.npy", np.zeros((2, 4, 4)))
    with pytest.raises(DemurError, match="has 16 columns"):
        next(read_features(tmp_path / "larger.npy", schema))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}] * 130), "y": DIGITS}, "not of objects"),
        ({"x": IMAGES, "y": DIGITS[:9]}, '"y" holds 9 rows'),
        ({"x": IMAGES, "y": np.ones((130, 2))}, "several labels a row"),
        ({"x": np.zeros((2, 200, 200), bool), "y": DIGITS[:2]}, "limit is 20,000"),
    ],
)
def test_arrays_that_make_no_table_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "arrays.npz", **arrays)
    with pytest.raises(DemurError, match=message):
        load(tmp_path / "arrays.npz", target="y")


def with_categories(count, columns=1, rows_each=8):
    names = [f"kind {i}" for i in range(count)] * rows_each
    frame = pd.DataFrame({f"c{i}": names for i in range(columns)})
    return frame.assign(state=np.arange(len(frame)) % 2).to_csv(index=False)


PAST_A_LIMIT = {
    "20,001 columns": lambda: "1.234567," * 20_000 + "1\n",
    "line above the limit": lambda: "1," * 2_000_001,
    "1001 categories": lambda: with_categories(1001, rows_each=12),
    "6000 categories": lambda: with_categories(6000, rows_each=12),
    "1001 classes": lambda: "x,state\n" + "".join(f"{i},c{i % 1001}\n" for i in range(4004)),
    "12000 classes": lambda: "x,state\n" + "".join(f"{i},c{i}\n" for i in range(12_000)),
    "never closed": lambda: CLEAN.replace(b",fine\n", b',"fine\n', 1),
    "holds 2 files": lambda: zipped(CLEAN, "other.csv"),
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_table_past_a_limit_is_refused_with_it(tmp_path, message):
    with pytest.raises(DemurError, match=message):
        load(saved(tmp_path / "table.csv", PAST_A_LIMIT[message]()))


def test_categories_count_towards_the_limit_on_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("demur.data.tables.dataset.MOST_INPUTS", 29)
    with pytest.raises(DemurError, match="make 30 inputs"):
        load(saved(tmp_path / "table.csv", with_categories(10, columns=3, rows_each=20)))


def test_a_long_table_s_text_is_left_out_and_its_stray_word_is_named(tmp_path):
    frame = synthetic.machines(9000).assign(
        when=pd.date_range("2024-01-01", periods=9000, freq="min"),
        note=[f"note {i}" for i in range(9000)],
        level=[f"{i / 7:.2f}" for i in range(8999)] + ["high"],
    )
    path = saved(tmp_path / "table.csv", frame.to_csv(index=False))
    with pytest.raises(DemurError, match='"level": row 9000 holds "high"'):
        load(path)
    left_out = load(path, missing=("high",)).left_out
    assert left_out == {"when": "time stamps", "note": "identifiers or free text"}


def test_long_identifiers_stay_apart(tmp_path):
    frame = FRAME.assign(patient=10**18 + np.arange(200) // 2)
    split = load(saved(tmp_path / "table.csv", frame.to_csv(index=False))).split
    assert len({group for part in split.parts for group in part.groups}) == 100


@pytest.mark.parametrize("name", ["patient_id", "Subject ID", "ParticipantId"])
@pytest.mark.parametrize("spelling", ["{}", "P{:03}"])
def test_a_persons_repeated_rows_stay_on_one_side_of_the_split(tmp_path, name, spelling):
    people = np.arange(200) // 8
    frame = FRAME.assign(**{name: [*map(spelling.format, people)], "height": 150 + people})
    path = saved(tmp_path / "table.csv", frame.to_csv(index=False))
    dataset = load(path)
    assert dataset.schema.names == ("heat", "speed", "maker", "oil", "height")
    assert sum(len(set(part.features[:, 4])) for part in dataset.split.parts) == 25
    assert name in load(path, keep=(name,)).schema.names


def test_identifiers_that_never_repeat_make_no_groups(tmp_path, assert_clean):
    frame = FRAME.assign(patient_id=np.arange(200))
    assert_clean(load(saved(tmp_path / "table.csv", frame.to_csv(index=False))))


def test_a_mark_for_a_gap_is_found_in_float32_too(tmp_path):
    oil = FRAME.oil.fillna(-999.9).astype(np.float32)
    FRAME.assign(oil=oil).to_parquet(tmp_path / "table.parquet")
    dataset = load(tmp_path / "table.parquet", missing=("-999.9",))
    missing = sum(np.isnan(part.features[:, 3]).sum() for part in dataset.split.parts)
    assert missing == FRAME.oil.isna().sum() > 0
    row = {"heat": 60, "speed": 3000, "maker": "Cog", "oil": np.float32(-999.9)}
    assert np.isnan(DictReader(dataset.schema).encode(row)[3])


def test_a_result_is_written_through_a_link_and_stays_private(tmp_path):
    saved(private := tmp_path / "private.csv", "old").chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    with writing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and private.read_text() == "new"
    assert private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "others", [["test_mask"], ["train_idx", "test_idx"], ["x_test", "y_test"], ["x_test"]]
)
def test_x_and_y_train_whatever_arrays_of_other_parts_lie_beside_them(tmp_path, others):
    np.savez(tmp_path / "a.npz", x=np.ones((9, 2)), y=np.ones(9), **dict.fromkeys(others, (0, 1)))
    (training,), has_test_rows = read_parts(tmp_path / "a.npz", for_testing=False)
    assert {name: len(array) for name, array in training.items()} == {"x": 9, "y": 9}
    assert has_test_rows == ("x_test" in others)


def test_writing_a_result_clears_what_a_killed_command_left_of_it(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    saved(tmp_path / f".out.csv.demur-{ended.pid}", "half")
    running = saved(tmp_path / f".out.csv.demur-{os.getppid()}", "half")
    with writing(tmp_path / "out.csv") as file:
        file.write(b"whole")
    assert {*tmp_path.iterdir()} == {running, tmp_path / "out.csv"}
