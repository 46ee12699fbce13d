"""Ctrl-C, a kill or a closed terminal ends a program cleanly, whenever it comes."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from demur.importing.limits import as_damage
from demur_fpga.tools import run_tool

# Interrupts the import of a library, which then fails in its own way, as compiled ones do.
PROGRAM = """
import runpy, signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name == {library!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {error} from None

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting())
runpy.run_module({package!r}, run_name="__main__")
"""


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "ImportError"])
@pytest.mark.parametrize(
    ("package", "library", "status"), [("demur", "click", 1), ("demur_runtime", "numpy", 130)]
)
def test_an_interrupted_start_ends_in_one_line(package, library, status, error):
    program = PROGRAM.format(package=package, library=library, error=error)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "Aborted!\n")


def ended(folder, work):
    """The status and the message of a program that does `work`, and what it leaves in `folder`."""
    program = f"""
import signal, sys, tempfile, time, weakref
from signal import SIGHUP, SIGINT, SIGTERM, raise_signal
from demur_runtime import interrupts
signal.signal(SIGINT, signal.default_int_handler)
signal.signal(SIGHUP, signal.SIG_DFL)
with interrupts.ending_on_interrupt(1), tempfile.TemporaryDirectory(dir=sys.argv[1]):
    exec({work!r})
    time.sleep(60)
"""
    done = subprocess.run([sys.executable, "-c", program, folder], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr, [*folder.iterdir()]


@pytest.mark.parametrize(
    "work",
    [
        "raise_signal({})",
        "class Owner: __del__ = lambda _: raise_signal({})\nOwner()",
        "try: raise_signal({})\nexcept BaseException: pass",
        "try: raise_signal({})\nexcept BaseException: raise ImportError from None",
    ],
    ids=["plain", "in __del__", "swallowed", "turned into an error"],
)
@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("SIGINT", 1, "Aborted!\n"), ("SIGTERM", 143, ""), ("SIGHUP", 129, "")],
)
def test_a_signal_ends_the_program_and_leaves_no_file(tmp_path, work, name, status, message):
    assert ended(tmp_path, work.format(name)) == (status, message, [])


def test_ctrl_c_waits_for_a_finaliser(tmp_path):
    work = "weakref.finalize(set(), lambda: (raise_signal(SIGINT), print('tidy')))"
    assert ended(tmp_path, work) == (1, "tidy\nAborted!\n", [])


TWICE = "try: raise_signal(SIGINT)\nfinally: time.sleep(0.01); raise_signal(SIGINT); print('tidy')"


def test_a_second_ctrl_c_lets_the_cleaning_finish(tmp_path):
    assert ended(tmp_path, TWICE) == (1, "tidy\nAborted!\n", [])


def test_a_second_ctrl_c_ends_cleaning_that_has_had_its_time(tmp_path):
    impatient = f"interrupts._SECONDS_TO_CLEAN_UP = 0\n{TWICE}"
    assert ended(tmp_path, impatient)[:2] == (-signal.SIGINT, "")


def test_a_network_is_not_called_damaged_since_its_library_was_interrupted():
    with pytest.raises(KeyboardInterrupt), as_damage("it is damaged", "save it again"):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None


def is_running(process):
    try:
        return "zombie" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="descendants are found in /proc")
def test_a_killed_export_ends_what_its_tool_started_and_leaves_no_temporary_file(tmp_path):
    script = "mktemp >file; sleep 60 & echo $! >worker; sleep 0.1; kill -USR1 $PPID; wait"
    usual = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit):
            run_tool(["sh", "-c", script], tmp_path, "it failed", "try again")
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert Path((tmp_path / "file").read_text()).parent == tmp_path
    worker, deadline = int((tmp_path / "worker").read_text()), time.monotonic() + 10
    while is_running(worker):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_file_that_hdf5_cannot_open_does_not_crash_the_exit():
    program = """
import io, h5py, sys, types
from demur.__main__ import main

def commands():
    try:
        h5py.File(io.BytesIO())
    except OSError as error:
        cycle = error
        sys.exit(1)

sys.modules["demur.cli"] = types.SimpleNamespace(main=commands)
main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
