"""How often the error guarantee fails over many resamples, and how many rows it answers.

    python benchmarks/error_guarantee.py RUN=LIMIT [RUN=LIMIT ...]

The rows of a run that training never saw stand for the population. Each resample draws rows from
it to fit the rule, whose true error and share answered are then read off the whole population.
The baseline is a threshold on the model's confidence, certified by the same test.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import demur
from demur.data.tables.rows import unseen_half
from demur_train.abstention import rule_for
from demur_train.abstention.guarantee import certified_threshold
from demur_train.settings import AbstentionSettings


def resampled(run, limit, resamples):
    """For our rule and for confidence alone: the share answered and its error, by resample."""
    model, unseen = run.model, unseen_half(run.split.validation)
    features = np.concatenate([unseen.features, run.split.test.features])
    labels = np.concatenate([unseen.labels, run.split.test.labels])
    graph = replace(model.graph, costs=None)
    (probability,) = graph.values(features, "probability")
    wrong, abstention_score = (
        probability.argmax(axis=1) != labels,
        np.log1p(1e-12 - probability.max(axis=1)),
    )
    passing = ~graph.encoding.declines(features)
    random, outcomes = np.random.default_rng(0), []
    for _ in range(resamples):
        first, second = random.integers(len(labels), size=(2, len(unseen)))
        evidence = replace(
            model.rule.evidence,
            settings=AbstentionSettings(max_error=limit),
            held_out=features[first],
            held_out_labels=labels[first],
            unseen=features[second],
            unseen_labels=labels[second],
        )
        try:
            ours = ~rule_for(evidence).compile(graph).run(features).abstain
        except demur.DemurError:
            ours = np.zeros(len(labels), bool)
        first, second = first[passing[first]], second[passing[second]]
        cut = certified_threshold(
            abstention_score[first],
            wrong[first],
            abstention_score[second],
            wrong[second],
            limit,
            0.1,
        )
        theirs = passing & (abstention_score <= (-np.inf if cut is None else cut))
        outcomes.append([(a.mean(), wrong[a].sum() / max(a.sum(), 1)) for a in (ours, theirs)])
    return np.array(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="RUN=LIMIT")
    parser.add_argument("--resamples", type=int, default=300)
    arguments = parser.parse_args()
    print("| Run | Limit | Limit broken | Refused | Answered | By confidence alone | Difference |")
    print("|---" * 7 + "|")
    for case in arguments.cases:
        path, limit = case.rsplit("=", 1)
        outcomes = resampled(demur.open_run(path), float(limit), arguments.resamples)
        (ours, error), (theirs, _) = outcomes.transpose(1, 2, 0)
        gain = 100 * (ours - theirs)
        print(
            f"| {Path(path).name} | {float(limit):.1%} | {np.mean(error > float(limit)):.1%} "
            f"| {np.mean(ours == 0):.1%} | {ours.mean():.1%} | {theirs.mean():.1%} "
            f"| {gain.mean():+.2f} ± {gain.std() / len(gain) ** 0.5:.2f} points |",
            flush=True,
        )


if __name__ == "__main__":
    main()
