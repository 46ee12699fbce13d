"""The sepsis study of the thesis on PhysioNet 2019, beside its published figures.

python benchmarks/sepsis_study.py DATA_FOLDER [--runs FOLDER] [--seeds N] [--only PART ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score
from xgboost import XGBClassifier

import demur
from demur.data.tables.rows import early_stopping_half
from demur.evaluation import metrics
from demur.model import rule_on_split
from demur.settings import DistillStep
from demur_runtime import Predictor
from measuring import print_table, timed_demur
from sepsis_utility import across_hospitals

THRESHOLD, MEMBERS = 0.1, 150
PUBLISHED = {  # Tables 10.1 and 10.2, with 1,760 positive stays
    "Thesis, Bayesian network": (0.873, 0.730, 0.026, 0.024),
    "Thesis, plain network": (0.833, 0.638, 0.040, 0.035),
}
# Members, decision threshold, limit; and in the thesis the rows that abstain and the missed cases,
# of 3,017 rows with 264 cases (Tables 11.1 to 11.7).
DISAGREEMENT = [
    (150, 0.5, 0.5, 0, 103),
    (5, 0.1, 0.0, 191, 70),
    (5, 0.1, 0.2, 74, 76),
    (5, 0.1, 0.4, 0, 82),
    (10, 0.5, 0.0, 99, 90),
    (10, 0.5, 0.2, 35, 98),
    (50, 0.9, 0.1, 51, 118),
    (150, 0.1, 0.0, 518, 53),
    (150, 0.2, 0.0, 365, 67),
    (150, 0.3, 0.0, 299, 71),
]
DEVIATION = [
    (5, 0.25, 0.09, 123, 87),
    (5, 0.25, 0.2, 42, 90),
    (10, 0.5, 0.1, 133, 87),
    (10, 0.5, 0.2, 45, 99),
    (50, 0.75, 0.08, 195, 88),
    (50, 0.75, 0.2, 51, 110),
]


def framings(data, folder):
    rows = []
    for framing in ("fixed-onset", "sliding", "sliding-sofa", "on-demand"):
        out, demand = folder / "framed.csv", ["--demand", "Lactate"] * (framing == "on-demand")
        arguments = [data / "training_setA.tar.xz", "--framing", framing, *demand, "--out", out]
        seconds, gigabytes = timed_demur("frame", *arguments)
        with out.open() as file:
            labels = [line[-2] for line in file]
        counts = [f"{labels.count(label):,}" for label in "01"]
        rows.append([framing, *counts, f"{seconds:.0f} s", f"{gigabytes:.1f} GB"])
    print_table(["Framing of set A", "Negative rows", "Positive rows", "Time", "Memory"], rows)


def seeded_runs(data, folder, seeds):
    table = folder / "fixed-onset.csv"
    if not table.exists():
        demur.frame(data / "training_setA.tar.xz", table, framing="fixed-onset")
    runs = []
    for out, seed in ((folder / f"seed{seed}", seed) for seed in range(seeds)):
        if not (out / "model/model.onnx").exists():
            run = demur.train(table, "label", out, seed=seed, force=True)
            run.distill(decision_threshold=THRESHOLD, max_dissent=0).export("onnx").evaluate()
        runs.append(demur.open_run(out))
    return runs


def quality(probability, labels):
    return (
        roc_auc_score(labels, probability[:, 1]),
        average_precision_score(labels, probability[:, 1]),
        metrics.expected_calibration_error(probability, labels),
        metrics.adaptive_calibration_error(probability, labels),
    )


def boosted(split):
    stopping = early_stopping_half(split.validation)
    trees = XGBClassifier(
        n_estimators=1000, max_depth=4, learning_rate=0.05, early_stopping_rounds=50, n_jobs=1
    )
    watched = [(stopping.features, stopping.labels)]
    trees.fit(split.training.features, split.training.labels, eval_set=watched, verbose=False)
    return trees.predict_proba(split.test.features)


def networks(runs):
    found = {}
    for run in runs:
        test, evaluation = run.split.test, run.metrics["evaluation"]
        exported = Predictor(run.path / "model", "onnx").predict(test.features).probability
        scores = {
            name: [evaluation[name.lower()][key] for key in ("auroc", "auprc", "ece", "ace")]
            for name in ("Teacher", "Plain")
        }
        scores["Exported model"] = quality(exported, test.labels)
        scores["XGBoost"] = quality(boosted(run.split), test.labels)
        for name, values in scores.items():
            found.setdefault(name, []).append(values)
    rows = [[name, *(f"{value:.3f}" for value in values)] for name, values in PUBLISHED.items()]
    for name, values in found.items():
        pairs = zip(np.mean(values, axis=0), np.std(values, axis=0, ddof=1), strict=True)
        rows.append([name, *(f"{mean:.3f} ± {spread:.3f}" for mean, spread in pairs)])
    print_table([f"Mean of {len(runs)} seeds", "AUROC", "AUPRC", "ECE", "ACE"], rows)
    guard = [run.metrics["evaluation"]["model"] for run in runs]
    stopped, caught = (
        np.mean([each[key] for each in guard])
        for key in ("guard_rate", "out_of_range_abstain_rate")
    )
    print(f"The range guard stops {stopped:.2%} of test rows; {caught:.1%} abstain out of range.\n")


def dissent(samples, threshold):
    share = (samples >= threshold).mean(axis=0)
    return np.minimum(share, 1 - share) - 1e-9


def abstention_studies(runs):
    tests = [run.split.test for run in runs]
    labels = np.concatenate([test.labels for test in tests])
    pairs = list(zip(runs, tests, strict=True))
    samples = np.hstack([r.teacher.sample_proba(t.features, MEMBERS, 1)[..., 1] for r, t in pairs])

    def outcome(abstain, called, probability):
        kept = labels[~abstain], probability[~abstain]
        missed = np.sum(~abstain & ~called & (labels == 1))
        areas = f"{average_precision_score(*kept):.3f}", f"{roc_auc_score(*kept):.3f}"
        return f"{abstain.mean():.1%}", f"{missed / labels.sum():.1%}", *areas

    ours = ["Abstain", f"Missed of {labels.sum()} cases", "AUPRC", "AUROC"]
    studies = {
        "Dissent": (DISAGREEMENT, dissent),
        "Deviation": (DEVIATION, lambda samples, _: samples.std(axis=0)),
    }
    for name, (cases, abstention_score) in studies.items():
        rows = []
        for members, threshold, limit, abstaining, missed in cases:
            drawn, mean = samples[:members], samples[:members].mean(axis=0)
            found = outcome(abstention_score(drawn, threshold) > limit, mean >= threshold, mean)
            rows.append(
                [
                    members,
                    threshold,
                    limit,
                    *found,
                    f"{abstaining / 3017:.1%}",
                    f"{missed / 264:.1%}",
                ]
            )
        print_table(
            ["Members", "Threshold", f"{name} limit", *ours, "Thesis: abstain", "Missed"], rows
        )

    answers = [Predictor(r.path / "model", "onnx").predict(t.features) for r, t in pairs]
    abstain, label, probability = (
        np.concatenate([getattr(answer, field) for answer in answers])
        for field in ("abstain", "label", "probability")
    )
    abstention_scores = np.concatenate(
        [
            r.model.graph.values(t.features, "abstention_score")[0][:, 0] - r.model.graph.threshold
            for r, t in pairs
        ]
    )
    voted, mean = dissent(samples, THRESHOLD) > 0, samples.mean(axis=0)
    as_many = abstention_scores > np.sort(abstention_scores)[np.sum(~voted) - 1]
    rows = [
        [f"{MEMBERS} members", *outcome(voted, mean >= THRESHOLD, mean)],
        ["One pass, same share abstaining", *outcome(as_many, label == 1, probability[:, 1])],
        ["One pass, as exported", *outcome(abstain, label == 1, probability[:, 1])],
    ]
    print_table([f"Threshold {THRESHOLD}, no dissent", *ours], rows)


def guaranteed_sensitivity(runs):
    """Each run's model under `--min-sensitivity 0.9`, with no new distilling."""
    rows, settings = [], DistillStep(min_sensitivity=0.9, decision_threshold=THRESHOLD)
    for seed, run in enumerate(runs):
        rule = rule_on_split(settings, run.model.schema, run.split, lambda run=run: run.teacher)
        model = demur.Model(run.model.schema, rule.compile(run.model.graph), rule)
        answer, ill = model.predict(run.split.test.features), run.split.test.labels == 1
        alarm = (answer.label == 1) & ~answer.abstain
        shares = (alarm | answer.abstain)[ill], alarm[ill], alarm[~ill], answer.abstain
        rows.append([seed, *(f"{each.mean():.1%}" for each in shares)])
    titles = ["Cases flagged or declined", "Cases flagged", "Others flagged", "All rows declined"]
    print_table(["Seed", *titles], rows)


def signs(runs):
    """How often the strongest column's sign is not that of setting the column to its mean."""
    rows = []
    for start in ("margin", "probability"):
        wrong = []
        for run in runs:
            teacher, features = run.teacher, run.split.test.features
            relevance = demur.explain(teacher, features, label=1, start=start).relevance
            strongest = np.abs(relevance).argmax(axis=1)
            inputs = teacher.encoding_.inputs(features)
            occluded = np.where(teacher.encoding_.input_columns == strongest[:, None], 0, inputs)
            before, after = (
                teacher.teacher_.moments(x, 200, 1)[0][:, 1] for x in (inputs, occluded)
            )
            wrong.append((before > after) != (relevance[range(len(features)), strongest] > 0))
        rows.append([f"`{start}`", f"{np.mean(np.concatenate(wrong)):.1%}"])
    print_table(["`--start`", "Signs against occlusion"], rows)


def main():
    parts = ("framing", "thesis", "hospitals")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="keep runs here, and build only what is absent")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    data = arguments.data / "sepsis2019"
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.runs or Path(scratch)
        folder.mkdir(exist_ok=True)
        if "framing" in arguments.only:
            framings(data, Path(scratch))
        if "thesis" in arguments.only:
            runs = seeded_runs(data, folder, arguments.seeds)
            networks(runs)
            abstention_studies(runs)
            guaranteed_sensitivity(runs)
            signs(runs)
        if "hospitals" in arguments.only:
            across_hospitals(data, folder)


if __name__ == "__main__":
    main()
