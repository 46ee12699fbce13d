"""Times commands, and prints figures as Markdown."""

import os
import subprocess
import sys
import time
from pathlib import Path

DEMUR = Path(sys.executable).with_name("demur")


def usage_of(*command):
    """The CPU time and the peak memory of a command, as `os.wait4` gives them."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage


def timed(*command):
    """Seconds and peak gigabytes of a command."""
    start = time.perf_counter()
    usage = usage_of(*command)
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def timed_demur(*arguments):
    return timed(DEMUR, *arguments)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
