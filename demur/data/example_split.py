"""Splits windows or images into training, validation and test rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from demur.data.examples import GROUP, Examples, require_examples
from demur.data.tables.dataset import Dataset
from demur.data.tables.limits import FEWEST_ROWS, too_few_rows
from demur.data.tables.rows import Rows, Split, with_classes
from demur.data.tables.splitting import SplitPlan, plan_split
from demur.data.tables.subgroups import spare_subgroups
from demur.settings import DataSettings
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema


def split_examples(
    examples: Examples, schema: Schema, settings: DataSettings, test_file: Path | None
) -> Dataset:
    """The dataset of shaped rows. Their `group` stays on one side, as do copies of a row."""
    for option in ("drop", "keep", "categorical", "sheet"):
        if getattr(settings, option):
            raise DemurError(f"--{option} is for a table, not the arrays in {examples.source}")
    if settings.group not in (None, "none", GROUP if examples.group is not None else None):
        raise DemurError(
            f'--group {settings.group}: save the groups in {examples.source} as "{GROUP}"'
        )
    examples.require_finite()
    rows = examples.rows(schema)
    frame = _copies_frame(rows)
    if grouped := examples.group is not None and settings.group != "none":
        frame[GROUP] = rows.groups
    plan = plan_split(
        frame,
        rows.labels,
        1 if test_file else 2,
        settings.seed,
        split="time" if settings.split == "time" else "random",
        group=GROUP if grouped else "none",
        inputs=frame.columns.drop(GROUP, errors="ignore").tolist(),
        strict=settings.group is not None,
    )
    if len(rows) < FEWEST_ROWS or not all(map(len, plan.parts)):
        raise too_few_rows(examples.source, f"{len(rows)} rows")
    parts, unlabelled = plan.split(rows), len(examples.x) - len(rows)
    if test_file:
        testing = require_examples([test_file], schema.shape, for_testing=True)
        parts.append(testing.rows(with_classes(schema, settings.unknown)))
    tested, groups = parts[-1], (testing if test_file else examples).group
    cells = (
        pd.DataFrame({GROUP: groups}).iloc[np.asarray(tested.numbers) - 1]
        if groups is not None
        else pd.DataFrame()
    )
    subgroups = spare_subgroups(cells, (), tested.groups, GROUP)
    why = plan.why
    if settings.split != "random":  # examples are split at random unasked
        why = why.replace("random, as --split asks", "random")
    split = Split(parts[0], parts[1], parts[2])
    return Dataset(schema, split, {}, unlabelled, plan.group, plan.kind, why, subgroups)


def plan_shaped(rows: Rows, seed: int) -> SplitPlan:
    """Training and held-out rows of an array in memory: at random, with copies kept together."""
    return plan_split(_copies_frame(rows), rows.labels, 1, seed, split="random", group="none")


def _copies_frame(rows: Rows) -> pd.DataFrame:
    """The bytes of a fingerprint stand in for the columns, so that a split finds the copies."""
    return pd.DataFrame(rows.fingerprints().view(np.uint8).reshape(-1, 8)).rename(columns=str)
