import itertools
import os
import subprocess
import sys

import pytest

from demur import DemurError
from demur.storage.folder import changing, is_vacant, settle

BEFORE = {"a": "old", "b/inner": "old", "stale": "old", "mine": "kept"}
AFTER = {"a": "new", "b/inner": "new", "mine": "kept"}

DIES_AT_A_RENAME = """
import os, pathlib, sys
from demur.storage.folder import changing
left, rename = int(sys.argv[2]), pathlib.Path.rename
def dying(self, target):
    global left
    left -= 1
    return os._exit(9) if left < 0 else rename(self, target)
pathlib.Path.rename = dying
with changing(pathlib.Path(sys.argv[1]), ["stale"]) as new:
    (new / "b").mkdir()
    for name in ("a", "b/inner"):
        (new / name).write_text("new")
"""


def filled(folder):
    write(folder, {name: text for name, text in BEFORE.items() if name != "mine"})
    (folder / "mine").write_text("kept")
    return folder


def content(folder):
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {str(path): (folder / path).read_text() for path in files if str(path)[0] != "."}


def test_a_process_that_dies_at_any_point_leaves_all_of_the_old_or_all_of_the_new(tmp_path):
    for renames in itertools.count():
        folder = filled(tmp_path / str(renames))
        done = subprocess.run([sys.executable, "-c", DIES_AT_A_RENAME, folder, str(renames)])
        assert not {"old", "new"} <= set(content(folder).values())
        settle(folder)
        assert content(folder) == (AFTER if renames else BEFORE)
        if done.returncode == 0:
            break
    assert renames > 5


def test_a_failure_leaves_no_trace(tmp_path):
    folder = filled(tmp_path / "old")
    before = sorted(path.name for path in folder.iterdir())
    for place in (folder, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt), changing(place, ["stale"]) as new:
            (new / "a").write_text("new")
            raise KeyboardInterrupt
    assert content(folder) == BEFORE
    assert sorted(path.name for path in folder.iterdir()) == before
    assert not (tmp_path / "new").exists()


def test_only_files_that_are_open_for_writing_are_flushed_as_windows_demands(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.write(descriptor, b"")))
    write(tmp_path, {"a": "first"})
    assert flushed


def test_a_second_writer_is_told_to_wait(tmp_path):
    with changing(tmp_path) as new:
        (new / "a").write_text("first")
        with pytest.raises(DemurError, match="another demur command"), changing(tmp_path):
            pass
    assert content(tmp_path) == {"a": "first"}


def write(folder, files, replaces=()):
    with changing(folder, replaces) as new:
        for name, text in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(text)


def test_files_that_the_user_added_or_changed_outlive_their_entry(tmp_path):
    write(tmp_path, {"c/model.c": "first", "c/model.h": "first", "fpga/top.v": "first"})
    (tmp_path / "c/model.c").write_text("edited")
    (tmp_path / "fpga/timing.log").write_text("hours of work")
    with pytest.warns(UserWarning, match="kept-1"):
        write(tmp_path, {"c/model.c": "second", "c/model.h": "second"}, replaces=["fpga"])
    assert content(tmp_path) == {
        "c/model.c": "second",
        "c/model.h": "second",
        "kept-1/c/model.c": "edited",
        "kept-1/fpga/timing.log": "hours of work",
    }
    (tmp_path / "c/model.c").write_text("edited again")
    with pytest.warns(UserWarning, match="kept-2"):
        write(tmp_path, {}, replaces=["c"])
    assert content(tmp_path)["kept-1/c/model.c"] == "edited"
    assert content(tmp_path)["kept-2/c/model.c"] == "edited again"


@pytest.mark.filterwarnings("error")
def test_a_file_that_is_carried_over_stays_the_users(tmp_path):
    write(tmp_path, {"c/model.c": "first"})
    (tmp_path / "c/main.c").write_text("mine")
    write(tmp_path, {"c/model.c": "second", "c/main.c": "mine"})
    with pytest.warns(UserWarning, match="kept-1"):
        write(tmp_path, {"c/model.c": "third"})
    assert content(tmp_path) == {"c/model.c": "third", "kept-1/c/main.c": "mine"}


def test_a_folder_emptied_of_all_but_hidden_files_is_vacant(tmp_path):
    write(tmp_path, {"a": "first"})
    assert not is_vacant(tmp_path)
    (tmp_path / "a").unlink()
    assert is_vacant(tmp_path)
