"""Held-out rows are independent of training rows, and identifiers and clocks are no inputs."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from demur import DemurError
from demur.data.tables.dataset import load_dataset, load_labelled
from demur.data.tables.rows import Rows, early_stopping_half, unseen_half
from demur.evidence import gather_evidence, never_seen
from demur.settings import DataSettings, Settings
from demur.sweeping.folds import make_folds
from demur_train.abstention import rule_for

ROWS = 600
PLACES = np.arange(ROWS)


def independent(seed=0, rows=ROWS):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    return frame.assign(y=random.integers(2, size=rows))


def log(seed=0, rows=ROWS):
    frame = independent(seed, rows)
    frame[["a", "b", "c"]] = lfilter([1], [1, -0.95], frame[["a", "b", "c"]], axis=0)
    return frame.assign(y=np.arange(rows) // 20 % 2)


@pytest.fixture
def load(tmp_path):
    def load(frame, network_inputs=0, **settings):
        frame.to_csv(tmp_path / "table.csv", index=False)
        chosen = DataSettings(target="y", **settings)
        return load_dataset(tmp_path / "table.csv", chosen, network_inputs)

    return load


def shared(dataset, values):
    """How many of the values, given for each row of the file, occur in more than one part."""
    parts = [set(np.asarray(values)[part.numbers - 1]) for part in dataset.split.parts]
    return sum(map(len, parts)) - len(set().union(*parts))


@pytest.mark.parametrize("layout", ["appended", "adjacent", "shuffled and numbered"])
def test_the_copies_of_an_oversampled_row_stay_on_one_side(load, layout):
    sources = np.concatenate([PLACES, np.tile(PLACES[:40], 10)])
    if layout != "appended":
        sources = (
            np.sort(sources)
            if layout == "adjacent"
            else np.random.default_rng(0).permutation(sources)
        )
    frame = independent().iloc[sources]
    dataset = load(frame.assign(id=np.arange(1000)) if "numbered" in layout else frame)
    assert shared(dataset, sources) == 0
    assert dataset.split_kind == "random" and "400 copies" in dataset.split_reason


@pytest.mark.parametrize("columns", [3, 8, 14])
def test_rows_that_are_equal_by_chance_are_no_copies(load, columns):
    flags = np.random.default_rng(0).integers(2, size=(ROWS, columns))
    frame = pd.DataFrame(flags).add_prefix("flag").assign(y=independent().y)
    assert frame.drop(columns="y").duplicated().any()
    assert load(frame).split.training.groups is None


@pytest.mark.parametrize(
    ("name", "spelling"),
    [("subject", "{}"), ("User", "u{}"), ("deviceId", "{}"), ("session", "{}"), ("engine", "{}"),
     ("recording", "rec-{}.wav"), ("store_id", "{}"), ("email", "p{}@example.org")],
)  # fmt: skip
def test_a_repeated_identifier_groups_the_split_and_is_no_input(load, name, spelling):
    owners = PLACES % 30
    dataset = load(independent().assign(**{name: [*map(spelling.format, owners)]}))
    assert shared(dataset, owners) == 0 and dataset.schema.names == ("a", "b", "c")
    assert dataset.split_kind == "group" and name in dataset.split_reason


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("device", ["phone", "tablet"]), ("session", ["morning", "noon", "night"]),
     ("user", ["new", "returning", "guest"]), ("group", [1, 2]), ("admission_type_id", range(8)),
     ("engine", [1200, 1400, 1600, 1800, 2000, 3000])],
)  # fmt: skip
def test_a_column_of_a_few_kinds_is_an_input(load, name, kinds):
    dataset = load(independent().assign(**{name: np.random.default_rng(1).choice(kinds, ROWS)}))
    assert name in dataset.schema.names and dataset.group is None


def test_people_group_the_split_before_their_sessions_unless_they_are_too_few(load):
    frame = independent().assign(session_id=PLACES // 10)
    assert load(frame.assign(subject_id=PLACES // 200)).group == "subject_id"
    assert load(frame.assign(subject_id=PLACES // 300)).group == "session_id"
    assert "too few" in load(independent().assign(subject_id=PLACES // 300)).split_reason


@pytest.mark.parametrize("seed", range(5))
def test_a_log_holds_out_its_latest_rows(load, seed):
    split = load(log(seed)).split
    assert sorted(split.validation.numbers) == [*range(421, 511)]
    assert sorted(split.test.numbers) == [*range(511, 601)]
    for half in (early_stopping_half, unseen_half):
        assert set(half(split.validation).labels) == {0, 1}


def test_classes_that_were_recorded_in_turn_each_give_their_latest_rows(load):
    dataset = load(log().assign(y=PLACES // 200))
    assert sorted(dataset.split.test.numbers - 1) == [*PLACES[PLACES % 200 >= 170]]
    assert "neighbouring rows" in dataset.summary()["split_reason"]


@pytest.mark.parametrize("order", [PLACES[::-1], np.random.default_rng(0).permutation(ROWS)])
def test_a_log_that_is_out_of_order_is_split_by_its_clock(load, order):
    frame = log().assign(when=pd.date_range("2024-01-01", periods=ROWS, freq="min")).iloc[order]
    assert sorted(order[load(frame).split.test.numbers - 1]) == [*range(510, 600)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("keys", [["y"], ["y", "a"], ["a"]])
def test_independent_rows_that_are_merely_sorted_keep_the_random_split(load, keys, seed):
    frame = independent(seed)
    frame["a"] += 3 * frame.y
    frame["b"] = frame.a + 0.2 * frame.b
    assert load(frame.sort_values(keys)).split_kind == "random"


@pytest.mark.parametrize("seed", range(3))
def test_an_experiment_in_the_order_of_its_design_is_no_log_until_a_column_drifts(load, seed):
    frame = independent(seed).iloc[PLACES // 20].assign(speed=PLACES % 20, y=PLACES % 2)
    assert load(frame).split_kind == "random"
    assert load(frame.assign(c=log(seed).c.to_numpy())).split_kind == "time"


@pytest.mark.parametrize("rows", [1, 2, 30, ROWS])
def test_a_later_log_is_resampled_in_stretches_and_independent_rows_are_not(load, tmp_path, rows):
    schema = load(log()).schema
    independent(1, rows).to_csv(tmp_path / "later.csv", index=False)
    assert load_labelled(tmp_path / "later.csv", schema).groups is None
    log(1).to_csv(tmp_path / "later.csv", index=False)
    assert 4 <= len(set(load_labelled(tmp_path / "later.csv", schema).groups)) < ROWS / 10


def test_the_setting_overrides_the_choice(load):
    assert load(log(), split="random").split.test.numbers.min() < 100
    assert load(independent(), split="time").split.test.numbers.min() == 511
    late = load(independent().assign(unit=19 - PLACES // 30), split="time", group="unit")
    assert sorted(late.split.test.numbers) == [*range(511, 601)]


def test_each_fold_of_a_log_is_judged_on_one_span_of_time(load):
    folds = make_folds(load(log().assign(y=PLACES // 300)).split, 3, seed=0)
    for fold in map(folds.fold, range(3)):
        for label in (0, 1):
            assert (np.diff(np.sort(fold.judged.numbers[fold.judged.labels == label])) == 1).all()


RANDOM = np.random.default_rng(2)
JITTERED = np.cumsum(RANDOM.integers(18, 23, ROWS))
NO_INPUTS = {
    "timestamp": 16_000_000 + 250 * (PLACES % 150),
    "time": 1_760_000_000 * 10**9 + 10**12 * PLACES,
    "Time (s)": PLACES % 100 / 50,
    "millis": JITTERED % 4000,
    "tock": JITTERED,
    "created": 1_700_000_000 + RANDOM.integers(10**7, size=ROWS),
    "day": 20230100 + RANDOM.integers(1, 29, ROWS),
    "visit_date": 45000 + RANDOM.integers(700, size=ROWS),
    "prediction_time": RANDOM.random(ROWS),
    "mrn": RANDOM.permutation(10**5)[:ROWS],
    "ref": RANDOM.integers(10**8, 10**9, ROWS),
}
INPUTS = {
    "reaction_time": RANDOM.exponential(size=ROWS),
    "time": RANDOM.integers(300, size=ROWS),
    "hour": PLACES % 24,
    "cycle": PLACES % 100,
    "pressure": RANDOM.permutation(5000)[:ROWS] + 100_000,
    "income": np.sort(RANDOM.lognormal(10, 1, ROWS).astype(int)),
}


@pytest.mark.parametrize("name", NO_INPUTS)
def test_a_clock_or_an_identifier_in_numbers_is_left_out(load, name):
    frame = independent().assign(**{name: NO_INPUTS[name]})
    assert load(frame).schema.names == ("a", "b", "c")


@pytest.mark.parametrize("name", INPUTS)
def test_a_quantity_that_resembles_one_is_an_input(load, name):
    assert name in load(independent().assign(**{name: INPUTS[name]})).schema.names


@pytest.mark.parametrize(("name", "step"), [("cycle", 1), ("time", 1), ("operating_time", 2.5)])
def test_an_age_that_starts_anew_in_each_group_is_an_input(load, name, step):
    frame = independent().assign(engine=PLACES // 60, **{name: step * (1 + PLACES % 60)})
    assert name in load(frame).schema.names


def test_an_imported_network_keeps_the_columns_that_it_needs(load):
    frame = independent().assign(row=PLACES, millis=JITTERED, level=3, subject=PLACES % 30)
    assert load(frame, 5).schema.names == ("a", "b", "c", "millis", "level")
    assert load(frame, 7).left_out == {}


def rule_on(split, **settings):
    halves = early_stopping_half(split.validation), unseen_half(split.validation)
    return rule_for(gather_evidence(Settings(**settings), (0, 1), None, split.training, *halves))


def test_a_guarantee_says_whether_it_covers_new_groups(load):
    frame = independent(rows=4000)
    many = rule_on(load(frame.assign(subject=np.arange(4000) // 10)).split, max_error=0.1)
    assert many.covers == "a row of a new group" and len(many.evidence.unseen) == 30
    few = rule_on(load(frame.assign(subject=np.arange(4000) // 100)).split, max_error=0.1)
    assert "3 held-out groups only" in few.covers and len(few.evidence.unseen) == 300


def test_a_short_log_cannot_show_a_small_error(load):
    with pytest.raises(DemurError, match="114 independent stretches of time"):
        rule_on(load(log(rows=4000)).split, max_error=0.02)


def test_a_group_of_which_fitting_saw_one_row_is_not_unseen():
    rows = Rows(PLACES[:, None].astype(np.float32), PLACES % 2, PLACES // 10)
    seen = rows.take(PLACES[:500:10]).fingerprints()
    assert sorted(never_seen(rows, seen, seed=0)) == [*range(500, 600)]
