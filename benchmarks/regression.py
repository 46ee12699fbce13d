"""Regression under the defaults: the six usual tables on their standard splits, and C-MAPSS.

    python benchmarks/regression.py tables FOLDER --splits 3 --out results.jsonl
    python benchmarks/regression.py cmapss FOLDER --seed 1
    python benchmarks/regression.py groups RUN

For `tables`, FOLDER holds NAME.npz with x, y and test_mask (splits × rows). Each finished run is
a line of --out, so a stopped benchmark goes on where it was. For `cmapss`, it holds train.csv.xz
and test.csv.xz of the set FD001, with the columns engine, cycle and remaining. RUN is a
regression that was built with --group.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

import demur
from demur.data.signals.windows import read_log
from demur_train.abstention.conformal import conformal_factor

# RMSE and log-likelihood of MC dropout with a grid search, from the repository of Gal and
# Ghahramani (2016).
PUBLISHED = {
    "yacht": (0.67, -1.25),
    "concrete": (4.82, -2.93),
    "energy": (0.54, -1.21),
    "wine": (0.62, -0.93),
    "power": (4.01, -2.80),
    "protein": (4.27, -2.87),
}
CAP, WINDOW = 125, 30


def one_split(folder: Path, name: str, split: int, scratch: Path) -> dict:
    arrays = np.load(folder / f"{name}.npz")
    table = pd.DataFrame(arrays["x"]).add_prefix("x").assign(target=arrays["y"])
    tested = arrays["test_mask"][split].astype(bool)
    table[~tested].to_csv(scratch / "train.csv", index=False)
    table[tested].to_csv(scratch / "test.csv", index=False)
    # The standard splits are random ones, though some tables' rows are in the order of a design.
    settings = {"task": "regression", "test": scratch / "test.csv", "split": "random"}
    run = demur.train(scratch / "train.csv", "target", scratch / "run", seed=split, **settings)
    figures = run.distill().evaluate()
    found = {key: figures["model"][key] for key in ("rmse", "log_likelihood", "coverage", "width")}
    found |= {"teacher_rmse": figures["teacher"]["rmse"], "fidelity": figures["fidelity"]}
    return {"table": name, "split": split, **found, **boosted_trees(run)}


def boosted_trees(run: demur.Run) -> dict:
    """MAPIE's split-conformal interval, on the same training, validation and test rows."""
    training, validation, test = run.split.training, run.split.validation, run.split.test
    mapie = SplitConformalRegressor(HistGradientBoostingRegressor(random_state=0), prefit=False)
    mapie.fit(training.features, training.targets)
    mapie.conformalize(validation.features, validation.targets)
    low, high = mapie.predict_interval(test.features)[1][..., 0].T
    inside = (low <= test.targets) & (test.targets <= high)
    return {"mapie_coverage": float(inside.mean()), "mapie_width": float(np.mean(high - low))}


def tables(folder: Path, splits: range, names: list[str], out: Path) -> None:
    done = [*map(json.loads, out.read_text().splitlines())] if out.exists() else []
    for split in splits:
        for name in names:
            has_split = split < len(np.load(folder / f"{name}.npz")["test_mask"])
            if has_split and (name, split) not in [(each["table"], each["split"]) for each in done]:
                with tempfile.TemporaryDirectory() as scratch:
                    done.append(one_split(folder, name, split, Path(scratch)))
                out.write_text("".join(json.dumps(each) + "\n" for each in done))
    results = pd.DataFrame(done).groupby("table")
    means = results.mean().assign(split=results.size()).rename(columns={"split": "splits"})
    published = pd.DataFrame(PUBLISHED, ["published_rmse", "published_log_likelihood"]).T
    print(means.join(published).round(3).T.to_string())


def cmapss(folder: Path, seed: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for part in ("train", "test"):
            log = pd.read_csv(folder / f"{part}.csv.xz")
            log["remaining"] = log["remaining"].clip(upper=CAP)
            log.to_csv(scratch / f"{part}.csv", index=False)
        settings = {"task": "regression", "group": "engine", "window": WINDOW, "seed": seed}
        run = demur.train(scratch / "train.csv", "remaining", scratch / "run", **settings).distill()
        held_out = run.evaluate()
        read, _ = read_log(scratch / "test.csv", run.model.schema)
    last = log.groupby("engine").tail(1)
    windows = [x[np.isin(rows["last_row"], last.index + 1)] for x, rows in read.batches()]
    answer, truth = run.model.predict(np.concatenate(windows)), last["remaining"].to_numpy()
    errors = (f"{name} {held_out[name]['rmse']:.2f}" for name in ("model", "teacher"))
    print(f"RMSE on all windows of the training file's held-out engines: {', '.join(errors)}")
    print(f"coverage there: {held_out['model']['coverage']:.3f}")
    print(f"fidelity there: {held_out['fidelity']:.3f}")
    print(f"RMSE at {len(truth)} last cycles: {np.sqrt(np.mean((answer.value - truth) ** 2)):.2f}")
    print(f"coverage: {np.mean((answer.low <= truth) & (truth <= answer.high)):.2f}")
    print(f"width: {np.mean(answer.high - answer.low):.1f}; abstains: {answer.abstain.mean():.2f}")


def groups(run: demur.Run, draws: int = 500) -> None:
    """How the 90% interval varies with which of the held-out groups calibrate and which test."""
    rows = run.split.validation.followed_by(run.split.test)
    answer = run.model.predict(rows.features)
    widths = answer.high - answer.low
    scores = 2 * np.abs(rows.targets - answer.value) / widths
    count, random = len(np.unique(run.split.validation.groups)), np.random.default_rng(0)
    found = []
    for _ in range(draws):
        chosen = np.isin(rows.groups, random.permutation(np.unique(rows.groups))[:count])
        factor = conformal_factor(scores[chosen], 0.9, rows.groups[chosen])
        inside = pd.Series(scores[~chosen] <= factor)
        of_a_group = inside.groupby(rows.groups[~chosen]).mean().mean()
        found.append((inside.mean(), of_a_group, factor * widths[~chosen].mean()))
    table = pd.DataFrame(found, columns=["coverage of rows", "of a group", "width"])
    print(table.describe(percentiles=[0.05, 0.95]).round(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", "cmapss", "groups"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--first", type=int, default=0, help="the split to start at")
    parser.add_argument("--tables", nargs="+", default=list(PUBLISHED))
    parser.add_argument("--out", type=Path, default=Path("regression.jsonl"))
    parser.add_argument("--seed", type=int, default=0, help="for cmapss")
    given = parser.parse_args()
    if given.what == "tables":
        tables(
            given.folder, range(given.first, given.first + given.splits), given.tables, given.out
        )
    elif given.what == "groups":
        groups(demur.open_run(given.folder))
    else:
        cmapss(given.folder, given.seed)
