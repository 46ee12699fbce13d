"""Reproduces the tables of "Learning to Estimate Epistemic Uncertainty in Neural Networks".

python benchmarks/paper_tables.py DATA_FOLDER [--quick] [--runs FOLDER]
"""

import argparse
import json
import math
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import paper_data
from measuring import print_table
from paper_fold import FOLDS, REFERENCE_MEMBERS, REGRESSORS, SHARES_REMOVED, Fold

QUICK_ROWS = 3000
TITLES = {
    "reference": "The reference",
    "head": "`head`",
    "cart": "`cart`",
    "cart-each": "`cart`, each class",
    "cart-all": "`cart`, all classes",
    "mlp": "`mlp`",
    "mlp-each": "`mlp`, each class",
    "mlp-all": "`mlp`, all classes",
    "xgboost": "`xgboost`",
    "xgboost-each": "`xgboost`, each class",
    "defaults-cart": "`cart`, defaults",
    "defaults-mlp": "`mlp`, defaults",
    "defaults-xgboost": "`xgboost`, defaults",
    "samples-10": "10 samples",
    "samples-30": "30 samples",
    "samples-100": "100 samples",
    "propagation": "Variance propagation",
}


def measure(name, options, folder):
    table = paper_data.load(name, options.data)
    estimators = [
        each
        for each in TITLES
        if (each in paper_data.PUBLISHED[name] or each.partition("-")[0] not in REGRESSORS)
        and (not options.only or {each, each.partition("-")[0]} & set(options.only))
    ]
    for number in range(options.folds):
        fold = Fold(name, table, options.data, options.dropout, number, folder / f"fold{number}")
        for estimator in estimators:
            print(f"{name}, fold {number + 1}: {estimator}", file=sys.stderr)
            fold.measure(estimator, options.rows)


def report(name, dropout, folder):
    """Print the mean over all the folds that `folder` holds."""
    results = defaultdict(list)
    for path in folder.glob("fold*/*.json"):
        figures = json.loads(path.read_text())
        results[list(TITLES).index(figures["estimator"]), figures["rows"] or 0].append(figures)
    groups = [folds for _, folds in sorted(results.items())]
    members = REFERENCE_MEMBERS[name]
    print(f"## {name}: dropout {dropout:g}, against {members:,} members\n")
    heads = ["Folds", "R²", "Mean absolute error", "Rank distance", "Added multiply-adds"]
    heads += ["R² on Fashion-MNIST"] * (name == "MNIST")
    estimates = [folds for folds in groups if folds[0]["estimator"] != "reference"]
    fits = [row for folds in estimates for row in _fit_rows(name, folds)]
    print_table(["Estimate", *heads], fits)
    rows = [
        [_title(folds), *(f"{each:.1%}" for each in _mean(folds, "accuracy"))] for folds in groups
    ]
    print_table(
        ["Accuracy without the most uncertain", *(f"{s:.0%}" for s in SHARES_REMOVED)], rows
    )


def _fit_rows(name, folds):
    cells = [f"{_mean(folds, figure):.3f}" for figure in ("fidelity", "error", "rank_distance")]
    macs = _mean(folds, "macs")
    cells.append(f"{macs:,.0f}" if macs else "trees")
    if name == "MNIST":
        cells.append(f"{_mean(folds, 'fashion_fidelity'):.3f}")
    yield [_title(folds), str(len(folds)), *cells]
    if published := paper_data.PUBLISHED[name].get(folds[0]["estimator"]):
        yield ["… as published", "", *(f"{each:.3f}" for each in published), *[""] * len(cells[3:])]


def _title(folds):
    rows = folds[0]["rows"]
    return TITLES[folds[0]["estimator"]] + (f", from {rows:,} rows" if rows else "")


def _mean(folds, figure):
    return np.mean([fold[figure] for fold in folds], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("--quick", action="store_true", help=f"the same as --folds 1 --rows {QUICK_ROWS}")
    add("--tables", nargs="+", choices=paper_data.TEACHERS, default=list(paper_data.TEACHERS))
    add("--folds", type=int, choices=range(FOLDS + 1), default=FOLDS, help="how many to run")
    add("--rows", type=int, default=math.inf, help="most rows for the paper's students")
    add(
        "--only",
        nargs="+",
        choices=[*TITLES, "defaults", "samples"],
        help="the estimates to measure",
    )
    add("--dropout", type=float, default=0.5, help="the paper does not state its rate")
    add("--runs", type=Path, help="keeps teachers and figures; the tables show all that it holds")
    options = parser.parse_args()
    if options.quick:
        options.folds, options.rows = 1, QUICK_ROWS
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.tables:
            folder = (options.runs or Path(scratch)) / f"{name}-dropout-{options.dropout:g}"
            measure(name, options, folder)
            report(name, options.dropout, folder)


if __name__ == "__main__":
    main()
