"""The `tflite-int16` format."""

from pathlib import Path

from demur_export.job import Check, ExportJob
from demur_export.tflite.integer import export_integer, require

__all__ = ["export", "require"]


def export(job: ExportJob, path: Path) -> Check:
    return export_integer(job, path, bits=16)
