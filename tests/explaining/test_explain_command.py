import io
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import demur
from demur.cli import explain_files, main
from demur.explaining import diagrams


def explain(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["explain", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def test_the_table_holds_every_rows_explanation_whatever_the_blocks(built, table, monkeypatch):
    monkeypatch.setattr(explain_files, "_CELLS_IN_A_BLOCK", 2000)
    result, rows = explain(built.path, table, "--start", "one"), pd.read_csv(table)
    written = pd.read_csv(io.StringIO(result.stdout))
    why = demur.explain(built.model, rows, start="one")
    assert written["row"].tolist() == list(range(1, len(rows) + 1))
    assert written["label"].tolist() == why.label.tolist()
    pd.testing.assert_frame_equal(
        written.filter(like="value_"), rows.drop(columns="state").add_prefix("value_"), False
    )
    np.testing.assert_allclose(written.filter(like="relevance_"), why.relevance, rtol=1e-6)
    np.testing.assert_allclose(written.filter(like="variance_"), why.variance, rtol=1e-6)
    total = written.filter(like="relevance_").sum(axis=1) + written["remainder"]
    np.testing.assert_allclose(total, 1, atol=1e-3)
    assert [line.split()[0] for line in result.stderr.splitlines()[1:]] == list(why.ranking().index)


def test_one_row_is_printed_with_its_values_and_drawn(built, table, tmp_path):
    text = explain(built.path, table, "--row", 7, "--out", tmp_path / "why.svg").stdout
    row = pd.read_csv(table).iloc[6]
    why = demur.explain(built.teacher, row)
    for title, sizes in (("answer", np.abs(why.relevance[0])), ("uncertainty", why.variance[0])):
        first = text.split(f"Behind the {title}")[1].splitlines()[1].split()
        assert first[0] == why.columns[sizes.argmax()]
    assert re.search(rf"heat +{row['heat']} +{re.escape(f'{why.relevance[0, 0]:+.3f}')}", text)
    assert f"heat = {row['heat']}" in (tmp_path / "why.svg").read_text()


def test_the_diagram_has_a_mark_for_each_member(built, table):
    why = demur.explain(built.teacher, pd.read_csv(table)[:3])
    _, members, means = why.plot_row(2).axes[0].lines
    assert sorted(members.get_xdata()) == sorted(why.of_members(2).relevance.ravel())
    assert len(members.get_xdata()) == 20 * 4
    assert sorted(means.get_xdata()) == sorted(why.relevance[2])


def test_the_plots_have_a_page_for_each_column(built, table, tmp_path):
    explain(built.path, table, "--out", tmp_path / "why.csv", "--plots", tmp_path / "why.pdf")
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "why.pdf").read_bytes())) == 3 + 4


def test_the_models_label_is_explained_also_under_costs(run, table):
    opened, rows = demur.open_run(run), pd.read_csv(table)
    opened.distill(mistake_costs={"failing": 20}, student_rows=1000, student_epochs=1)
    answer = opened.model.predict(rows)
    assert (answer.label != demur.explain(opened.teacher, rows).label).mean() > 0.05
    written = pd.read_csv(io.StringIO(explain(run, table).stdout))
    assert written["label"].tolist() == answer.label.tolist()
    assert demur.explain(opened.model, rows).label.tolist() == answer.label.tolist()


def test_the_plots_by_value_can_keep_to_confident_true_positives(
    built, table, monkeypatch, tmp_path
):
    rows, drawn = pd.read_csv(table), []
    monkeypatch.setattr(diagrams, "write_overview", lambda *given: drawn.extend(given))
    explain(built.path, table, "--plots", tmp_path / "why.pdf", "--true-positives", 0.9)
    chances = built.teacher.sample_proba(rows, 20).mean(axis=0)
    own = chances[range(len(rows)), np.searchsorted(built.teacher.classes_, rows.state)]
    assert 100 < np.sum(own >= 0.9) < len(drawn[0].output)
    assert sorted(drawn[1].values.heat.round(3)) == sorted(
        rows.heat[own >= 0.9].astype("f4").round(3)
    )


def test_a_cart_student_adds_its_path_and_contributions(run, table):
    model = demur.open_run(run).distill(student="cart", student_rows=1000, student_epochs=1).model
    rows = pd.read_csv(table)
    text = explain(run, table, "--row", 1).stdout
    path = demur.explain_student(model, rows[:1]).path(0)
    assert path
    assert all(split.test in text for split in path)
    written = pd.read_csv(io.StringIO(explain(run, table).stdout))
    total = written["student_base"] + written.filter(like="contribution_").sum(axis=1)
    answer = model.predict(rows)
    expected = answer.uncertainty[range(len(rows)), answer.probability.argmax(axis=1)]
    assert np.mean(np.abs(total - expected) < 1e-5) > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--row", 0], "has 1,500 rows; count them from 1"),
        (["--row", 1501], "has 1,500 rows"),
        (["--row", 1, "--out", "why.csv"], "end its name in .png or .svg or .pdf"),
        (["--row", 1, "--plots", "why.pdf"], "--plots is for all rows"),
        (["--true-positives", 0.9], "chooses the rows for --plots"),
        (["--label", "broken"], 'no class "broken"'),
    ],
)
def test_bad_options_are_refused_and_write_nothing(
    built, table, options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert message in explain(built.path, table, *options, exit_code=1).stderr
    assert not list(tmp_path.iterdir())


def test_the_data_and_the_run_are_never_overwritten(built, table):
    assert "overwrite" in explain(built.path, table, "--out", table, exit_code=1).stderr
    inside = built.path / "metrics.json"
    assert "files of the run" in explain(built.path, table, "--out", inside, exit_code=1).stderr
