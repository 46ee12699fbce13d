import re

import pytest
from click.testing import CliRunner

import synthetic
from demur import wording
from demur.cli import main, summaries
from demur.settings import Settings
from demur_train.settings.abstention import RULES

ESTIMATE = {"luts": 4470, "classifier_luts": 1152, "flip_flops": 1336, "latency_cycles": 11}


def test_help_puts_each_option_under_its_heading():
    text = CliRunner().invoke(main, ["build", "--help"]).stdout
    _, *parts = re.split(r"^(\w+):$", text, flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    places = {"Options": "--out", "Table": "--target", "Teacher": "--from"}
    places |= {"Student": "--student", "Abstention": "--max-error"}
    places |= {"Microcontroller": "--max-flash", "Export": "--to"}
    assert list(sections) == list(places) and "DATA" not in sections["Options"]
    for title, flag in places.items():
        assert f"\n  {flag} " in sections[title]


def test_a_guarantee_is_stated_with_its_conditions():
    own = wording.rule_in_words({"max_error": 0.02}, Settings(confidence=0.95))
    assert own.endswith("within 2%, with 95% confidence")
    imported = wording.rule_in_words({"max_error": 0.02}, Settings(from_=["network.onnx"]))
    assert imported.endswith("if the network was not trained on this table")


def test_one_channel_is_not_called_columns(capsys):
    data = {f"{part}_rows": 10 for part in ("training", "validation", "test")}
    data |= {"classes": ["a", "b"], "target": "y", "unlabelled_rows": 0, "left_out": {}}
    data |= {"columns": ["level"], "spatial_shape": [49, 10], "hop": None}
    summaries.show_data(data, is_imported=False)
    assert '1 channel, 2 classes in "y"' in capsys.readouterr().out


def test_each_rule_has_words_of_its_own():
    assert len({wording.rule_in_words({name: 0.1}, Settings()) for name in RULES}) == len(RULES)


@pytest.mark.parametrize(
    ("report", "line"),
    [
        ({"luts": 3952, "flip_flops": 1347, "cells": {}}, "3,952 LUTs, 1,347 flip-flops"),
        ({"luts": 90, "flip_flops": 8, "megahertz": 78.2}, "90 LUTs, 8 flip-flops, 78 MHz"),
        ({"CSynthesisReport": {}}, "in metrics.json"),
    ],
)
def test_what_synthesis_counted_stands_below_the_estimate(capsys, report, line):
    summaries.show_fpga(ESTIMATE | {"synthesis": {"tool": "A tool", **report}})
    estimate, counted = capsys.readouterr().out.strip().splitlines()
    assert "4,470 LUTs" in estimate and counted == f"Synthesis {line}, by A tool"


def test_evaluating_says_when_the_model_fails_on_the_rows(built, tmp_path):
    rows = synthetic.machines(150, seed=1)
    rows.assign(state=rows.state.to_numpy()[::-1]).to_csv(tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(main, ["evaluate", str(built.path), str(tmp_path / "rows.csv")])
    assert "Attention The model is no better than the majority class." in result.stdout
