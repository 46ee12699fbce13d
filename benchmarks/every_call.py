"""Measures each command and each public Python call, on a small input and one ten times as large.

python benchmarks/every_call.py [--size small|large] [--only TEXT ...] [--keep DIR]

Times are CPU times. A command is a whole process, so its figures include starting Python and its
imports. A Python call that is all of a command's work stands in that command's row. The others
share one process, and their memory is what they add to it. Training is cut to a fixed number of
epochs, so that the two sizes compare; main_job.py and scaling.py have whole builds. Linux only.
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

from measuring import DEMUR, print_table, usage_of

SIZES = {"small": 10_000, "large": 100_000}  # rows of a table; see every_call_inputs.py
BRIEF = "--epochs 2 --force"
BRIEF_STUDENT = "--student-rows 2000 --student-epochs 2"
# What starts each run. A later command that names the run needs this and `distill` first.
RUNS = {
    "table": "table.csv --target label",
    "cart": "table.csv --target label --hidden 16",
    "budget": "table.csv --target label --hidden 64,32",
    "values": "values.csv --target value",
    "log": "log.csv --target activity --window 64",
    "images": "photos --conv-width 0.5",
    "imported": "windows.npz --from network.tflite",
}
STUDENTS = {"cart": " --student cart", "budget": " --max-flash 6k"}
# In the order in which they run, with the calls that they make. A report comes late, since each
# later step would draw it again.
COMMANDS = {
    "--help": "",
    "train table": "train",
    "distill table": "Run.distill",
    "export table --to onnx,tflite,c": "Run.export",
    "evaluate table": "Run.evaluate",
    "bench table": "Run.bench",
    "export table --to tflite-int8,c-int": "",
    "export table --members 10": "",
    "bench table --device cortex-m4": "",
    "report table": "Run.report",
    "predict table new.csv --out answers.csv": "",
    "predict table new.csv --reasons --carry x0,site --out answers.csv": "",
    "monitor table new.csv": "monitor",
    "compare table cart new.csv": "compare",
    "explain table new.csv --row 1": "",
    "explain table tenth.csv --out why.csv": "",
    "rules cart": "",
    "distill budget": "",
    "train values": "",
    "distill values": "",
    "evaluate values": "",
    "predict values values.csv --out answers.csv": "",
    "train log": "",
    "distill log": "",
    "evaluate log": "",
    "predict log log.csv --out answers.csv": "",
    "monitor log log.csv": "",
    "train images": "",
    "distill images": "",
    "predict images photos --out answers.csv": "",
    "train imported": "",
    "distill imported": "",
    "export imported": "",
    "evaluate imported": "",
    "predict imported windows.npz --out answers.csv": "",
    "frame ward.csv --framing sliding --patient stay --time hour --label ill --out w.csv": "frame",
    "sweep sweep.toml --out sweep": "sweep",
}
IN_OTHER_SCRIPTS = {"build", "demur build", "demur demo"}
CALLS = Path(__file__).with_name("every_call_in_python.py")
INPUTS = Path(__file__).with_name("every_call_inputs.py")
FIGURES = Path("figures.json")  # CPU seconds and gigabytes, by command and by call


def in_full(command):
    name, _, run = command.partition(" ")
    if name == "train":
        return f"train {RUNS[run]} --out {run} {'--force' if run == 'imported' else BRIEF}"
    return f"{command} {BRIEF_STUDENT}{STUDENTS.get(run, '')}" if name == "distill" else command


def record(figures):
    earlier = json.loads(FIGURES.read_text()) if FIGURES.exists() else {}
    FIGURES.write_text(json.dumps(earlier | figures))
    return earlier | figures


def prepare(command):
    """Make the runs that a command names."""
    name, *arguments = command.split()
    for run in () if name == "train" else filter(RUNS.get, arguments):
        if not Path(run).exists():
            time_command(f"train {run}")
        if name != "distill" and not Path(run, "model").exists():
            time_command(f"distill {run}")


def time_command(command):
    prepare(command)
    # Nothing is found compiled or swept already.
    for folder in ("cache", "sweep"):
        shutil.rmtree(folder, ignore_errors=True)
    usage = usage_of(DEMUR, *shlex.split(in_full(command)))
    record({command: (seconds := usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)})
    print(f"{Path.cwd().name}, {command}: {seconds:.1f} s", file=sys.stderr)


def in_python(*arguments):
    """In a process of its own: on Linux, a child's peak memory starts from its parent's."""
    command = [sys.executable, CALLS, *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure(rows, folder, commands, calls):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    if not FIGURES.exists():
        subprocess.run([sys.executable, INPUTS, str(rows)], check=True)
        record({})
    for command in commands:
        if "--device" not in command or shutil.which("qemu-system-arm"):
            time_command(command)
    if calls:
        prepare("calls table cart values log imported")
        if not Path("table/model/model.onnx").exists():
            time_command("export table --to onnx,tflite,c")
    return record(in_python("time", *calls) if calls else {})


def _cells(measured):
    if measured is None:
        return "", ""
    seconds, gigabytes = measured
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{seconds * scale:.1f} {unit}", f"{gigabytes * 1024:,.0f}"


def _shown(command):
    text = in_full(command).replace(f" {BRIEF}", "").replace(f" {BRIEF_STUDENT}", "")
    call = COMMANDS[command]
    return f"`demur {text.removesuffix(' --force')}`" + (f", `{call}`" if call else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--only", nargs="+", default=[""], help="Rows that hold any of these.")
    parser.add_argument("--keep", type=Path, help="Keeps inputs, runs and figures, for reuse.")
    given = parser.parse_args()

    def is_wanted(row):
        return any(text in row for text in given.only)

    listed = in_python("list")
    untimed = set(listed["others"]) - set(COMMANDS.values()) - IN_OTHER_SCRIPTS
    untimed -= {f"demur {command.split()[0]}" for command in COMMANDS}
    commands = [each for each, call in COMMANDS.items() if is_wanted(f"demur {each} {call}")]
    calls = list(filter(is_wanted, listed["calls"]))
    sizes = [given.size] if given.size else SIZES
    with tempfile.TemporaryDirectory() as scratch:
        root = (given.keep or Path(scratch)).absolute()
        found = [measure(SIZES[size], root / size, commands, calls) for size in sizes]

    for title, memory, names in (
        ("Command", "peak MB", {command: _shown(command) for command in COMMANDS}),
        ("Call", "MB added", {call: f"`{call}`" for call in listed["calls"]}),
    ):
        rows = [
            [shown, *(cell for each in found for cell in _cells(each.get(name)))]
            for name, shown in names.items()
            if any(name in each for each in found)
        ]
        if rows:
            columns = (f"{size.title()}, {what}" for size in sizes for what in ("CPU time", memory))
            print_table([title, *columns], rows)
    if untimed:
        print("Not timed:", ", ".join(f"`{name}`" for name in sorted(untimed)))


if __name__ == "__main__":
    main()
