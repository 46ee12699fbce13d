import numpy as np
import pandas as pd
import pytest

import demur
import synthetic
from demur.data.tables.columns import infer_column, is_free_text
from demur_runtime.schema import UNKNOWN_CATEGORY


def column_of(counts, name="field", groups=None):
    values = pd.Series(np.repeat([*counts], [*counts.values()]), name=name)
    return infer_column(values, groups=groups)


def test_a_rare_kind_is_not_named_and_an_unknown_kind_stays_unknown():
    column = column_of({"Acme": 200, "Bolt": 5, "Cog": 4})
    assert column.categories == ("Acme", "Bolt")
    assert column.index("Cog") == column.index("Dyn") == UNKNOWN_CATEGORY


@pytest.mark.parametrize(
    ("name", "rare"),
    [
        ("field", [f"x{i}" for i in range(30)]),
        ("field", ["ann@example.org"]),
        ("field", ["rang her about the leak"]),
        ("nurse_notes", ["dizzy"]),
    ],
)
def test_a_new_value_in_free_text_joins_the_rare_ones(name, rare):
    column = column_of({"ok": 300, "checked": 200} | dict.fromkeys(rare, 1), name)
    assert column.categories == ("checked", "ok", "(any other)")
    assert column.index(rare[0]) == column.index("never seen") == 2


def test_a_value_that_one_group_holds_is_not_named():
    groups = np.arange(100) // 10
    assert column_of({"north": 50, "south": 40, "Ann's": 10}, groups=groups).categories == (
        "north",
        "south",
    )
    assert is_free_text(column_of({f"name {i}": 10 for i in range(10)}, groups=groups))


@pytest.mark.parametrize("seed", range(10))
def test_no_named_value_has_fewer_than_five_rows_or_one_group(seed):
    random = np.random.default_rng(seed)
    values = pd.Series([f"v{i}" for i in random.zipf(1.5, 200)], name="field")
    groups = random.integers(2, size=200) * (random.random(200) < 0.3)
    for name in set(infer_column(values, groups=groups).categories) - {"(any other)"}:
        assert (values == name).sum() >= 5 and len(set(groups[values == name])) == 2


def test_no_private_cell_or_folder_reaches_a_run(tmp_path):
    frame = synthetic.machines(200).assign(
        subject=np.arange(200) // 10,
        carer=[f"secret carer {i // 10}" for i in range(200)],
        contact=["desk" if i % 8 else f"secret-{i}@example.org" for i in range(200)],
    )
    folder = tmp_path / "secret study"
    folder.mkdir()
    frame[:160].to_csv(folder / "table.csv", index=False)
    frame[160:].to_csv(folder / "test.csv", index=False)
    settings = {"hidden": [4], "epochs": 1, "learned_prior": False}
    run = demur.train(
        folder / "table.csv", "state", tmp_path / "run", test=folder / "test.csv", **settings
    )
    assert run.teacher.schema_.columns[-1].categories == ("desk", "(any other)")
    assert run.config["data"]["name"] == "table.csv" and str(run.settings.test) == "test.csv"
    assert not [p for p in run.path.rglob("*") if p.is_file() and b"secret" in p.read_bytes()]

    with pytest.warns(UserWarning, match="no inputs.*subject"):
        fitted = demur.BayesianClassifier(**settings).fit(frame.drop(columns="state"), frame.state)
    assert "secret" not in repr(fitted.schema_) and "subject" not in fitted.schema_.names
