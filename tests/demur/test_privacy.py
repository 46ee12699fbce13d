import numpy as np
import pandas as pd
import pytest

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
