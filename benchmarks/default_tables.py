"""Trains and distills with default settings on many tables, and prints how well each went.

python benchmarks/default_tables.py DATA_FOLDER [--sepsis FRAMED.csv] [--only NAME ...]
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from demur import BayesianClassifier
from demur.data.tables.dataset import load_dataset
from demur.data.tables.rows import early_stopping_half
from demur.evaluation.metrics import fidelity
from demur.evaluation.probes import shifted
from demur.settings import DataSettings
from demur_train.settings import StudentSettings
from demur_train.students.distilling import distill_graph
from measuring import print_table

MEMBERS = 2000
MOST_ROWS = 3000  # on which the teacher is sampled
KTAS_HINDSIGHT = (
    "Error_group",
    "mistriage",
    "KTAS_RN",
    "Diagnosis in ED",
    "Disposition",
    "Length of stay_min",
    "KTAS duration_min",
)
FILES = {
    "MAGIC": ("magic_gamma/magic04.data", "last", ()),
    "Adult": ("adult/adult.data", "last", ()),
    "Bank marketing": ("bank_marketing/bank-additional-full.csv", "y", ("duration",)),
    "Letter": ("letter/letter-recognition.data", "first", ()),
    "Shuttle": ("shuttle/shuttle.trn", "last", ()),
    "Occupancy": ("occupancy/datatraining.txt", "Occupancy", ()),
    "Dry bean": ("dry_bean/Dry_Bean_Dataset.xlsx", "Class", ()),
    "KTAS": ("ktas_triage/data.csv", "KTAS_expert", KTAS_HINDSIGHT),
    "Gas, batch 6": ("gas_drift/batch6.dat", "first", ("column2",)),
}


def uneven_columns():
    """A rare class, and skewed columns whose scales span twelve orders of magnitude."""
    X, y = datasets.make_classification(
        8000, 24, n_informative=10, n_classes=3, weights=[0.8, 0.18], random_state=1
    )
    X[:, ::3] = np.exp(X[:, ::3] / 2)
    return X * np.logspace(-6, 6, 24), y


# The defaults were chosen without those that are marked as unseen.
MADE = {
    "Digits": lambda: datasets.load_digits(return_X_y=True),
    "Breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "Six clusters": lambda: datasets.make_classification(
        5000, 30, n_informative=12, n_classes=6, random_state=0
    ),
    "Wine (unseen)": lambda: datasets.load_wine(return_X_y=True),
    "Moons (unseen)": lambda: datasets.make_moons(1000, noise=0.25, random_state=0),
    "Hastie (unseen)": lambda: datasets.make_hastie_10_2(12_000, random_state=0),
    "Shells (unseen)": lambda: datasets.make_gaussian_quantiles(
        n_samples=4000, n_features=6, n_classes=4, random_state=0
    ),
    "Uneven columns (unseen)": uneven_columns,
}


def load(name, data, sepsis=None):
    if name == "Sepsis":
        return load_dataset(sepsis, DataSettings(target="label", drop=("patient",)))
    if name in FILES:
        file, target, drop = FILES[name]
        return load_dataset(data / file, DataSettings(target=target, drop=drop))
    X, y = MADE[name]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(path, index=False)
        return load_dataset(path, DataSettings(target="y"))


def figures(dataset):
    training, validation, test = (
        getattr(dataset.split, part) for part in ("training", "validation", "test")
    )
    teacher = BayesianClassifier().fit_rows(
        dataset.schema, training, early_stopping_half(validation), 0
    )
    encoding = teacher.encoding_
    graph = distill_graph(
        teacher.teacher_, encoding, training.features, settings=StudentSettings(), seed=0
    )
    rows = test.features[:MOST_ROWS]
    moved = shifted(rows, training.features, encoding)
    (mean, spread), (_, moved_spread) = (teacher.moments(X, MEMBERS, 1) for X in (rows, moved))
    probability, uncertainty, *_ = graph.run(rows)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mlp = MLPClassifier(teacher.hidden, random_state=0)
        mlp.fit(encoding.inputs(training.features), training.labels)
    accuracy = np.mean(graph.run(test.features).probability.argmax(axis=1) == test.labels)
    return {
        "Fidelity": fidelity(spread, uncertainty),
        "Shifted": fidelity(moved_spread, graph.run(moved).uncertainty),
        "Same class, %": 100 * np.mean(probability.argmax(axis=1) == mean.argmax(axis=1)),
        "Accuracy, %": 100 * accuracy,
        "Above the MLP's": 100
        * (accuracy - mlp.score(encoding.inputs(test.features), test.labels)),
        "Uncertainty, shifted / not": moved_spread.mean() / spread.mean(),
        "Guard trips, %": 100 * encoding.declines(test.features).mean(),
        "Head / classifier": graph.macs.student / graph.macs.classifier,
    }


def cells(values):
    return [f"{value:.{3 if index < 2 else 2}f}" for index, value in enumerate(values)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sepsis", type=Path, help="a table that `demur frame` wrote")
    parser.add_argument("--only", nargs="+", choices=[*FILES, "Sepsis", *MADE])
    options = parser.parse_args()
    rows, table = [], []
    for name in options.only or [*FILES, *["Sepsis"] * bool(options.sepsis), *MADE]:
        dataset = load(name, options.data, options.sepsis)
        found = figures(dataset)
        table.append(list(found.values()))
        rows.append([name, len(dataset.split.test), *cells(table[-1])])
        print(*rows[-1], file=sys.stderr)
    for name, summary in {"Median": np.median, "Lowest": np.min, "Highest": np.max}.items():
        rows.append([f"**{name}**", "", *cells(summary(table, axis=0))])
    print_table(["Table", "Test rows", *found], rows)


if __name__ == "__main__":
    main()
