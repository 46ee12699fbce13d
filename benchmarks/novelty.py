"""Leaves each class out of training in turn, and counts how much of it each method declines.

python benchmarks/novelty.py DATA_FOLDER [--only NAME ...] [--seed N] [--quick]

Every method declines 5% of the ordinary test rows. MAGIC and Adult have two classes, so only their
errors are counted. For MNIST, the unknown rows are Fashion-MNIST.
"""

import argparse
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

import demur
from demur.evaluation.latency import one_row_timer, side_by_side
from demur.settings import Settings
from demur_export.devices import device_cost
from demur_export.job import UnsuitedError
from demur_export.quantization import quantized, smallest
from demur_runtime.backends.native import NativeBackend
from demur_runtime.graph import ABSTENTION_SCORE, NOVELTY, PROBABILITY, UNCERTAINTY
from demur_train.novelty import NOVELTY_SCORE

DECLINED = 0.05
MOST_UNKNOWN_ROWS = 3000
MOST_PEER_ROWS = 10_000  # on which the mixture is fitted
LEFT_OUT_AT_A_TIME = {"Dry bean": 1, "Letter": 4, "Gas": 1, "Shuttle": 1, "Digits": 1}
QUICK_STUDENT = {"student_rows": 20_000, "student_epochs": 20}
TABLES = (*LEFT_OUT_AT_A_TIME, "MAGIC", "Adult", "MNIST")


def load(name, data):
    """Features as a data frame, and labels."""
    if name == "Digits":
        X, y = load_digits(return_X_y=True)
        return pd.DataFrame(X).add_prefix("column"), y
    if name == "MNIST":
        arrays = np.load(data / "mnist/mnist.npz")
        return pixels(arrays["x_train"]), arrays["y_train"]
    if name == "Dry bean":
        table, target = (
            pd.read_excel(data / "dry_bean/Dry_Bean_Dataset.xlsx", engine="calamine"),
            -1,
        )
    else:
        pattern, separator, target = {
            "Letter": ("letter/*.data", ",", 0),
            "Gas": ("gas_drift/*.dat", ",", 0),
            "Shuttle": ("shuttle/*.trn", " ", -1),
            "MAGIC": ("magic_gamma/*.data", ",", -1),
            "Adult": ("adult/*.data", ",", -1),
        }[name]
        parts = (pd.read_csv(f, sep=separator, header=None) for f in sorted(data.glob(pattern)))
        table = pd.concat(parts, ignore_index=True).add_prefix("column")
    y = table.pop(table.columns[target]).to_numpy()
    return table.drop(columns="column1") if name == "Gas" else table, y  # the concentration


def pixels(images):
    return pd.DataFrame(images.reshape(len(images), -1)).add_prefix("pixel")


def cases(name, data):
    """The case's name, the known rows and their labels, and the unknown rows."""
    X, y = load(name, data)
    if name == "MNIST":
        fashion = np.load(data / "fashion_mnist/fashion_mnist_test.npz")["x_test"]
        yield "Fashion-MNIST", X, y, pixels(fashion)
    elif name not in LEFT_OUT_AT_A_TIME:
        yield "none", X, y, X[:0]
    else:
        classes, step = np.unique(y), LEFT_OUT_AT_A_TIME[name]
        for left_out in np.split(classes, range(step, len(classes), step)):
            unknown = np.isin(y, left_out)
            yield ",".join(map(str, left_out)), X[~unknown], y[~unknown], X[unknown]


def peer_scores(teacher, X, y, rows, seed):
    """Each peer's score for `rows`. The last two see the standardised inputs."""
    ensemble = demur.BayesianClassifier("ensemble", hidden=teacher.hidden, random_state=seed)
    known, inputs = (teacher.encoding_.inputs(teacher.features(each)) for each in (X, rows))
    components = min(2 * len(np.unique(y)), len(known) // 200)
    mixture = GaussianMixture(components, reg_covar=1e-2, max_iter=30, random_state=seed)
    return {
        "teacher": teacher.moments(rows, 100)[1].max(axis=1),
        "ensemble": ensemble.fit(X, y).moments(rows)[1].max(axis=1),
        "mixture": -mixture.fit(known[:MOST_PEER_ROWS].astype(float)).score_samples(inputs),
        "neighbour": NearestNeighbors(n_neighbors=1).fit(known).kneighbors(inputs)[0][:, 0],
    }


def costs(model, features):
    """The time of a row in C and the flash of `c-int`, over those of the model without novelty."""
    graph = model.graph
    bare = model.rule.compile(replace(graph, nodes=graph.nodes_for(PROBABILITY, UNCERTAINTY)))
    graphs = {"with": graph, "without": bare}
    backends = {key: NativeBackend(each) for key, each in graphs.items()}
    timers = {key: one_row_timer(each, features[:256]) for key, each in backends.items()}
    times = [each["median_us"] for each in side_by_side(timers, rows=1).values()]
    jobs = (replace(model, graph=each).export_job(Settings()) for each in graphs.values())
    flash = [device_cost(smallest(job).graph, "cortex-m4").flash_bytes for job in jobs]
    return {"time": times[0] / times[1], "flash": flash[0] / flash[1]}


def measure(name, X, y, unknown, seed, student, first):
    """For each method, the share of the unknown rows and of the model's errors that it declines."""
    X, test, y, truth = train_test_split(X, y, test_size=0.2, random_state=seed)
    unknown = unknown.sample(min(len(unknown), MOST_UNKNOWN_ROWS), random_state=seed)
    rows, images = pd.concat([test, unknown]), name == "MNIST"
    teacher = demur.BayesianClassifier(random_state=seed, **({"hidden": (128,)} if images else {}))
    model = demur.distill(teacher := teacher.fit(X, y), X, **student)
    answer, features = model.predict(rows), teacher.features(rows)
    score, novelty = (
        each[:, 0] for each in model.graph.values(features, ABSTENTION_SCORE, NOVELTY_SCORE)
    )
    guarded = model.graph.encoding.declines(features)
    odds = np.sort(np.log(answer.probability.astype(float).clip(1e-300)))
    scores = {
        "demur": np.where(guarded, np.finfo(float).max, score),
        NOVELTY: novelty,
        "confidence": np.logaddexp.reduce(odds[:, :-1], axis=1) - odds[:, -1],
        **(peer_scores(teacher, X, y, rows, seed) if name in LEFT_OUT_AT_A_TIME else {}),
    }
    wrong = answer.label[: len(test)] != truth
    declined = {
        method: each > np.quantile(each[: len(test)], 1 - DECLINED)
        for method, each in scores.items()
    }
    declined["own threshold"] = answer.abstain
    if first:
        yield {"method": "demur", **costs(model, features)}
        job = model.export_job(Settings())
        with suppress(UnsuitedError):
            declined["int8"] = quantized(job, 8).graph.run(features).abstain
            declined["float"] = answer.abstain
    for method, flags in declined.items():
        ordinary, odd = flags[: len(test)], flags[len(test) :]
        yield {
            "method": method,
            "ordinary": ordinary.mean(),
            "unknown": odd.mean() if len(odd) else np.nan,
            "errors": ordinary[wrong].sum(),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="Distill briefly in left-out cases.")
    arguments = parser.parse_args()
    found = []
    for name in arguments.only:
        for number, (case, X, y, unknown) in enumerate(cases(name, arguments.data)):
            print(name, case, file=sys.stderr)
            student = QUICK_STUDENT if arguments.quick and name in LEFT_OUT_AT_A_TIME else {}
            each = measure(name, X, y, unknown, arguments.seed, student, first=number == 0)
            found += [{"table": name, "case": case, **figures} for figures in each]
    show(pd.DataFrame(found))


def show(found):
    is_rounded = found.method.isin(["int8", "float"])
    found, rounded = found[~is_rounded], found[is_rounded]

    def by_table(values, how="mean"):
        return found.pivot_table(values, "table", "method", how, sort=False)

    unknown, errors = by_table("unknown"), by_table("errors", "sum")
    left_out = found[found.table.isin(LEFT_OUT_AT_A_TIME)].groupby("method").unknown
    unknown.loc["Mean of the cases"], unknown.loc["Worst case"] = left_out.mean(), left_out.min()
    errors = errors.div(errors["confidence"], axis=0).drop(index="MNIST", errors="ignore")
    errors.loc["Mean of the tables"] = errors.mean()
    print("Unknown rows declined, %", (100 * unknown).round(1).to_string(), sep="\n")
    print("\nErrors caught, against confidence", errors.round(2).to_string(), sep="\n")
    own = 100 * by_table("ordinary")["own threshold"]
    print("\nOrdinary rows that the model's own threshold declines, %", own.round(1), sep="\n")
    cost = found.groupby("table", sort=False)[["time", "flash"]].first()
    print("\nIn each table's first case, against no novelty", cost.round(2), sep="\n")
    shares = rounded.pivot_table(["ordinary", "unknown"], "table", "method", sort=False)
    print("\nDeclined there in float and in int8, %", (100 * shares).round(1), sep="\n")


if __name__ == "__main__":
    main()
