import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import demur
from demur.cli import main
from demur.data.loading import load_training_data
from demur.settings import DataSettings
from demur_runtime import DemurError

PLACES = {"a": (0, 0), "b": (8, 0), "c": (8, 8), "d": (0, 8), "e": (4, 4)}


def table(path, classes, rows=100, seed=0):
    labels = np.tile(list(classes), rows)
    points = np.array([PLACES[each] for each in labels])
    points = points + np.random.default_rng(seed).standard_normal(points.shape)
    pd.DataFrame(points, columns=["x", "z"]).assign(kind=labels).to_csv(path, index=False)
    return path


def loaded(path, **settings):
    return load_training_data([path], DataSettings(target="kind", **settings), "auto")


def test_an_unknown_class_is_in_no_part_of_the_split_and_the_others_keep_their_rows(tmp_path):
    dataset = loaded(table(tmp_path / "t.csv", "abcd"), unknown=("B",))
    split, (unknown,) = dataset.split, dataset.split.unknown
    assert dataset.schema.classes == ("a", "c", "d")
    assert (unknown.name, len(unknown.features)) == ("b", 100)
    assert len(split.training) + len(split.validation) + len(split.test) == 300
    for rows in (split.training, split.validation, split.test):
        expected = np.array([PLACES[each] for each in "acd"])[rows.labels]
        assert np.abs(rows.features - expected).max() < 4


def test_a_class_of_the_test_file_alone_may_be_unknown(tmp_path):
    test = table(tmp_path / "test.csv", "abe", rows=20, seed=1)
    split = loaded(table(tmp_path / "t.csv", "ab"), test=test, unknown=("e",)).split
    assert (len(split.test), len(split.unknown[0].features)) == (40, 20)


@pytest.mark.parametrize(
    ("unknown", "message"), [(("q",), 'no row has the class "q"'), (("a", "b"), "two classes")]
)
def test_unknown_classes_that_cannot_be_are_refused(tmp_path, unknown, message):
    with pytest.raises(DemurError, match=message):
        loaded(table(tmp_path / "t.csv", "abc"), unknown=unknown)


def test_evaluate_says_how_much_of_each_unknown_class_is_declined(tmp_path):
    data, later = table(tmp_path / "t.csv", "abcd", 200), table(tmp_path / "l.csv", "abcde", 50, 1)
    run = demur.train(data, "kind", tmp_path / "run", unknown="c", hidden=(16,), epochs=60)
    run.distill(student_rows=4000, student_epochs=20)
    shown = CliRunner().invoke(main, ["evaluate", str(run.path)], catch_exceptions=False).stdout
    for text in ("Verdict", "Unknown class c", "By confidence alone", "The threshold is rough"):
        assert text in shown
    rows = pd.read_csv(later)
    caught = run.evaluate(later, unknown="e")["against_confidence"]["unknown"]
    assert {each["class"]: each["rule"] for each in caught} == {
        name: run.model.predict(rows[rows.kind == name]).abstain.mean() for name in "ce"
    }
    assert min(each["rule"] for each in caught) > 0.8
    with pytest.raises(DemurError, match='was trained on the class "a"'):
        run.evaluate(later, unknown="a,e")
    with pytest.raises(DemurError, match="give a file"):
        run.evaluate(unknown="e")
