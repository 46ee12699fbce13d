"""A convolutional teacher on the hourly readings, beside XGBoost on the thesis's deltas.

    python benchmarks/sepsis_hourly.py DATA [--seeds 5]

The rows and the splits are those of sepsis_study.py, and all models see the same 12 hours.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import demur
from demur.data.examples import shaped_schema
from demur.data.loading import load_training_data
from demur.data.patients.settings import FrameSettings
from demur.data.patients.stays import read_cohort
from demur.data.tables.rows import Split, early_stopping_half
from demur.settings import Settings, validated
from measuring import print_table
from sepsis_study import boosted

HOURS = 12


def hourly_windows(records, table):
    """Rows × hours × channels: each column's latest reading, then whether a signal was measured.

    Until its first reading in the window, a column has that reading; with none, it is missing.
    """
    cohort = read_cohort(records, FrameSettings())
    readings = {stay.patient: stay.readings for stay in cohort.stays}
    ends = zip(table.patient, table.prediction_time + 1, strict=True)
    windows = np.stack([readings[patient][end - HOURS : end] for patient, end in ends])
    by_hour = pd.DataFrame(windows.swapaxes(0, 1).reshape(HOURS, -1))
    filled = by_hour.ffill().bfill().to_numpy().reshape(HOURS, len(table), -1).swapaxes(0, 1)
    measured = ~np.isnan(windows[..., : len(cohort.windows.signals)])
    channels = np.concatenate([filled, measured], axis=2, dtype=np.float32)
    return channels[..., ~np.isnan(channels).all(axis=(0, 1))]  # one signal is never recorded


def hourly_split(split, windows):
    """The same rows as windows, in which a missing value is the training rows' median."""
    usual = np.nan_to_num(np.nanmedian(windows[split.training.numbers - 1, -1], axis=0))
    features = np.where(np.isnan(windows), usual, windows).reshape(len(windows), -1)
    return Split(*(replace(rows, features=features[rows.numbers - 1]) for rows in split.parts))


def convolutional(split, shape, seed):
    schema, stopping = (
        shaped_schema(shape, (0, 1), target=""),
        early_stopping_half(split.validation),
    )
    teacher = demur.BayesianClassifier().fit_rows(schema, split.training, stopping, seed)
    return teacher.predict_proba(split.test.features.reshape(-1, *shape))


def figures(path, windows, seed):
    settings = validated(Settings, {"target": "label", "seed": seed})
    split = load_training_data([path], settings, settings.chosen_network).split
    hourly = hourly_split(split, windows)
    answers = {
        "Convolutional teacher, hourly readings": convolutional(hourly, windows.shape[1:], seed),
        "XGBoost, deltas": boosted(split),
    }
    return {name: roc_auc_score(split.test.labels, each[:, 1]) for name, each in answers.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    records = arguments.data / "sepsis2019/training_setA.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "fixed-onset.csv"
        windows = hourly_windows(records, demur.frame(records, path, framing="fixed-onset").table)
        found = pd.DataFrame([figures(path, windows, seed) for seed in range(arguments.seeds)])
    rows = [[name, *(f"{x:.3f}" for x in (*each, each.mean()))] for name, each in found.items()]
    print_table(["AUROC", *(f"Seed {seed}" for seed in found.index), "Mean"], rows)
