"""Splits a log's windows, so that those that overlap or share a subject stay on one side."""

import math

import numpy as np
import pandas as pd

from demur.data.tables.groups import group_indexes
from demur.data.tables.identifiers import names_people
from demur.data.tables.logs import correlation_length
from demur.data.tables.rows import Rows, parts_in_time, stratified_parts
from demur.data.tables.splitting import SplitPlan, plan_split, stretches
from demur.settings import DataSettings

_WINDOWS_IN_A_BLOCK = 8  # lengths of a window; of so many, about one is lost to overlap


def plan_windows(
    rows: Rows, keys: pd.DataFrame, channels: int, held_out: int, settings: DataSettings
) -> SplitPlan:
    """`keys` has each window's value in the columns that could group them, the best first."""
    labels, seed, chosen = rows.labels, settings.seed, settings.group
    for name in keys.columns if settings.split != "time" or chosen else ():
        plan = plan_split(
            keys[[name]],
            labels,
            held_out,
            seed,
            split=settings.split,
            group=name,
            strict=bool(chosen),
        )
        classes = [len(np.unique(labels[part])) for part in plan.parts]
        # A few recordings of each class would leave a class untested, so those are cut in time.
        needed = classes[:1] if names_people(name) else classes
        if plan.group and (chosen or min(needed) == len(np.unique(labels))):
            return plan
    assert rows.numbers is not None
    owners = group_indexes(keys.iloc[:, 0]) if keys.shape[1] else None
    if settings.split == "random":
        length = _WINDOWS_IN_A_BLOCK * rows.span
        _, blocks = np.unique(rows.numbers // length, return_inverse=True)
        parts = rows.apart(stratified_parts(labels, held_out, seed, blocks))
        why = "at random, as --split asks, in blocks of windows that do not overlap"
        return SplitPlan(parts, why, blocks, owners=owners)
    times = np.argsort(np.argsort(rows.numbers))
    parts = rows.apart(parts_in_time(labels, held_out, seed, times))
    why = "by time: the latest windows are held out, and none overlaps one on another side"
    groups = stretches(parts, labels, times, dependent_windows(rows, channels))
    return SplitPlan(parts, why, groups, "time", owners=owners)


def dependent_windows(rows: Rows, channels: int) -> int:
    """How many successive windows overlap or are nearly alike."""
    assert rows.numbers is not None
    windows = rows.features.reshape(len(rows), -1, channels)
    summaries = pd.DataFrame(np.hstack([windows.mean(axis=1), np.ptp(windows, axis=1)]))
    hops = sorted(np.diff(np.sort(rows.numbers)).tolist()) or [rows.span]
    alike = correlation_length(summaries, rows.labels, True) or 1
    return max(math.ceil(rows.span / hops[len(hops) // 2]), alike)
