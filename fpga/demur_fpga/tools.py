"""Runs compilers, simulators and synthesis tools, and says why one failed."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from demur_export.job import ToolError
from demur_runtime.c.compiler import first_error
from demur_runtime.errors import UnavailableError


def find_tool(purpose: str, remedy: str, *names: str) -> str:
    """The absolute path of the first of these programs that is on the PATH."""
    for name in names:
        if found := shutil.which(name):
            return str(Path(found).absolute())
    raise UnavailableError(f"{purpose} needs {names[0]}, which is not on the PATH; {remedy}")


def scratch_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as `owner`."""
    folder = Path(tempfile.mkdtemp(prefix="demur-fpga-"))
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return folder


def run_tool(command: list[str], folder: Path, failure: str, remedy: str) -> str:
    """What the command printed. It runs in a scratch folder, with its temporary files there too."""
    try:
        tool = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder.absolute())},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise tool_error(command, str(error), failure, remedy) from None
    with tool:
        try:
            output, _ = tool.communicate()
        except BaseException:
            _end(tool)
            raise
    if tool.returncode != 0:
        cause = output or str(subprocess.CalledProcessError(tool.returncode, command))
        raise tool_error(command, cause, failure, remedy)
    return output


def _end(tool: subprocess.Popen[str]) -> None:
    """With all that it started: `g++` and `vitis_hls` leave their work to other processes.

    A process group of its own would hide the tool from Ctrl-Z, and from a kill of the whole job.
    """
    descendants = _descendants(tool.pid) if tool.poll() is None else []
    tool.kill()
    for each in descendants:
        with suppress(OSError):
            os.kill(each, signal.SIGKILL)
    tool.wait()


def _descendants(process: int) -> list[int]:
    """Empty except on Linux."""
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it has just ended
            after_name = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            children[int(after_name[1])].append(int(folder.name))
    found = children.pop(process, [])
    for each in found:
        found += children.pop(each, [])
    return found


def tool_error(command: list[str], output: str, failure: str, remedy: str) -> ToolError:
    """Keeps the log outside the project, which is removed when its export fails."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="demur-fpga-", suffix=".log", delete=False
    ) as log:
        log.write(f"$ {shlex.join(command)}\n{output}\n")
    return ToolError(f"{failure} ({first_error(output)}); the log is {log.name}; {remedy}")
