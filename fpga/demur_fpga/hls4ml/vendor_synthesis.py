"""Runs a vendor's HLS tool on a copy of an hls4ml project, and reads its report."""

import io
import tempfile
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from shutil import copytree
from typing import Any

from demur_fpga.hls4ml.backends import HLS_BACKENDS
from demur_fpga.settings import FpgaSettings
from demur_fpga.tools import find_tool, run_tool, tool_error
from demur_runtime.errors import UnavailableError

_REMEDY = "check --part and the tool's licence, or export without --synthesize"
_SIMULATED_ROWS = ("CSimResults", "CosimResults")


def require_tools(settings: FpgaSettings) -> str:
    """The program that starts synthesis."""
    backend = HLS_BACKENDS[settings.hls_backend]
    remedy = f"install {backend.title} and source its settings, or leave out --synthesize"
    if settings.hls_backend == "quartus":
        find_tool("--synthesize", remedy, "i++")
        if find_spec("calmjs") is None:
            raise UnavailableError(
                'reading Quartus\'s report needs a parser; pip install "hls4ml[quartus-report]"'
            )
    return find_tool("--synthesize", remedy, backend.command[0])


def synthesize(project: Path, top: str, settings: FpgaSettings) -> dict[str, Any]:
    from hls4ml import report as readers

    backend = HLS_BACKENDS[settings.hls_backend]
    command = [require_tools(settings), *backend.synthesis_command(top)[1:]]
    with tempfile.TemporaryDirectory(prefix="demur-fpga-") as scratch:
        folder = copytree(project, Path(scratch, "project"))
        output = run_tool(command, folder, f"{backend.title} failed", _REMEDY)
        try:
            with redirect_stdout(io.StringIO()):
                found = getattr(readers, backend.report_reader)(str(folder)) or {}
        except (AttributeError, LookupError, OSError, StopIteration, SyntaxError, ValueError):
            found = {}
    # These tools can end without an error after a step has failed.
    report = {key: value for key, value in found.items() if key not in _SIMULATED_ROWS}
    if not report:
        raise tool_error(command, output, f"{backend.title} left no readable report", _REMEDY)
    return {"tool": backend.title, **report}
