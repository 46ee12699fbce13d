"""How the time and memory of a build, and of `demur predict`, grow with a synthetic table.

python benchmarks/scaling.py [--shrink N] [--only build|predict]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from demur.data.tables.writing import write_csv
from measuring import print_table, timed_demur

PAIRS = [((100_000, 20), (1_000_000, 20)), ((20_000, 100), (20_000, 1000))]  # rows, columns
PREDICTED_ROWS = (100_000, 10_000_000)
PREDICTED_COLUMNS = 10


def write_table(path, rows, columns):
    """Normal readings, a category, and two classes that follow from the first few readings."""
    random = np.random.default_rng(0)
    step = 2_000_000 // columns
    with path.open("wb") as file:
        for start in range(0, rows, step):
            x = random.normal(size=(columns - 1, min(step, rows - start))).round(4)
            score = x[0] * x[1] + x[2] + random.normal(0, 0.5, x.shape[1])
            block = {f"x{index}": values for index, values in enumerate(x)}
            block["site"] = random.choice(["north", "south", "west"], x.shape[1])
            block["label"] = (score > 0).astype(int)
            write_csv(pa.table(block), file, header=start == 0)
    return path


def builds(scratch, shrink):
    lines = []
    for pair in PAIRS:
        measured = []
        for rows, columns in pair:
            table = write_table(scratch / "table.csv", rows // shrink, columns)
            arguments = ("build", table, "--target", "label", "--out", scratch / "run", "--force")
            measured.append(timed_demur(*arguments))
            lines.append([f"{rows // shrink:,} × {columns:,}", *_shown(measured)])
    print_table(["A build of rows × columns", "Time", "Peak memory"], lines)


def predictions(scratch, shrink):
    table, run = write_table(scratch / "table.csv", 2000, PREDICTED_COLUMNS), scratch / "run"
    timed_demur("train", table, "--target", "label", "--out", run, "--force", "--epochs", 5)
    timed_demur("distill", run, "--student-rows", 2000)
    timed_demur("predict", run, table)  # compiles the model
    lines, measured = [], []
    for rows in PREDICTED_ROWS:
        write_table(table, rows // shrink, PREDICTED_COLUMNS)
        measured.append(timed_demur("predict", run, table, "--out", scratch / "answers.csv"))
        lines.append([f"{rows // shrink:,} × {PREDICTED_COLUMNS}", *_shown(measured)])
    print_table(["`predict` on rows × columns", "Time", "Peak memory"], lines)


def _shown(measured):
    """The last time and memory, and for a second measurement its ratio to the first."""
    seconds, gigabytes = measured[-1]
    ratios = [
        f" ({b / a:.1f}x)" * (len(measured) > 1)
        for a, b in zip(*measured[:1], measured[-1], strict=True)
    ]
    return f"{seconds:.0f} s{ratios[0]}", f"{gigabytes:.2f} GB{ratios[1]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="Divide all row counts by this.")
    parser.add_argument("--only", choices=["build", "predict"])
    arguments = parser.parse_args()
    for name, measure in (("build", builds), ("predict", predictions)):
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch), arguments.shrink)


if __name__ == "__main__":
    main()
