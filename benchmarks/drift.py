"""Trains on the first three batches of the gas sensors, and follows them as they drift.

python benchmarks/drift.py DATA_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import demur
from measuring import print_table

TRAINING_BATCHES = (1, 2, 3)
LATER_BATCHES = (4, 5, 6, 8, 9)
ABSTAIN_RATE = 0.05
MEMBERS = 1000


def read(data, *batches):
    """Sensor readings and gases. The second column is the concentration, which no sensor gives."""
    files = [data / "gas_drift" / f"batch{number}.dat" for number in batches]
    table = pd.concat([pd.read_csv(file, header=None) for file in files])
    return table.iloc[:, 2:].to_numpy(), table[0].to_numpy(dtype=str)


def cells(right, uncertainty, abstain):
    answered = f"{right[~abstain].mean():.1%}" if not abstain.all() else "none"
    mean_uncertainty = uncertainty.max(axis=1).mean()
    return [f"{right.mean():.1%}", f"{mean_uncertainty:.3f}", f"{abstain.mean():.1%}", answered]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    X, y = read(data, *TRAINING_BATCHES)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.15, stratify=y, random_state=0)
    teacher = demur.BayesianClassifier().fit(X, y)
    model = demur.distill(teacher, X, y, abstain_rate=ABSTAIN_RATE)
    # The teacher abstains by its uncertainty, at the same rate on the same rows.
    _, usual = teacher.moments(model.rule.evidence.held_out, MEMBERS)
    threshold = np.quantile(usual.max(axis=1), 1 - ABSTAIN_RATE)

    batches = {"1 to 3, held out": (X_test, y_test)} | {n: read(data, n) for n in LATER_BATCHES}
    rows = []
    for name, (readings, gases) in batches.items():
        mean, spread = teacher.moments(readings, MEMBERS)
        declined = teacher.encoding_.declines(teacher.features(readings))
        taught = teacher.classes_[mean.argmax(axis=1)] == gases
        answer = model.predict(readings)
        sampled = cells(taught, spread, declined | (spread.max(axis=1) > threshold))
        distilled = cells(answer.label == gases, answer.uncertainty, answer.abstain)
        rows += [[name, len(gases), "teacher", *sampled], ["", "", "model", *distilled]]
    figures = ("Accuracy", "Uncertainty", "Abstains", "Accuracy where it answers")
    print_table(["Batch", "Rows", "Of the", *figures], rows)


if __name__ == "__main__":
    main()
