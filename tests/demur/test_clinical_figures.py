"""The figures that a clinical study reports: for each class, in subgroups, and on new rows only."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score

import demur
import synthetic
from demur.cli import main
from demur.data.tables.rows import Rows, Split
from demur.data.tables.subgroups import read_subgroups
from demur.evaluation.classification import tables
from demur.evaluation.classification.calibration import calibration_line
from demur.evaluation.classification.outcomes import Classified, class_errors_by_share_answered
from demur.evaluation.intervals import share
from demur.evaluation.new_rows import used_in_training


def command(*arguments, exit_code=0):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def risks(rows, slope=1.0, shift=0.0, seed=0):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-1, 1.5, rows)
    labels = (random.random(rows) < expit(slope * log_odds + shift)).astype(int)
    return np.column_stack([expit(-log_odds), expit(log_odds)]), labels, log_odds


@pytest.mark.parametrize("positive", [0, 1])
def test_a_tests_figures_are_scikit_learns_on_the_answered_rows(positive):
    probability, labels, log_odds = risks(800)
    answers, declined = probability.argmax(axis=1), np.abs(log_odds) < 0.4
    rows = Rows(probability, labels)
    figures = Classified(rows, probability, answers, declined, (0, 1), positive).figures()
    answered = labels[~declined], answers[~declined]
    assert [figures[key] for key in ("sensitivity", "specificity", "ppv", "npv")] == pytest.approx(
        [
            score(*answered, pos_label=label)
            for score in (recall_score, precision_score)
            for label in (positive, 1 - positive)
        ]
    )
    with_abstentions = np.where(declined, 2, answers)
    recalls = recall_score(labels, with_abstentions, labels=[0, 1], average=None)
    assert [each["recall"] for each in figures["classes"]] == pytest.approx(recalls)
    for key, hits in (("abstain_rate", declined), ("answered_error", np.not_equal(*answered))):
        exact = binomtest(hits.sum(), len(hits)).proportion_ci()
        assert figures["intervals"][key] == pytest.approx(list(exact))


@pytest.mark.parametrize("groups", [3, 6, 30])
def test_the_interval_of_a_share_holds_with_few_groups_that_differ(groups):
    random, units = np.random.default_rng(0), np.repeat(np.arange(groups), 50)
    held = []
    for _ in range(400):
        hits = random.random(len(units)) < random.beta(6, 2, groups)[units]
        low, high = share(hits, np.ones_like(hits), units).interval
        held.append(low <= 0.75 <= high)
    assert 0.92 <= np.mean(held) <= 0.995


def test_it_is_said_where_groups_are_too_few_for_an_interval():
    hits, one_group = np.arange(50) < 20, np.zeros(50, int)
    assert share(hits, np.ones_like(hits), one_group) == (0.4, None)
    assert tables.intervals_in_words({"rows": 50, "groups": 1}).startswith("none")
    words = tables.intervals_in_words({"rows": 50, "groups": 4, "grouping": "time"})
    assert "only 4 stretches of time; none for AUROC" in words


def test_the_calibration_line_is_the_likeliest_one():
    probability, labels, log_odds = risks(2000, slope=0.6, shift=0.4)

    def loss(intercept, slope):
        return -log_expit((2 * labels - 1) * (intercept + slope * log_odds)).sum()

    found = calibration_line(probability, labels, np.arange(2000), 1)
    slope = minimize(lambda each: loss(*each), [0, 1]).x[1]
    intercept = minimize(lambda each: loss(each[0], 1), [0]).x[0]
    assert found["calibration_slope"].value == pytest.approx(slope, abs=1e-3)
    assert found["calibration_intercept"].value == pytest.approx(intercept, abs=1e-3)


def test_the_calibration_lines_intervals_hold_also_for_repeated_rows():
    held, units = [], np.repeat(np.arange(300), 3)
    for seed in range(150):
        probability, labels, _ = risks(300, seed=seed)
        slope, intercept = calibration_line(probability[units], labels[units], units, 1).values()
        held.append([low < true < high for true, (_, (low, high)) in ((1, slope), (0, intercept))])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_each_class_has_its_error_at_each_share_answered():
    score, labels = np.array([4.0, 1, 2, 2]), np.array([1, 0, 1, 1])
    wrong = np.array([True, False, True, False])
    errors = class_errors_by_share_answered(score, wrong, labels, 2, np.array([0.25, 0.5, 1]))
    np.testing.assert_allclose(errors, [[0, 0, 0], [np.nan, 0.5, 2 / 3]])


def test_numbers_are_cut_at_their_quartiles_and_rare_text_is_pooled():
    ages = read_subgroups(pd.Series([*range(20, 101), None], name="age"), ())
    assert ages.names == ("under 40", "40 to under 60", "60 to under 80", "80 or more", "(missing)")
    assert np.bincount(ages.indexes).tolist() == [20, 20, 20, 21, 1]
    wards = read_subgroups(pd.Series(["east"] * 9 + ["west"] * 9 + ["Ada's"], name="ward"), ())
    assert wards.names == ("east", "west", "(any other)")


def test_rows_that_are_equal_by_chance_are_still_new():
    def draw(seed):
        features = np.random.default_rng(seed).integers(3, size=(600, 3)).astype(np.float32)
        return Rows(features, np.zeros(600, int), numbers=np.arange(1, 601))

    split = Split(*map(draw(0).take, np.split(np.arange(600), [420, 510])))
    assert not used_in_training(draw(1), split).any()
    assert used_in_training(draw(0), split).tolist() == [True] * 510 + [False] * 90


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A run for a table with an unlabelled row, and with a column that is no input."""
    folder, table = tmp_path_factory.mktemp("study"), synthetic.machines(1200)
    table["state"] = np.where(table.state == "failing", "ill", "well")
    table["sex"] = np.random.default_rng(0).choice(["female", "male"], len(table))
    table.loc[3, "state"] = None
    table.to_csv(folder / "table.csv", index=False)
    settings = {"drop": "sex", "hidden": (8,), "epochs": 20, "student_rows": 1000}
    run = demur.train(folder / "table.csv", "state", folder / "run", **settings)
    return run.distill(positive="ill", student_epochs=2), table


def test_predictions_and_subgroups_are_those_of_the_users_own_rows(study, tmp_path):
    run, table = study
    out = tmp_path / "answers.csv"
    text = command("evaluate", run.path, "--by", "sex,heat", "--predictions", out).stdout
    written, figures = pd.read_csv(out), demur.open_run(run.path).metrics["evaluation"]
    rows = table.iloc[written.row - 1]
    answer = run.model.predict(rows)
    assert len(written) == len(run.split.test)
    assert written.true_label.tolist() == rows.state.tolist()
    np.testing.assert_allclose(written.probability_ill, answer.probability[:, 0], atol=1e-5)
    for found, sex in zip(figures["subgroups"]["sex"], ("female", "male"), strict=True):
        counted = (rows.sex == sex) & (rows.state == "ill") & ~answer.abstain
        assert (found["name"], found["rows"]) == (sex, (rows.sex == sex).sum())
        assert found["sensitivity"] == pytest.approx((answer.label[counted] == "ill").mean())
    assert len(figures["subgroups"]["heat"]) == 4
    assert "By sex" in text and 'Positive  class "ill"' in text and "Recall" in text


def test_the_report_has_the_subgroups_and_names_no_costs_that_were_never_set(
    study, tmp_path, monkeypatch
):
    monkeypatch.setattr("demur.report.page._drawn", lambda *_: {})
    run = demur.open_run(shutil.copytree(study[0].path, tmp_path / "run"))
    figures = run.distill(decision_threshold=0.99).evaluate(by="sex")
    page = " ".join(run.report().read_text(encoding="utf-8").split())
    assert "<th>By sex</th><th>female</th><th>male</th>" in page
    assert f"{figures['model']['classes'][0]['answered_error']:.1%} in class &#34;ill&#34;" in page
    assert "The answers are often wrong for a class" in page
    assert "decision threshold of 0.99" in page and "chosen costs" not in page


def test_training_rows_of_another_file_are_left_out_and_counted(study, tmp_path):
    run, table = study
    trained = len(run.split.training) + len(run.split.validation)
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "all.csv", index=False)
    arguments = ["evaluate", run.path, tmp_path / "all.csv"]
    figures, own = json.loads(command(*arguments, "--by", "sex", "--json").stdout), run.evaluate()
    assert figures["training_rows_left_out"] == trained
    assert figures["model"]["confusion"] == own["model"]["confusion"]
    assert sum(each["rows"] for each in figures["subgroups"]["sex"]) == own["rows"]
    assert f"{trained:,} rows that served to train" in command(*arguments).stdout
    table.iloc[run.split.training.numbers - 1].to_csv(tmp_path / "all.csv", index=False)
    assert "served to train this run" in command(*arguments, exit_code=1).stderr


def test_bad_requests_are_refused_by_cause(study):
    run = study[0].path
    assert 'did you mean "sex"' in command("evaluate", run, "--by", "sexx", exit_code=1).stderr
    inside = ["--predictions", run / "metrics.json"]
    assert "files of the run" in command("evaluate", run, *inside, exit_code=1).stderr
    own_data = ["--predictions", run.parent / "table.csv"]
    assert "would overwrite" in command("evaluate", run, *own_data, exit_code=1).stderr


def test_a_format_1_run_has_each_classs_figures_in_its_report(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format_1/integers/run"
    run = demur.open_run(shutil.copytree(stored, tmp_path / "run"))
    counts = run.metrics["evaluation"]["model"]["confusion"][0]
    table = tables.class_table(run.metrics["evaluation"]["model"], run.model.schema.classes)
    assert table.rows[0][1:4] == [
        str(sum(counts)),
        *(f"{count / sum(counts):.1%}" for count in (counts[0], counts[-1])),
    ]
    with pytest.raises(demur.DemurError, match="kept no row numbers"):
        run.evaluate(predictions=tmp_path / "answers.csv")
