"""Times each command and each public Python call, on a small and a large synthetic input.

python benchmarks/every_call.py [--size small|large] [--only TEXT ...] [--keep DIR]

A command is a whole process, so its figures include starting Python and its imports. A Python call
that is all of a command's work stands in that command's row. The others share one process, and
their memory is what they add to it. scaling.py has whole builds of large tables. Linux only.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import print_table, timed_demur

SIZES = {"small": 1000, "large": 100_000}  # rows, each of 20 columns
TRAIN = "train table.csv --target label --out run --force"
# In the order in which they run, with the calls that they make. A report comes late, since each
# later step would draw it again.
COMMANDS = {
    "--help": "",
    "demo --out demo --force": "",
    "build table.csv --target label --out built --force": "build",
    TRAIN: "train",
    "distill run": "Run.distill",
    "export run": "Run.export",
    "evaluate run": "Run.evaluate",
    "bench run": "Run.bench",
    "export run --to tflite-int8": "",
    "export run --members 10": "",
    "bench run --device cortex-m4": "",
    "report run": "Run.report",
    "predict run table.csv --out answers.csv": "",
    "explain run table.csv --row 1": "",
    "explain run tenth.csv --out why.csv": "",
    "rules cart": "",
    "frame ward.csv --framing sliding --patient stay --time hour --label ill --out w.csv": "frame",
    "sweep sweep.toml --out sweep": "sweep",
}
SMALL_ONLY = ("--help", "demo", "build")  # these take no table, or scaling.py times them
# What a command or the Python calls need first, by the path that shows it is there.
PREPARING = {
    "run": [TRAIN],
    "run/model": ["distill run"],
    "run/model/model.onnx": ["export run --to onnx,tflite,c"],
    "cart": [
        "train table.csv --target label --out cart --epochs 2",
        "distill cart --student cart --student-rows 10000 --student-epochs 2",
    ],
}
CALLS = Path(__file__).with_name("every_call_in_python.py")


def prepare(*paths):
    for path in paths:
        for command in () if Path(path).exists() else PREPARING[path]:
            timed_demur(*shlex.split(command))


def time_command(command):
    name, *arguments = shlex.split(command)
    if arguments[:1] == ["run"]:
        prepare(*["run", "run/model"][: 1 if name == "distill" else 2])
    elif arguments[:1] == ["cart"]:
        prepare("cart")
    # Nothing is found compiled or swept already.
    for folder in ("cache", "sweep"):
        shutil.rmtree(folder, ignore_errors=True)
    return timed_demur(name, *arguments)


def in_python(*arguments):
    """In a process of its own: on Linux, a child's peak memory starts from its parent's."""
    command = [sys.executable, CALLS, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure(rows, folder, is_wanted, calls):
    """Seconds and gigabytes, by command and by call."""
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    in_python("inputs", rows)
    found = {}
    for command, call in COMMANDS.items():
        is_repeat = command.startswith(SMALL_ONLY) and rows != SIZES["small"]
        lacks_tools = "--device" in command and not shutil.which("qemu-system-arm")
        if is_wanted(f"demur {command} {call}") and not is_repeat and not lacks_tools:
            found[command] = time_command(command)
            print(f"{rows:,} rows, {command}: {found[command][0]:.1f} s", file=sys.stderr)
    if calls:
        prepare(*PREPARING)
        found |= in_python("time", *calls)
    return found


def _cells(measured):
    if measured is None:
        return "", ""
    seconds, gigabytes = measured
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{seconds * scale:.1f} {unit}", f"{gigabytes * 1024:,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--only", nargs="+", default=[""], help="Rows that hold any of these.")
    parser.add_argument("--keep", type=Path, help="Keeps the inputs and runs, and reuses them.")
    given = parser.parse_args()

    def is_wanted(row):
        return any(text in row for text in given.only)

    listed = in_python("list")
    untimed = set(listed["others"]) - set(COMMANDS.values())
    untimed -= {f"demur {command.split()[0]}" for command in COMMANDS}
    calls = list(filter(is_wanted, listed["calls"]))
    sizes = [given.size] if given.size else SIZES
    with tempfile.TemporaryDirectory() as scratch:
        root = (given.keep or Path(scratch)).absolute()
        found = [measure(SIZES[size], root / size, is_wanted, calls) for size in sizes]

    commands = {
        command: f"`demur {command.removesuffix(' --force')}`" + (f", `{call}`" if call else "")
        for command, call in COMMANDS.items()
    }
    for title, memory, names in (
        ("Command", "Peak memory", commands),
        ("Call", "Memory added", {call: f"`{call}`" for call in calls}),
    ):
        rows = [
            [shown, *(cell for each in found for cell in _cells(each.get(name)))]
            for name, shown in names.items()
            if any(name in each for each in found)
        ]
        if rows:
            columns = (text for size in sizes for text in (f"{SIZES[size]:,} rows", memory))
            print_table([title, *columns], rows)
    if untimed:
        print("Not timed:", ", ".join(f"`{name}`" for name in sorted(untimed)))


if __name__ == "__main__":
    main()
