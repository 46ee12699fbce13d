"""Ctrl-C while a program's libraries are loading."""

import subprocess
import sys

import pytest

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


def test_a_plain_kill_leaves_no_unfinished_file(tmp_path):
    program = """
import signal, sys, tempfile
from demur_runtime.interrupts import ending_on_interrupt
with ending_on_interrupt(1), tempfile.TemporaryDirectory(dir=sys.argv[1]):
    signal.raise_signal(signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True)
    assert (done.returncode, done.stderr, [*tmp_path.iterdir()]) == (143, b"", [])
