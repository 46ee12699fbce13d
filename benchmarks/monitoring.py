"""How soon the monitor notices real and planted drift, and how often it raises a false alarm.

python benchmarks/monitoring.py DATA_FOLDER [--runs FOLDER] [--only NAME ...] [--seed N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn import datasets

import demur
from demur.answering.predictions import feature_blocks
from demur_runtime.monitor import Monitor
from measuring import print_table

BLOCKS = (1, 20, 50)  # rows that stay together in resampling
RESAMPLED_ROWS = 100_000  # for each length of block
SHIFTED_ROWS, SHIFTED_COLUMNS = 1000, 12
# The monitor reads only the label, on which the student has no bearing.
QUICK_STUDENT = {"student_rows": 2000, "student_epochs": 1, "abstain_on": "uncertainty"}
GAS = {"target": "first", "drop": ("column2",)}
FILES = {
    "MAGIC": ("magic_gamma/magic04.data", {"target": "last"}),
    "Adult": ("adult/adult.data", {"target": "last"}),
    "Occupancy": ("occupancy/datatraining.txt", {"target": "Occupancy"}),
    "Dry bean (unseen)": ("dry_bean/Dry_Bean_Dataset.xlsx", {"target": "Class"}),
}


def awkward_table(rows, correlation, seed):
    """Heavy tails, a rare flag, counts, categories and missing values, with alike neighbours."""
    noise = np.random.default_rng(seed).normal(size=(rows, 9))
    z = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0).T
    columns = {
        "normal": z[0],
        "cauchy": z[1] / z[2],
        "lognormal": np.exp(2 * z[3] + z[0]),
        "flag": (z[4] > 2.2).astype(int),
        "count": np.exp(z[5]).astype(int),
        "kind": pd.cut(z[6], [-9, -2, -1, 0.5, 1.5, 9], labels=list("caebd")),
        "patchy": np.where(z[7] > 0.5, np.nan, z[0] + z[8]),
    }
    return pd.DataFrame(columns).assign(y=(z[0] + z[3] > 0.5).astype(int))


MADE = {
    "Wine (unseen)": lambda: datasets.load_wine(as_frame=True).frame.rename(
        columns={"target": "y"}
    ),
    "Awkward, 300 rows (unseen)": lambda: awkward_table(300, 0, seed=1),
    "Awkward, neighbours alike (unseen)": lambda: awkward_table(6000, 0.9, seed=2),
}
TABLES = ("Gas", "Gas, 15% set aside", "Sepsis", *FILES, *MADE)


def case(name, data, folder, random):
    """The table, its settings, a file of held-out rows if not the run's own, and later files."""
    table, batches = folder.with_suffix(".csv"), data / "gas_drift"
    if name in FILES:
        return data / FILES[name][0], FILES[name][1], None, {}
    if name in MADE:
        MADE[name]().to_csv(table, index=False)
        return table, {"target": "y"}, None, {}
    if name == "Sepsis":
        later = folder.with_suffix(".B.csv")
        for hospital, out in {"A": table, "B": later}.items():
            if not out.exists():
                records = data / f"sepsis2019/training_set{hospital}.tar.xz"
                demur.frame(records, out, framing="fixed-onset")
        return table, {"target": "label"}, None, {"hospital B": later}
    files = [batches / f"batch{number}.dat" for number in (1, 2, 3)]
    later = {f"batch {number}": batches / f"batch{number}.dat" for number in (4, 6, 8, 9)}
    if name == "Gas":
        return files, GAS, None, later
    rows = pd.concat([pd.read_csv(file, header=None) for file in files])
    aside, held_out = random.random(len(rows)) < 0.15, folder.with_suffix(".aside.csv")
    rows[~aside].to_csv(table, header=False, index=False)
    rows[aside].to_csv(held_out, header=False, index=False)
    return table, GAS, held_out, later


def false_alarms(model, features, block, random):
    """How often the alarm comes on, with a fresh monitor after each; and the closest call."""
    monitor, answers = Monitor(model.manifest, model.predict), labels(model, features)
    starts = random.integers(len(features), size=(RESAMPLED_ROWS // block, 1))
    rows = (starts + np.arange(block)).ravel() % len(features)
    alarms, closest = 0, 0.0
    while len(rows):
        sizes = np.abs(monitor.advance(features[rows[:500]], answers[rows[:500]])).max(axis=(1, 2))
        closest, taken = max(closest, sizes.max()), len(sizes)
        if sizes.max() > 1:
            alarms, taken = alarms + 1, np.argmax(sizes > 1) + 1
            monitor.reset()
        rows = rows[taken:]
    return alarms, closest


def labels(model, features):
    return model.graph.choose(model.graph.run(features).probability)


def delays(model, training, features, random):
    """Rows until the alarm, with each of some columns moved up and down by its deviation."""
    numeric, named = model.graph.encoding.numeric, 0
    found = []
    for column in numeric[:: 1 + (len(numeric) - 1) // SHIFTED_COLUMNS]:
        for sign in (1, -1):
            rows = features[random.integers(len(features), size=SHIFTED_ROWS)]
            rows[:, column] += sign * np.nanstd(training[:, column])
            monitor = Monitor(model.manifest, model.predict)
            alarms = (np.abs(monitor.advance(rows, labels(model, rows))) > 1).any(axis=(1, 2))
            found.append(alarms.argmax() + 1 if alarms.any() else np.inf)
            named += next(iter(monitor.moved), None) == model.schema.names[column]
    found = np.array(found)
    usual_and_slowest = (
        f"{each:.0f}" if np.isfinite(each) else f"over {SHIFTED_ROWS:,}"
        for each in (np.median(found), found.max())
    )
    counts = (f"{count} of {len(found)}" for count in (np.sum(found <= 500), named))
    return [*usual_and_slowest, *counts]


def measure(name, data, runs, seed):
    folder, random = runs / "-".join(name.lower().split()), np.random.default_rng(seed)
    table, settings, held_out, later = case(name, data, folder, random)
    if not (folder / "model").exists():
        demur.train(table, out=folder, seed=seed, force=True, **settings).distill(**QUICK_STUDENT)
    run = demur.open_run(folder)
    model, test = run.model, run.split.test
    features = test.features[np.argsort(test.numbers)]
    if held_out:
        features = np.concatenate([*feature_blocks([held_out], model.schema, None)])
    alarms, closest = zip(*(false_alarms(model, features, n, random) for n in BLOCKS), strict=True)
    shifts = delays(model, run.split.training.features, features, random)
    split = run.metrics["data"]["split"]
    drifts = [
        [name, title, demur.monitor(folder, file)["first_alarm_row"]]
        for title, file in later.items()
    ]
    return [name, split, len(features), *alarms, f"{max(closest):.2f}"], [name, *shifts], drifts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="a folder that keeps the runs")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = options.runs or Path(scratch)
        runs.mkdir(parents=True, exist_ok=True)
        results = [measure(name, options.data, runs, options.seed) for name in options.only]
    quiet, shifts, drifts = zip(*results, strict=True)
    print_table(["Training data", "Later rows", "First alarm, row"], [r for d in drifts for r in d])
    titles = ["Median delay, rows", "Longest delay, rows", "Within 500 rows", "Column named first"]
    print_table(["Table", *titles], shifts)
    alarms = [f"Alarms, blocks of {block}" for block in BLOCKS]
    print_table(["Table", "Split", "Held-out rows", *alarms, "Closest call"], quiet)


if __name__ == "__main__":
    main()
