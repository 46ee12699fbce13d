"""Runs compilers, simulators and synthesis tools, and says why one failed."""

import shlex
import shutil
import subprocess
import tempfile
import weakref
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
    """What the command printed."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise tool_error(command, error.output or str(error), failure, remedy) from None
    except OSError as error:
        raise tool_error(command, str(error), failure, remedy) from None
    return done.stdout


def tool_error(command: list[str], output: str, failure: str, remedy: str) -> ToolError:
    """Keeps the log outside the project, which is removed when its export fails."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="demur-fpga-", suffix=".log", delete=False
    ) as log:
        log.write(f"$ {shlex.join(command)}\n{output}\n")
    return ToolError(f"{failure} ({first_error(output)}); the log is {log.name}; {remedy}")
