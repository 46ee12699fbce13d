"""Builds MAGIC and Adult with the installed command, and prints the figures of each build.

python benchmarks/main_job.py DATA_FOLDER
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sklearn.neural_network import MLPClassifier

import demur

TABLES = {"MAGIC": "magic_gamma/magic04.data", "Adult": "adult/adult.data"}
DEMUR = Path(sys.executable).with_name("demur")


def timed(*command):
    """Seconds and peak gigabytes of a command."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def mlp_accuracy(run):
    """The better of scikit-learn's MLP with and without early stopping, on the same inputs."""
    training, test = run.split.training, run.split.test
    inputs = run.teacher.encoding_.inputs
    return max(
        MLPClassifier(run.settings.hidden, early_stopping=early, random_state=0)
        .fit(inputs(training.features), training.labels)
        .score(inputs(test.features), test.labels)
        for early in (False, True)
    )


def figures(table, out):
    seconds, gigabytes = timed(DEMUR, "build", table, "--target", "last", "--out", out)
    run = demur.open_run(out)
    quality, latency = run.metrics["evaluation"], run.metrics["latency"]
    accuracy = quality["model"]["accuracy"]
    call = latency["predictor"]["median_us"]
    onnx, c = (
        {name: times["one_row"]["median_us"] for name, times in latency["runtimes"][each].items()}
        for each in ("onnx", "c")
    )
    errors = [run.metrics["exports"][name]["largest_error"] for name in ("onnx", "tflite", "c")]
    return {
        "Fidelity": f"{quality['fidelity']:.3f}",
        "Monte Carlo samples that it is worth": quality["samples_worth"],
        "Accuracy; scikit-learn's MLP": f"{accuracy:.1%}; {mlp_accuracy(run):.1%}",
        "`Predictor.predict`; 100 members in ONNX Runtime": _ratio(call, onnx["members_100"]),
        "Inside C; 100 members in the same C": _ratio(c["model"], c["members_100"]),
        "Largest error of a float export": f"{max(errors):.0e}",
        "A whole build": f"{seconds:.0f} s, {gigabytes:.1f} GB",
    }


def _ratio(ours, theirs):
    return f"{ours:.2f}; {theirs:.1f} µs ({theirs / ours:.0f}x)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        columns = [figures(data / file, Path(scratch, name)) for name, file in TABLES.items()]
    print("| Figure |", " | ".join(TABLES), "|\n|---|" + "---|" * len(TABLES))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(str(column[name]) for column in columns), "|")
    starts = {
        "demur --help": (DEMUR, "--help"),
        "importing Predictor": (sys.executable, "-c", "from demur_runtime import Predictor"),
    }
    for name, command in starts.items():
        print(f"{name}: {sorted(timed(*command)[0] for _ in range(5))[2]:.2f} s")


if __name__ == "__main__":
    main()
