"""Does the column of highest variance hold the uncertainty? Also times explanations and reports.

python benchmarks/explanations.py DATA_FOLDER [--runs DIR]

These are the checks of "Explaining Predictive Uncertainty in Bayesian Neural Networks with
Layer-Wise Relevance Propagation", over many rows: one column of each is zeroed or flipped.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import demur
from built_runs import built
from measuring import print_table, timed_demur

ROWS = 3000
MOST_UNCERTAIN = 300
MEMBERS = 200  # that measure uncertainty; none of them explains, or chooses the rows
CHANGES = {"Zeroed": 0, "Flipped": -1}  # factors on a column's network inputs
STARTS = ("probability", "one", "margin")


def choices(teacher, features):
    """For each way to choose, a column of each row."""
    inputs, columns = teacher.encoding_.inputs(features), teacher.encoding_.input_columns
    lots = np.zeros(features.shape)
    np.add.at(lots.T, columns, np.abs(inputs.T))
    # A column that is 0 already cannot be neutralised, so chance does not get one.
    lots = (lots > 0) * np.random.default_rng(0).random(lots.shape)
    chosen = {}
    for start in STARTS:
        why = demur.explain(teacher, features, start=start)
        chosen[f"Highest variance, `{start}`"] = why.variance.argmax(axis=1)
        if start != "one":
            chosen[f"Most relevant, `{start}`"] = np.abs(why.relevance).argmax(axis=1)
    return dict(sorted(chosen.items())) | {"Random": lots.argmax(axis=1)}


def effects(teacher, features):
    """The change in mean uncertainty, with its standard error over rows."""
    inputs, columns = teacher.encoding_.inputs(features), teacher.encoding_.input_columns

    def uncertainty(each):
        return teacher.teacher_.moments(each, MEMBERS, seed=1)[1].max(axis=1)

    before, found = uncertainty(inputs), {}
    for way, chosen in choices(teacher, features).items():
        for change, factor in CHANGES.items():
            after = uncertainty(np.where(columns == chosen[:, None], factor * inputs, inputs))
            moved = 100 * (after - before) / before.mean()
            error = moved.std(ddof=1) / len(moved) ** 0.5
            found[change, way] = f"{moved.mean():+.1f} ± {error:.1f}"
    return found


def steadiness(teacher, features):
    """How often other members name the same column as the most relevant."""
    found = {}
    for start in STARTS:
        one, other = (demur.explain(teacher, features, start=start, seed=seed) for seed in (0, 3))
        same = np.abs(one.relevance).argmax(axis=1) == np.abs(other.relevance).argmax(axis=1)
        found[(f"`{start}`",)] = f"{same.mean():.0%}"
    return found


def costs(run, scratch):
    teacher = run.teacher
    features = np.resize(run.split.test.features, (ROWS, teacher.n_features_in_))
    calls = (
        lambda: demur.explain(teacher, features),
        lambda: teacher.sample_proba(features, 20),
        lambda: teacher.moments(features, 20),
    )
    seconds = np.empty((5, len(calls)))
    for turn, place in np.ndindex(seconds.shape):
        start = time.process_time()
        calls[place]()
        seconds[turn, place] = time.process_time() - start
    explaining, double, single = seconds.min(axis=0)
    page = scratch / "report.html"
    return {
        (f"Explaining {ROWS:,} rows",): f"{1000 * explaining:.0f} ms",
        ("Against the members' forward passes in float64",): f"{explaining / double:.1f}x",
        ("Against those in float32",): f"{explaining / single:.1f}x",
        ("`demur report`",): f"{timed_demur('report', run.path, '--out', page)[0]:.1f} s",
        ("The page",): f"{page.stat().st_size / 1e6:.2f} MB",
    }


def print_side_by_side(titles, by_table):
    keys = sorted(next(iter(by_table.values())), key=lambda key: key[0] == "Flipped")
    rows = [[*key, *(found[key] for found in by_table.values())] for key in keys]
    print_table([*titles, *by_table], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="keeps the runs, and builds only what is absent")
    parser.add_argument("--times-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.runs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        runs = {name: built(name, arguments.data, folder) for name in ("Sepsis", "Adult", "MNIST")}
        print_side_by_side(["Cost"], {n: costs(run, Path(scratch)) for n, run in runs.items()})
        if arguments.times_only:
            return
        uncertain, ordinary = {}, {}
        for name, run in runs.items():
            features = run.split.test.features[:ROWS]
            order = np.argsort(-run.teacher.moments(features, 100, seed=2)[1].max(axis=1))
            uncertain[name] = run.teacher, features[order[:MOST_UNCERTAIN]]
            ordinary[name] = run.teacher, features[:1000]
        for title, rows in (("Most uncertain rows", uncertain), ("Ordinary rows", ordinary)):
            found = {name: effects(*pair) for name, pair in rows.items()}
            print_side_by_side([title, "Column"], found)
        found = {name: steadiness(*pair) for name, pair in uncertain.items()}
        print_side_by_side(["Same most relevant column"], found)


if __name__ == "__main__":
    main()
