import copy

import numpy as np
import pytest

from demur.data.tables.rows import Rows
from demur.report.attention import findings
from demur.report.leakage import find_leaks
from demur_runtime.schema import Column, Schema

SCHEMA = Schema((Column("a"),), ("no", "yes"))
COSTLY = "The budget costs much accuracy"
SOUND = {
    "evaluation": {
        "rows": 1000,
        "majority_share": 0.6,
        "rule": {"max_error": 0.1},
        "fidelity": 0.97,
        "teacher": {"accuracy": 0.9},
        "model": {
            "accuracy": 0.9,
            "auroc": 0.95,
            "intervals": {"accuracy": [0.88, 0.92], "auroc": [0.93, 0.97]},
            "ece": 0.01,
            "abstain_rate": 0.05,
            "answered_accuracy": 0.92,
            "guard_rate": 0.0,
            "flagged_or_declined": 0.89,
            "confusion": [[540, 30, 30], [45, 335, 20]],
        },
    },
    "exports": {"c-int": {"not_run": None, "details": {"same_class": 1, "uncertainty_r2": 0.99}}},
}


def titles(place=None, value=None, has_costs=False):
    metrics = section = copy.deepcopy(SOUND)
    if place:
        *parents, last = place.split(".")
        for name in parents:
            section = section[name]
        section[last] = value
    return [finding.title for finding in findings(metrics, SCHEMA, [], has_costs)]


def test_a_sound_run_needs_no_attention():
    assert titles() == titles("evaluation.rule", {"abstain_rate": 0.1}) == []
    assert titles("budget", {"rmse": 10.5, "unconstrained": {"rmse": 10}}) == []
    assert titles("fpga", {"evaluation": {"model": {"accuracy": 0.89}}}) == []


@pytest.mark.parametrize(
    ("place", "value", "title"),
    [
        ("evaluation.fidelity", 0.7, "Weak fidelity"),
        ("evaluation.fidelity", None, "Fidelity cannot be measured"),
        ("evaluation.majority_share", 0.89, "The model is no better than the majority class"),
        ("evaluation.teacher.accuracy", 0.95, "The model is less accurate than its teacher"),
        ("evaluation.rows", 40, "Only 40 test rows"),
        ("evaluation.model.ece", 0.12, "The probabilities are poorly calibrated"),
        ("evaluation.model.answered_accuracy", None, "The model abstains on every test row"),
        ("evaluation.model.accuracy", 0.93, "Abstaining does not lower the error"),
        ("evaluation.rule.max_error", 0.07, "The test rows exceed --max-error"),
        ("evaluation.rule.min_sensitivity", 0.9, "The test rows fall short of --min-sensitivity"),
        ("evaluation.model.confusion", [[679, 0, 0], [4, 0, 317]], "A class is hardly ever found"),
        (
            "evaluation.model.confusion",
            [[850, 20, 30], [27, 53, 20]],
            "The answers are often wrong for a class",
        ),
        ("evaluation.model.guard_rate", 0.3, "Many test rows lie outside the training data"),
        ("evaluation.rule", {"abstain_rate": 0.3}, "The rule declines far fewer rows than asked"),
        ("budget", {"accuracy": 0.87, "unconstrained": {"accuracy": 0.9}}, COSTLY),
        ("budget", {"rmse": 12, "unconstrained": {"rmse": 10}}, COSTLY),
        ("fpga", {"evaluation": {"model": {"accuracy": 0.87}}}, COSTLY),
        ("not_exported", {"hls4ml": "too fine"}, "The hls4ml export was left out"),
        ("exports.c-int.not_run", "no compiler", "The c-int export was not checked"),
        ("exports.c-int.details.same_class", 0.9, "Rounding changes the answers of c-int"),
    ],
)
def test_each_weakness_is_named(place, value, title):
    assert titles(place, value) == [title]


@pytest.mark.parametrize(
    ("majority", "title"),
    [
        (0.2, "The test rows come from too few groups"),
        (0.89, "The model is no better than the majority class"),
    ],
)
def test_a_clear_gain_on_two_people_is_not_called_no_better(majority, title):
    metrics = copy.deepcopy(SOUND)
    metrics["evaluation"] |= {"groups": 2, "majority_share": majority}
    metrics["evaluation"]["model"]["intervals"]["accuracy"] = [0.06, 1.0]
    assert [finding.title for finding in findings(metrics, SCHEMA, [], False)] == [title]


def test_under_costs_the_ranking_is_judged_and_not_the_accuracy():
    assert titles("evaluation.majority_share", 0.95, has_costs=True) == []
    assert titles("evaluation.model.intervals.auroc", [0.48, 0.6], has_costs=True)


def leaks(columns, labels, categories=None):
    rows = Rows(np.column_stack(columns).astype(np.float32), labels)
    training, held_out = map(rows.take, np.split(np.arange(len(rows)), [len(rows) * 3 // 4]))
    return find_leaks(training, held_out, np.array(categories or [0] * len(columns)))


@pytest.mark.parametrize("classes", [2, 26])
def test_copies_of_the_label_are_found_and_useful_columns_are_not(classes):
    random = np.random.default_rng(0)
    labels, noise = random.integers(classes, size=3000), random.normal(size=3000)
    shuffled = random.permutation(classes)[labels]
    columns = [noise, labels + noise / 2, shuffled + noise / 20, shuffled, np.arange(3000)]
    found = leaks(columns, labels, [0, 0, 0, classes, 0])
    assert sorted(each.column for each in found) == [2, 3]


def test_a_gap_can_give_the_label_away():
    labels = np.random.default_rng(0).integers(2, size=400)
    assert leaks([np.where(labels, np.nan, 1.0)], labels)[0].precision == 1


def test_a_column_that_betrays_part_of_a_rare_class_is_found():
    random = np.random.default_rng(0)
    labels = (random.random(8000) < 0.05).astype(int)
    hours = random.uniform(0, 60, 8000) + 100 * labels * (random.random(8000) < 0.4)
    (found,) = leaks([random.normal(size=8000) + labels, hours], labels)
    assert (found.column, found.rare_class) == (1, 1)
    assert found.recall == pytest.approx(0.4, abs=0.1)
