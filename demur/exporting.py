"""Writes a model's formats beside its manifest, each checked by running it."""

import dataclasses
import filecmp
import itertools
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from demur.background import in_background
from demur.formats import DEFAULT_FORMATS, FORMATS, INTEGER_FORMATS
from demur.storage.folder import changing, is_vacant, remove, settle
from demur_export.job import ExportJob, Outline, UnsuitedError
from demur_export.settings import ExportSettings
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest
from demur_runtime.records import file_digest
from demur_train.progress import Progress

_STAGE = "Exporting and checking"
_MOST_MACS_FOR_AN_FPGA = 200_000  # fully parallel, more would fit no part that users have

Exported = dict[str, dict[str, Any]]  # for each format: its path, its size and its check
Failures = dict[str, DemurError]  # for each format that was not written, why
_Outcome = dict[str, Any] | DemurError  # of one format


class PartialExportError(DemurError):
    """Some formats failed. The step's other work stands, and is saved before this is reported."""


def default_formats(graph: Graph, for_microcontroller: bool = False) -> tuple[str, ...]:
    """The formats that suit a model, if the user names none."""
    if graph.quantizations:
        return INTEGER_FORMATS
    if for_microcontroller:
        return (*(name for name in DEFAULT_FORMATS if not FORMATS[name].is_fpga), "c-int")
    is_large = graph.encoding.spatial_shape or graph.macs.classifier > _MOST_MACS_FOR_AN_FPGA
    return tuple(name for name in DEFAULT_FORMATS if not (is_large and FORMATS[name].is_fpga))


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
    destination: Path,
    on_one_thread: Callable[[], None] = lambda: None,
) -> tuple[Exported, Failures]:
    """Write into `root`, which will become `destination`, with the model folder at `root / model`.

    `earlier` is a folder laid out alike, for the same model, whose other files are carried over.
    A format that fails is returned with its error. It keeps its earlier export, if there is one.
    `on_one_thread` is called once the rest of the work takes a single thread.
    """
    files: dict[str, str] = {}
    if earlier is not None:
        files |= Manifest.read(earlier / model).files
        _copy(map(Path, _entries(model)), earlier, root)
    rounding, begun = job.for_integers(), itertools.count()

    def export_each(some: Sequence[str], progress: Progress) -> dict[str, _Outcome]:
        outcomes: dict[str, _Outcome] = {}
        for name in some:
            progress(_STAGE, next(begun), len(names))
            _clear(name, root, model)
            try:
                require_formats(Outline.of(job.graph), [name], job.settings)
                _require_kept(job.graph, name)
                own = job if FORMATS[name].is_float else rounding
                outcomes[name] = _export(own, name, root, _place(name, model), destination)
            except DemurError as error:
                outcomes[name] = error
                _clear(name, root, model)
                if earlier is not None:
                    _copy(_places(name, model), earlier, root)
        return outcomes

    # An FPGA project takes longer than all float formats together. C goes first among those, since
    # its compiler leaves the GIL to the FPGA's search.
    floats = sorted((name for name in names if FORMATS[name].is_float), key="c".__ne__)
    has_fpga = any(FORMATS[name].is_fpga for name in names)
    for name in names:
        FORMATS[name].load_module()  # so that two threads do not import at once
    if not has_fpga:
        on_one_thread()

    def export_floats(progress: Progress) -> dict[str, _Outcome]:
        outcomes = export_each(floats, progress)
        on_one_thread()
        return outcomes

    with in_background(export_floats, progress, overlap=has_fpga) as float_outcomes:
        outcomes = export_each([name for name in names if name not in floats], progress)
        outcomes |= float_outcomes()
    progress(_STAGE, len(names), len(names))
    exported, failures = {}, {}
    for name in names:
        if isinstance(outcome := outcomes[name], DemurError):
            failures[name] = outcome
        else:
            exported[name], written = outcome, (root / each for each in _places(name, model))
            files |= {each.name: file_digest(each) for each in written if each.is_file()}
    # A link that was carried over must not be written through.
    for name in (MANIFEST, ARRAYS):
        remove(root / model / name)
    Manifest(job.schema, job.graph, files, job.baseline).write(root / model)
    return exported, failures


def _require_kept(graph: Graph, name: str) -> None:
    if graph.quantizations and name not in INTEGER_FORMATS:
        raise UnsuitedError(
            "the imported network is int8, and this format would change its answers; export to "
            f"{' or '.join(INTEGER_FORMATS)}, or import the network's float version"
        )


def require_success(failures: Failures, others_kept: bool) -> None:
    """Raise the failures of an export, as a `PartialExportError` if the rest is to be kept."""
    if not failures:
        return
    if len(failures) == 1 and not others_kept:
        raise next(iter(failures.values()))
    causes = ". ".join(f"{name}: {reason(name, error)}" for name, error in failures.items())
    if others_kept:
        raise PartialExportError(f"{causes}. Everything else was written")
    raise DemurError(causes)


def reason(name: str, error: DemurError) -> str:
    """Why a format failed, without its name."""
    return str(error).removeprefix(f"{name}: ")


def export_folder(job: ExportJob, names: Sequence[str], out: Path, progress: Progress) -> Exported:
    """Write a model folder of its own. Exports of another model that it holds are removed."""
    settle(out)
    if not is_vacant(out) and not ((out / MANIFEST).exists() and (out / ARRAYS).exists()):
        raise DemurError(f"{out} is in use and is not a model folder; choose another place")
    with changing(out, replaces=_entries("")) as staging:
        earlier = out if (out / MANIFEST).exists() and _holds_model(out, job, staging) else None
        exported, failures = export_formats(job, names, staging, "", earlier, progress, out)
        if not exported:
            require_success(failures, others_kept=False)
    require_success(failures, others_kept=True)
    return exported


def _holds_model(folder: Path, job: ExportJob, scratch: Path) -> bool:
    try:
        files = Manifest.read(folder).files
    except DemurError:
        return False
    Manifest(job.schema, job.graph, files, job.baseline).write(scratch)
    return filecmp.cmp(folder / MANIFEST, scratch / MANIFEST, shallow=False)


def _copy(places: Iterable[Path], earlier: Path, root: Path) -> None:
    for place in places:
        if (earlier / place).is_dir():
            shutil.copytree(earlier / place, root / place, symlinks=True)
        elif (earlier / place).exists():
            shutil.copy2(earlier / place, root / place)


def _export(
    job: ExportJob, name: str, root: Path, place: Path, destination: Path
) -> dict[str, Any]:
    path, module = root / place, FORMATS[name].load_module()
    path.parent.mkdir(parents=True, exist_ok=True)
    check = module.export(job, path)
    if record_location := getattr(module, "record_location", None):
        record_location(path, destination / place)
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
