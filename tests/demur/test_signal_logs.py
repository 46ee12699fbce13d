"""Logs become windows that cross no break, and whose overlaps stay on one side of the split."""

import itertools
import zipfile
from contextlib import suppress
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import synthetic
from demur.data.images import read_images, usual_shape
from demur.data.loading import load_new_rows, load_training_data
from demur.data.shapes import shape_for
from demur.data.signals.windows import read_log
from demur.settings import DataSettings, Settings, validated
from demur.sweeping import search
from demur.sweeping.folds import make_folds
from demur.sweeping.plan import read_plan
from demur_runtime.errors import DemurError

pytestmark = pytest.mark.filterwarnings("ignore:no --target")


def log(rows, seed=0, **columns):
    """`place` is a channel whose whole part is the row's place, so a window tells its rows."""
    random = np.random.default_rng(seed)
    place = np.arange(rows) + random.uniform(0.01, 0.9, rows).round(2)
    labels = np.where(np.arange(rows) // 400 % 2, "walk", "sit")
    return pd.DataFrame({"place": place, "g": random.normal(size=rows), "y": labels} | columns)


def load(path, frame=None, **settings):
    if frame is not None:
        frame.to_csv(path, index=False)
    settings = {"target": "y", "window": 20, "hop": 5, "keep": ("place",)} | settings
    return load_training_data([path], DataSettings(**settings), "auto")


def places(rows):
    return np.floor(rows.features[:, ::2]).astype(int)


def parts(dataset):
    return dataset.split.training, dataset.split.validation, dataset.split.test


def test_windows_cross_no_subject_jump_restart_or_label(tmp_path):
    time = np.arange(4000) * 0.02 + np.random.default_rng(1).uniform(-0.008, 0.008, 4000)
    time[1033:] += 1
    time[2517:] -= time[2517]
    frame = log(4000, subject=np.arange(4000) // 333, time=time)
    dataset = load(tmp_path / "log.csv", frame)

    edges = sorted({*range(0, 4000, 333), 1033, 2517, 4000})
    expected = [
        start
        for first, end in itertools.pairwise(edges)
        for start in range(first, end - 19, 5)
        if frame.y[start : start + 20].nunique() == 1
    ]
    windows = np.vstack([places(rows) for rows in parts(dataset)])
    assert sorted(windows[:, 0]) == expected
    assert (np.diff(windows) == 1).all()
    assert dataset.schema.names == ("place", "g")
    subjects = [set(places(rows).ravel() // 333) for rows in parts(dataset)]
    assert sum(map(len, subjects)) == len(set.union(*subjects))
    assert dataset.subgroups[0].names == tuple(map(str, sorted(subjects[2])))


@pytest.mark.parametrize("split", ["auto", "random", "time"])
def test_no_reading_is_on_two_sides_of_the_split_or_of_a_fold(tmp_path, split):
    dataset = load(tmp_path / "log.csv", log(6000), hop=3, split=split)
    folds = [make_folds(dataset.split, 3, 0).fold(index) for index in range(3)]
    for sides in (
        parts(dataset),
        *((f.split.training, f.split.validation, f.judged) for f in folds),
    ):
        readings = [set(places(rows).ravel()) for rows in sides]
        assert min(map(len, readings)) > 200
        assert sum(map(len, readings)) == len(set.union(*readings))


def test_devices_that_take_turns_are_read_apart(tmp_path):
    frame = log(3000, device=np.arange(3000) % 2, time=np.arange(3000) // 2 / 50)
    dataset = load(tmp_path / "log.csv", frame)
    assert (np.diff(places(dataset.split.training)) == 2).all()
    readings = [set(places(rows).ravel()) for rows in parts(dataset)]
    assert sum(map(len, readings)) == len(set.union(*readings))


def test_windows_with_a_missing_reading_are_left_out_and_counted(tmp_path):
    frame = log(2000)
    frame.loc[102, "g"] = np.nan
    assert "4 windows that miss a reading" in load(tmp_path / "log.csv", frame).split_reason


def test_memory_does_not_grow_with_the_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr("demur.data.signals.windows._MOST_VALUES", 0)
    dataset = load(tmp_path / "log.csv", log(8000), hop=1)
    assert 8000 < sum(rows.features.size for rows in parts(dataset)) <= 2 * 2 * 8000


@pytest.mark.parametrize("name", ["{label}/{number}.csv", "{label}_{number}.csv"])
def test_a_folder_gives_classes_and_whole_files_are_held_out(tmp_path, name):
    frame = log(2060).drop(columns="y")
    for number in range(20):
        path = tmp_path / "logs" / name.format(label=["run", "sit"][number % 2], number=number)
        path.parent.mkdir(parents=True, exist_ok=True)
        frame[number * 103 : (number + 1) * 103].to_csv(path, index=False)
    dataset = load(tmp_path / "logs", target=None)
    assert dataset.schema.classes == ("run", "sit")
    again = load_new_rows(tmp_path / "logs", dataset.schema)
    for rows in (*parts(dataset), again):
        assert (places(rows) // 103 % 2 == rows.labels[:, None]).all()
    assert len(again) == sum(map(len, parts(dataset))) == 20 * 17
    assert sum(len(np.unique(places(rows) // 103)) for rows in parts(dataset)) == 20


def test_a_recording_at_another_rate_gives_no_windows(tmp_path):
    time = np.r_[np.arange(1500) / 50, 100 + np.arange(500) / 100, 200 + np.arange(1000) / 50]
    with pytest.warns(UserWarning, match="1 recordings .* are left out"):
        dataset = load(tmp_path / "log.csv", log(3000, time=time))
        again = load_new_rows(tmp_path / "log.csv", dataset.schema)
    for rows in (*parts(dataset), again):
        assert not np.isin(places(rows), range(1500, 2000)).any()
    assert np.isin([1499, 2000], places(again)).all()


def test_another_rate_is_refused_and_a_coarse_clock_is_not(tmp_path):
    schema = load(tmp_path / "log.csv", log(3000, time=np.arange(3000) / 50)).schema
    log(1000, time=np.arange(1000) // 25 / 2).to_csv(tmp_path / "coarse.csv", index=False)
    assert len(read_log(tmp_path / "coarse.csv", schema)[0].starts) == (1000 - 20) // 5 + 1
    log(1000, time=np.arange(1000) / 100).to_csv(tmp_path / "fast.csv", index=False)
    with pytest.raises(DemurError, match=r"another sampling rate.* 0.01 apart.* 0.02 apart"):
        read_log(tmp_path / "fast.csv", schema)


@pytest.mark.parametrize("counter", [np.arange(3000), np.arange(3000) % 600])
def test_a_row_counter_neither_parts_the_rows_nor_hides_the_clock(tmp_path, counter):
    frame = log(3000, index=counter, time=np.arange(3000) / 50 + (np.arange(3000) >= 1011))
    dataset = load(tmp_path / "log.csv", frame)
    assert (dataset.schema.sampling.clock, dataset.schema.names) == ("time", ("place", "g"))
    assert (np.diff(places(dataset.split.training)) == 1).all()


def test_a_sweep_reads_the_log_for_each_window(tmp_path):
    log(3000).to_csv(tmp_path / "log.csv", index=False)
    config = 'data = "log.csv"\ntarget = "y"\nwindow = [16, 24]\nconv_width = [0.5, 1]'
    (tmp_path / "sweep.toml").write_text(config)
    plan = read_plan(tmp_path / "sweep.toml", {})
    shapes = [search._Tables(plan).of(each)[0].shape for each in plan.candidates]
    assert shapes == [(16, 2), (16, 2), (24, 2), (24, 2)]


def test_time_stamps_are_a_clock(tmp_path):
    seconds = np.arange(3000) / 50 + 60 * (np.arange(3000) >= 1011)
    stamps = pd.Timestamp("2024-01-31 13:00") + pd.to_timedelta(seconds, "s")
    dataset = load(tmp_path / "log.csv", log(3000, logged=stamps))
    assert dataset.schema.sampling.period == pytest.approx(0.02)
    assert not any(1010 in row and 1011 in row for row in places(dataset.split.training))


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"trial": np.arange(2000) // 100}, {"window": 101}, "longer than every recording.* 100;"),
        ({"time": -np.arange(2000) / 50}, {}, "runs backwards"),
        ({"y": np.where(np.arange(2000) % 100 < 9, "tap", "rest")}, {}, 'wholly within "tap"'),
        ({"g": np.where(np.arange(2000) % 10, np.nan, np.arange(2000) % 7)}, {}, "miss a reading"),
        ({}, {"time": "clock"}, 'no column "clock"'),
    ],
)
def test_a_log_that_gives_no_windows_gets_a_message(tmp_path, columns, settings, message):
    with pytest.raises(DemurError, match=message):
        load(tmp_path / "log.csv", log(2000, **columns), **settings)


def test_settings_choose_the_network():
    assert validated(Settings, {"hidden": "60,40,20"}).chosen_network == "dense"
    assert validated(Settings, {"hidden": "16", "network": "conv"}).chosen_network == "conv"
    with pytest.raises(DemurError, match="--hop is for the windows of a log"):
        validated(Settings, {"hop": 4})


def test_an_array_s_last_axis_is_a_width_only_where_neighbours_are_alike():
    noise = np.random.default_rng(0).normal(size=(50, 30, 12))
    assert shape_for(noise, "auto") == (30, 12)
    assert shape_for(noise.cumsum(axis=2), "auto") == (30, 12, 1)
    assert shape_for(noise[:, 0], "auto") is shape_for(noise, "dense") is None
    assert shape_for(noise[:, 0], "conv") == (12, 1)
    with pytest.raises(DemurError, match="put the channels last"):
        shape_for(np.zeros((5, 3, 16, 16)), "auto")


def test_a_folder_of_images_keeps_their_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(40, 6, 9, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        (folder := tmp_path / ["cat", "dog"][number // 20]).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{number:02}.png")
    (tmp_path / "README.md").write_text("notes")
    dataset = load_training_data([tmp_path], DataSettings(), "auto")
    assert (dataset.schema.classes, dataset.schema.shape) == (("cat", "dog"), (6, 9, 3))
    for rows in parts(dataset):
        np.testing.assert_array_equal(rows.features, pixels.reshape(40, -1)[rows.numbers - 1])
        np.testing.assert_array_equal(rows.labels, rows.numbers > 20)

    Image.new("L", (50, 40), 77).save(tmp_path / "dog/large.jpg")
    assert (load_new_rows(tmp_path, dataset.schema).features[-1] == 77).all()
    (tmp_path / "cat/broken.png").write_text("no image")
    with pytest.raises(DemurError, match=r"broken.png cannot be read"):
        load_new_rows(tmp_path, dataset.schema)


def test_no_image_of_a_folder_is_left_out_without_a_word(tmp_path):
    for number in range(24):
        (folder := tmp_path / ["set/cat", "elsewhere"][number % 2]).mkdir(
            exist_ok=True, parents=True
        )
        Image.new("L", (8, 8), number).save(
            folder / f"{number}.{('png', 'bmp', 'pgm')[number % 3]}"
        )
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/cat/back").symlink_to(tmp_path / "set")
    schema = load_training_data([tmp_path / "set"], DataSettings(), "auto").schema
    rows = load_new_rows(tmp_path / "set", schema)
    assert sorted(zip(rows.features[:, 0], rows.labels, strict=True)) == [
        (n, n % 2) for n in range(24)
    ]
    (odd := tmp_path / "set/cat/odd.tif").symlink_to(tmp_path / "scan.tif")
    with pytest.raises(DemurError, match=r"odd.tif is a link to nothing"):
        load_new_rows(tmp_path / "set", schema)
    Image.new("L", (8, 8)).save(odd)
    with pytest.raises(DemurError, match=r"odd.tif cannot be read .* PNG or JPEG"):
        load_new_rows(tmp_path / "set", schema)


def test_a_photo_is_turned_upright_and_a_damaged_one_is_read_or_named(tmp_path):
    photo, notes, path = Image.new("RGB", (800, 400)), Image.Exif(), tmp_path / "photo.jpg"
    photo.paste("red", (0, 0, 400, 400))
    notes[274], notes[271], notes[282] = 6, "maker", 72.0  # 6 means that the left is the top
    photo.save(path, exif=notes)
    with pytest.warns(UserWarning, match="48 wide and 96 high"):
        (pixels,) = read_images([path], usual_shape([path]))
    np.testing.assert_allclose(pixels[[10, 85], 24], [[255, 0, 0], [0, 0, 0]], atol=2)
    content = path.read_bytes()
    for seed in range(150):
        path.write_bytes(synthetic.damaged(content[:100], seed) + content[100:])
        with suppress(DemurError):
            assert read_images([path], (4, 4, 3)).shape == (1, 4, 4, 3)


@pytest.mark.parametrize("error", [IndexError, KeyError, OverflowError, EOFError])
def test_any_error_of_pillow_names_the_image(tmp_path, monkeypatch, error):
    path = tmp_path / "photo.jpg"
    Image.new("RGB", (8, 8)).save(path)
    monkeypatch.setattr(Image.Image, "getexif", Mock(side_effect=error))
    with pytest.raises(DemurError, match=r"photo\.jpg cannot be read"):
        read_images([path], (4, 4, 3))


def test_damaged_arrays_are_read_or_named(tmp_path):
    x, path = np.random.default_rng(0).normal(size=(40, 8, 2)), tmp_path / "x.npz"
    np.savez(path, x=x, y=np.array(["süß".encode(), b"b"] * 20), group=np.full(40, np.nan))
    content = path.read_bytes()
    assert load_training_data([path], DataSettings(), "auto").schema.classes == ("b", "süß")
    for seed in range(60):
        ends = synthetic.damaged(content[:200] + content[-200:], seed)
        path.write_bytes(ends[:200] + content[200:-200] + ends[200:])
        with suppress(DemurError):
            assert load_training_data([path], DataSettings(), "auto").schema.shape == (8, 2)
    np.savez(path, x=np.zeros((20, 300, 300), bool), y=np.arange(20) % 2)
    with pytest.raises(DemurError, match="the limit is 50,000 numbers"):
        load_training_data([path], DataSettings(), "auto")


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
def test_a_log_with_a_damaged_clock_or_header_gives_whole_windows_or_a_message(tmp_path):
    frame, path = log(600, time=np.arange(600) / 50), tmp_path / "log.csv"
    schema = load(path, frame).schema
    cells = ["", "inf", "1e308", "-1", "x", "2024-13-45 99:99", "0001-01-01", "12:00", "9" * 30]
    for seed, cell in enumerate(cells * 2):
        random, changed = np.random.default_rng(seed), frame.astype({"time": object})
        changed.loc[(start := random.integers(600)) : start + 30 * (seed % 2), "time"] = cell
        content = changed.head(600 if seed else 0).to_csv(index=False).encode()
        path.write_bytes(
            content if seed % 3 < 2 else synthetic.damaged(content[:15], seed) + content[15:]
        )
        with suppress(DemurError):
            assert np.isfinite(load(path).split.training.features).all()
        with suppress(DemurError):
            assert (np.diff(places(load_new_rows(path, schema))) == 1).all()


def test_a_log_keeps_its_decimal_comma_for_new_readings_that_leave_it_open(tmp_path):
    frame = log(2400, g=np.random.default_rng(1).integers(1001, 4000, 2400) / 1000)
    frame.to_csv(tmp_path / "log.csv", sep=";", decimal=",", float_format="%.3f", index=False)
    schema = load(tmp_path / "log.csv", drop=("place",), keep=(), decimal=",").schema
    (tmp_path / "new.csv").write_text("g;y\n" + "2,955;sit\n" * 20)
    assert load_new_rows(tmp_path / "new.csv", schema, None).features == pytest.approx(2.955)


@pytest.mark.parametrize("shape", [(10**12, 0), (10**30, 2)])
def test_an_array_that_declares_rows_that_it_lacks_is_refused(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(DemurError, match="save it again"):
        load_training_data([tmp_path / "x.npz"], DataSettings(), "auto")


@pytest.mark.parametrize("spelling", ["%.3f", "%g"])
def test_a_new_log_with_decimal_commas_keeps_its_clock(tmp_path, spelling):
    frame = log(2400, time=1 + np.arange(2400) / 50 + 5 * (np.arange(2400) >= 33))
    schema = load(tmp_path / "log.csv", frame).schema
    frame[:80].to_csv(
        tmp_path / "new.csv", sep=";", decimal=",", float_format=spelling, index=False
    )
    found, _ = read_log(tmp_path / "new.csv", schema)
    assert found.recordings.edges.tolist() == [0, 33, 80]
    assert found.recordings.period() == pytest.approx(0.02)
