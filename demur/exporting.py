"""Writes a model's formats beside its manifest, each checked by running it."""

import dataclasses
import filecmp
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.folder import changing, is_vacant, remove, settle
from demur.formats import FORMATS
from demur_export.job import ExportJob
from demur_runtime.errors import DemurError
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest
from demur_runtime.records import file_digest
from demur_train.progress import Progress

Exported = dict[str, dict[str, Any]]  # for each format: its path, its size and its check


def export_formats(
    job: ExportJob,
    names: Sequence[str],
    root: Path,
    model: str,
    earlier: Path | None,
    progress: Progress,
) -> Exported:
    """Write into the empty `root`, with the model folder at `root / model`.

    `earlier` is a folder laid out alike, for the same model, whose other files are carried over.
    """
    files: dict[str, str] = {}
    if earlier is not None:
        files = dict(Manifest.read(earlier / model).files)
        for entry in _entries(model):
            if (earlier / entry).is_dir():
                shutil.copytree(earlier / entry, root / entry, symlinks=True)
            elif (earlier / entry).exists():
                shutil.copy2(earlier / entry, root / entry)
    exported = {}
    for done, name in enumerate(names):
        progress("Exporting and checking", done, len(names))
        path = root / _place(name, model)
        written = [path, *map(path.with_name, FORMATS[name].companions)]
        for each in written:
            remove(each)
        path.parent.mkdir(parents=True, exist_ok=True)
        check = FORMATS[name].load_module().export(job, path)
        files |= {each.name: file_digest(each) for each in written if each.is_file()}
        size = sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
        place = _place(name, model).as_posix()
        exported[name] = {"path": place, "bytes": size, **dataclasses.asdict(check)}
    progress("Exporting and checking", len(names), len(names))
    # A link that was carried over must not be written through.
    for name in (MANIFEST, ARRAYS):
        remove(root / model / name)
    Manifest(job.schema, job.graph, files).write(root / model)
    return exported


def export_folder(job: ExportJob, names: Sequence[str], out: Path, progress: Progress) -> Exported:
    """Write a model folder of its own. Exports of another model that it holds are removed."""
    settle(out)
    if not is_vacant(out) and not ((out / MANIFEST).exists() and (out / ARRAYS).exists()):
        raise DemurError(f"{out} is in use and is not a model folder; choose another place")
    with changing(out, replaces=_entries("")) as staging:
        same = (out / MANIFEST).exists() and _holds_model(out, job, staging)
        return export_formats(job, names, staging, "", out if same else None, progress)


def _holds_model(folder: Path, job: ExportJob, scratch: Path) -> bool:
    try:
        files = Manifest.read(folder).files
    except DemurError:
        return False
    Manifest(job.schema, job.graph, files).write(scratch)
    return filecmp.cmp(folder / MANIFEST, scratch / MANIFEST, shallow=False)


def _entries(model: str) -> set[str]:
    """The names in the root that exports may take."""
    places = {_place(name, model): format_.companions for name, format_ in FORMATS.items()}
    return {
        each.parts[0]
        for place, companions in places.items()
        for each in (place, *map(place.with_name, companions))
    }


def _place(name: str, model: str) -> Path:
    format_ = FORMATS[name]
    return Path(format_.path) if format_.is_fpga else Path(model, format_.path)
