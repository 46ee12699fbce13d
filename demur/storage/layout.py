"""The entries of a run folder, and how to tell a run from any other folder."""

from pathlib import Path

from demur.storage.folder import is_vacant, settle
from demur_runtime.errors import DemurError
from demur_runtime.manifest import MANIFEST
from demur_runtime.records import read_versioned_json

CONFIG, METRICS, REPORT = "config.json", "metrics.json", "report.html"
TEACHER, ROWS, MODEL, MEMBERS, FPGA = "teacher", "rows", "model", "members", "fpga"
TEACHER_RECORD = "teacher.json"

FROM_THE_MODEL = (MODEL, MEMBERS, FPGA, REPORT)
ENTRIES = (CONFIG, METRICS, TEACHER, ROWS, *FROM_THE_MODEL)


def is_run(folder: Path) -> bool:
    """Either sign is enough, so that a damaged run is still known as one."""
    settle(folder)
    signs = (folder / TEACHER / TEACHER_RECORD, folder / CONFIG)
    return any(sign.is_file() and _written_by_demur(sign) for sign in signs)


def require_run(folder: Path) -> None:
    if not folder.exists():
        raise DemurError(f"there is no run {folder}; check the path, or make it with demur build")
    if not is_run(folder):
        if (folder / MANIFEST).is_file():
            raise DemurError(
                f"{folder} is not a demur run but a model alone, and this needs its teacher; name "
                "the folder that --out wrote, or make one with demur build"
            )
        raise DemurError(f"{folder} is not a demur run; name the folder that --out wrote")
    read_versioned_json(folder / CONFIG)


def require_replaceable(folder: Path, force: bool) -> None:
    if is_run(folder):
        if not force:
            raise DemurError(f"{folder} holds a run; pass --force to replace it, or another --out")
    elif not is_vacant(folder):
        raise DemurError(f"{folder} is in use and is not a demur run; choose another --out")


def require_outside(path: Path, run: Path) -> None:
    """Refuse a user's file among the entries that demur replaces."""
    if any(path.resolve().is_relative_to((run / entry).resolve()) for entry in ENTRIES):
        raise DemurError(f"{path} lies among the files of the run {run}; choose another place")


def model_folder(run: Path) -> Path:
    if not (run / MODEL).exists():
        raise DemurError(f"{run} holds no model yet; run demur distill {run}")
    return run / MODEL


def _written_by_demur(path: Path) -> bool:
    text = path.read_bytes()
    return b'"format_version"' in text and (b'"demur":' in text or b'"arrays_sha256"' in text)
