"""Saves what a user added to or changed in the entries of a folder that demur is replacing."""

import itertools
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from demur_runtime.errors import DemurError
from demur_runtime.manifest import MANIFEST
from demur_runtime.records import file_digest, read_versioned_json, write_versioned_json

WRITTEN = ".demur-written"  # for each entry, the digest of each file as demur wrote it


def set_aside(folder: Path, new: Path, replaces: Iterable[str]) -> Path | None:
    """Copy into a fresh entry of `new` what would be lost when `new` goes into `folder`.

    Gives the place that the copies will then have, if there are any.
    """
    written = _read_written(folder)
    lost = []
    for entry in sorted({*replaces, *(each.name for each in new.iterdir())}):
        before, after = _digests(folder, entry), _digests(new, entry)
        ours = written[entry] if entry in written else _self_evident(folder, before)
        for name, digest in before.items():
            if ours.get(name) == digest:
                continue
            if after.get(name) == digest:
                del after[name]  # carried over, and still the user's
            else:
                lost.append(name)
        written[entry] = after
    write_versioned_json(new / WRITTEN, {"entries": written})
    if not lost:
        return None
    places = (folder / f"kept-{number}" for number in itertools.count(1))
    kept = next(place for place in places if not place.exists())
    for name in lost:
        copy = new / kept.name / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, copy, follow_symlinks=False)
    return kept


def _read_written(folder: Path) -> dict[str, dict[str, str]]:
    try:
        return dict(read_versioned_json(folder / WRITTEN, checksummed=True)["entries"])
    except DemurError:
        return {}


def _self_evident(folder: Path, digests: dict[str, str]) -> dict[str, str]:
    """Where no list was kept, as in a copied run: the files that demur's own checksums cover."""
    vouched = set()
    for path in {folder / MANIFEST, *(folder / name for name in digests if name.endswith(".json"))}:
        with suppress(DemurError, OSError):
            record = read_versioned_json(path, checksummed=True)
            vouched |= {file_digest(path), record.get("arrays_sha256")}
            vouched.update(record.get("files", {}).values())
    return {name: digest for name, digest in digests.items() if digest in vouched}


def _digests(root: Path, entry: str) -> dict[str, str]:
    """Of the files in an entry. A link stands for itself, and is not followed."""
    top = root / entry
    paths = [top] if top.is_symlink() or not top.is_dir() else sorted(top.rglob("*"))
    return {
        path.relative_to(root).as_posix(): (
            str(path.readlink()) if path.is_symlink() else file_digest(path)
        )
        for path in paths
        if path.is_symlink() or path.is_file()
    }
