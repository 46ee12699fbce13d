"""Builds MAGIC and Adult with the installed command, and prints the figures of each build.

python benchmarks/main_job.py DATA_FOLDER
"""

import argparse
import sys
import tempfile
from pathlib import Path

from sklearn.neural_network import MLPClassifier

import demur
from measuring import print_table, timed, timed_demur

TABLES = {"MAGIC": "magic_gamma/magic04.data", "Adult": "adult/adult.data"}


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
    seconds, gigabytes = timed_demur("build", table, "--target", "last", "--out", out)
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
        "Accuracy, %": f"{100 * accuracy:.1f}",
        "Accuracy of scikit-learn's MLP, %": f"{100 * mlp_accuracy(run):.1f}",
        "One row through `Predictor.predict`, µs": f"{call:.2f}",
        "Times faster than 100 members in ONNX Runtime": f"{onnx['members_100'] / call:.0f}",
        "One row inside C, µs": f"{c['model']:.2f}",
        "Times faster than 100 members in the same C": f"{c['members_100'] / c['model']:.0f}",
        "Largest error of a float export": f"{max(errors):.0e}",
        "A whole build, s": f"{seconds:.0f}",
        "Its peak memory, GB": f"{gigabytes:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        columns = [figures(data / file, Path(scratch, name)) for name, file in TABLES.items()]
    for column in columns:
        column["`demur --help`, s"] = _median_seconds(timed_demur, "--help")
        importing = "from demur_runtime import Predictor"
        column["Importing `Predictor`, s"] = _median_seconds(timed, sys.executable, "-c", importing)
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table(["Figure", *TABLES], rows)


def _median_seconds(timer, *command):
    return f"{sorted(timer(*command)[0] for _ in range(5))[2]:.2f}"


if __name__ == "__main__":
    main()
