"""Changes a folder all at once or not at all, whenever the process dies.

New entries are written to `.staging`. Renaming that to `.commit` is the moment of change: whoever
finds a `.commit` moves its entries into place, and the runtime reads a model from there until then.
Entries that demur does not own are never touched.
"""

import os
import shutil
import stat
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from demur.storage.user_files import WRITTEN, set_aside
from demur_runtime.errors import DemurError
from demur_runtime.manifest import COMMIT

_LOCK, _STAGING = ".demur-lock", ".demur-staging"


def is_vacant(folder: Path) -> bool:
    """Whether a path is absent, or a folder with nothing in it but unfinished work."""
    if not folder.exists():
        return True
    hidden = {_LOCK, _STAGING, WRITTEN}
    return folder.is_dir() and {entry.name for entry in folder.iterdir()} <= hidden


def settle(folder: Path) -> None:
    """Finish a change that was committed and then interrupted."""
    if (folder / COMMIT).exists():
        with locked(folder, patience=10):
            _move_into_place(folder)


@contextmanager
def changing(folder: Path, replaces: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose entries go into `folder` if the block ends well.

    Entries named in `replaces` are then removed, unless the block wrote new ones. Files that
    the user added to an entry, or changed in it, outlive it in an entry of their own.
    """
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder, patience=0):
            _move_into_place(folder)
            staging = folder / _STAGING
            remove(staging)
            try:
                for part in ("new", "old", "remove"):
                    (staging / part).mkdir(parents=True)
                yield staging / "new"
                kept = set_aside(folder, staging / "new", replaces)
                for name in replaces:
                    if not (staging / "new" / name).exists():
                        (staging / "remove" / name).touch()
                _flush(staging)
                staging.rename(folder / COMMIT)
                _move_into_place(folder)
            finally:
                _move_into_place(folder)  # once committed, even Ctrl-C leaves no change half made
                remove(staging)
    except BaseException:
        if created:
            with suppress(OSError):
                folder.rmdir()
        raise
    if kept:
        warnings.warn(f"files that you had added or changed are now in {kept}", stacklevel=3)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except PermissionError:  # Windows deletes no read-only file
            for each in path.rglob("*"):
                if not each.is_symlink():
                    each.chmod(stat.S_IRWXU)
            shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, patience: float) -> Iterator[None]:
    """Be the only demur command that changes a folder, after waiting at most so many seconds."""
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=patience)
    except filelock.Timeout:
        raise DemurError(f"another demur command is changing {folder}; wait for it") from None
    try:
        yield
    finally:
        # Removed while held: filelock notices if the file that it locked has gone.
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()


def _move_into_place(folder: Path) -> None:
    commit = folder / COMMIT
    if not commit.exists():
        return
    if any(path.is_symlink() for path in (commit, *commit.iterdir())):
        raise DemurError(f"{commit} holds links, so demur did not write it; remove it")
    arriving = sorted((commit / "new").iterdir())
    # All that is old leaves first, so that no old export ever stands beside a new model.
    for entry in (*(commit / "remove").iterdir(), *arriving):
        if os.path.lexists(folder / entry.name):
            (folder / entry.name).rename(commit / "old" / entry.name)
    for entry in arriving:
        entry.rename(folder / entry.name)
    remove(folder / _STAGING)
    remove(commit.rename(folder / _STAGING))


def _flush(staging: Path) -> None:
    for path in staging.rglob("*"):
        # Windows flushes only a file that is open for writing. A read-only one is a user's copy.
        if path.is_file() and not path.is_symlink() and os.access(path, os.W_OK):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
