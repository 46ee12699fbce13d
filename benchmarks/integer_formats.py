"""The integer formats against float on test rows.

python benchmarks/integer_formats.py DATA_FOLDER [--runs FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from built_runs import TABLES, built
from demur.evaluation.fidelity import REFERENCE_MEMBERS, REFERENCE_SEED
from demur.evaluation.metrics import fidelity
from demur_export.c import integer
from demur_runtime import Predictor
from measuring import print_table

FORMATS = ("tflite-int8", "tflite-int16", "c-int")
FIDELITY_ROWS = 5000


def closeness(run):
    features, model = run.split.test.features, run.path / "model"
    some = np.random.default_rng(0).permutation(len(features))[:FIDELITY_ROWS]
    _, reference = run.teacher.moments(features[some], REFERENCE_MEMBERS, REFERENCE_SEED)
    exact = run.model.graph.run(features)
    in_float = fidelity(reference, exact.uncertainty[some])
    figures = {
        "Float: fidelity": f"{in_float:.4f}",
        "Float: rows declined": f"{exact.abstain.mean():.1%}",
    }
    for name in FORMATS:
        if name == "c-int":
            answer = integer.load(model / name)(features)
        else:
            answer = Predictor(model, name).predict(features)
        lost = in_float - fidelity(reference, answer.uncertainty[some])
        same = np.mean(answer.probability.argmax(axis=1) == exact.probability.argmax(axis=1))
        figures[f"`{name}`: fidelity lost"] = f"{lost:.4f}"
        figures[f"`{name}`: same class"] = f"{same:.2%}"
        figures[f"`{name}`: rows declined"] = f"{answer.abstain.mean():.1%}"
    for name in FORMATS[:2]:
        found = run.metrics["exports"][name]
        arena = found["details"]["tflite_micro"]["arena_bytes"]
        figures[f"`{name}`: file, kB"] = kilobytes(found["bytes"])
        figures[f"`{name}`: arena, kB"] = kilobytes(arena)
    return figures


def kilobytes(size):
    return "not measured" if size is None else f"{size / 1000:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="keeps the runs, and builds only absent ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.runs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        runs = {name: built(name, arguments.data, folder, FORMATS) for name in TABLES}
        columns = [closeness(run) for run in runs.values()]
        rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
        print_table(["", *runs], rows)


if __name__ == "__main__":
    main()
