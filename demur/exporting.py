"""Writes a model's formats beside its manifest, each checked by running it."""

import dataclasses
import filecmp
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from demur.formats import FORMATS
from demur.storage.folder import changing, is_vacant, remove, settle
from demur_export.job import ExportJob, Outline, UnsuitedError
from demur_export.settings import ExportSettings
from demur_runtime.errors import DemurError
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest
from demur_runtime.records import file_digest
from demur_train.progress import Progress

Exported = dict[str, dict[str, Any]]  # for each format: its path, its size and its check


def require_formats(
    outline: Outline, names: Sequence[str], settings: ExportSettings, optional: bool = False
) -> None:
    """Refuse what needs no attempt: a format that cannot hold the model, or lacks its tools."""
    for name in names:
        if require := getattr(FORMATS[name].load_module(), "require", None):
            try:
                require(outline, settings)
            except UnsuitedError as error:
                if not optional:
                    raise UnsuitedError(f"{name}: {error}") from error


def export_formats(
    job: ExportJob,
    names: Sequence[str],
    root: Path,
    model: str,
    earlier: Path | None,
    progress: Progress,
    optional: bool = False,
) -> tuple[Exported, dict[str, str]]:
    """Write into `root`, with the model folder at `root / model`: all formats, or none.

    `earlier` is a folder laid out alike, for the same model, whose other files are carried over.
    If the formats are `optional`, those that cannot hold the model are returned with the reason.
    """
    require_formats(Outline.of(job.graph), names, job.settings, optional)
    files = {} if earlier is None else _carry_over(earlier, root, model)
    exported, left_out = {}, {}
    try:
        for done, name in enumerate(names):
            progress("Exporting and checking", done, len(names))
            _clear(name, root, model)
            try:
                exported[name] = _export(job, name, root, _place(name, model))
            except UnsuitedError as error:
                if not optional:
                    raise
                _clear(name, root, model)
                left_out[name] = str(error)
            written = (root / each for each in _places(name, model))
            files |= {each.name: file_digest(each) for each in written if each.is_file()}
    except DemurError:
        for name in names:
            _clear(name, root, model)
        raise
    progress("Exporting and checking", len(names), len(names))
    # A link that was carried over must not be written through.
    for name in (MANIFEST, ARRAYS):
        remove(root / model / name)
    Manifest(job.schema, job.graph, files).write(root / model)
    return exported, left_out


def export_folder(job: ExportJob, names: Sequence[str], out: Path, progress: Progress) -> Exported:
    """Write a model folder of its own. Exports of another model that it holds are removed."""
    settle(out)
    if not is_vacant(out) and not ((out / MANIFEST).exists() and (out / ARRAYS).exists()):
        raise DemurError(f"{out} is in use and is not a model folder; choose another place")
    with changing(out, replaces=_entries("")) as staging:
        same = (out / MANIFEST).exists() and _holds_model(out, job, staging)
        return export_formats(job, names, staging, "", out if same else None, progress)[0]


def _holds_model(folder: Path, job: ExportJob, scratch: Path) -> bool:
    try:
        files = Manifest.read(folder).files
    except DemurError:
        return False
    Manifest(job.schema, job.graph, files).write(scratch)
    return filecmp.cmp(folder / MANIFEST, scratch / MANIFEST, shallow=False)


def _carry_over(earlier: Path, root: Path, model: str) -> dict[str, str]:
    """Copy the earlier exports, and return their files' checksums."""
    files = dict(Manifest.read(earlier / model).files)
    for entry in _entries(model):
        if (earlier / entry).is_dir():
            shutil.copytree(earlier / entry, root / entry, symlinks=True)
        elif (earlier / entry).exists():
            shutil.copy2(earlier / entry, root / entry)
    return files


def _export(job: ExportJob, name: str, root: Path, place: Path) -> dict[str, Any]:
    path = root / place
    path.parent.mkdir(parents=True, exist_ok=True)
    check = FORMATS[name].load_module().export(job, path)
    size = sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
    return {"path": place.as_posix(), "bytes": size, **dataclasses.asdict(check)}


def _clear(name: str, root: Path, model: str) -> None:
    for place in _places(name, model):
        remove(root / place)
    if FORMATS[name].is_fpga:
        with suppress(OSError):  # unless it holds another project
            (root / _place(name, model)).parent.rmdir()


def _entries(model: str) -> set[str]:
    """The names in the root that exports may take."""
    return {place.parts[0] for name in FORMATS for place in _places(name, model)}


def _places(name: str, model: str) -> list[Path]:
    place = _place(name, model)
    return [place, *map(place.with_name, FORMATS[name].companions)]


def _place(name: str, model: str) -> Path:
    format_ = FORMATS[name]
    return Path(format_.path) if format_.is_fpga else Path(model, format_.path)
