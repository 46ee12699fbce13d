"""Chooses the rows on which an abstention rule is fitted, and on which a guarantee is tested."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.data.tables.logs import one_for_each_stretch
from demur.data.tables.rows import Rows
from demur.data.tasks import task_of
from demur_runtime.arrays import Floats, Integers
from demur_runtime.schema import Label
from demur_train.abstention import Evidence
from demur_train.abstention.guarantee import rows_needed
from demur_train.settings import AbstentionSettings
from demur_train.teachers.teacher import Teacher

_UNITS = {"groups": "groups", "copies": "rows", "time": "stretches of time"}


def gather_evidence(
    settings: AbstentionSettings,
    classes: tuple[Label, ...],
    teacher: Callable[[], Teacher],
    training: Rows,
    held_out: Rows,
    unseen: Rows,
    labelled: bool = True,
) -> Evidence:
    """A guarantee needs independent rows, so it takes one of each group.

    If those are too few to show the bound for a new group, it takes all the groups' independent
    rows, and covers those groups alone.
    """
    in_order = partial(_in_order, training, held_out)
    labelled &= held_out.labelled
    units, few_groups = "rows" if unseen.groups is None else _UNITS[unseen.grouping], None
    if task_of(classes).calibrates:  # a conformal interval weighs each group's rows itself
        few_groups = unseen.groups
    elif units == "groups" and _are_too_few(unseen, settings):
        held_out, unseen = _within_groups(held_out), _within_groups(unseen)
        units, few_groups = "rows", unseen.groups
    elif settings.min_sensitivity is not None:
        unseen = _one_of_each_class_in_a_group(unseen)
    else:
        unseen = unseen.one_for_each_group()
        held_out = held_out if settings.max_error is None else held_out.one_for_each_group()
    return Evidence(
        settings,
        classes,
        teacher,
        training.features,
        held_out.features,
        held_out.targets if labelled else None,
        unseen.features,
        unseen.targets if labelled else None,
        units,
        few_groups,
        in_order,
    )


def never_seen(rows: Rows, seen: NDArray[np.uint64], seed: int) -> Integers:
    """Up to half of the rows, in whole groups, none of which has a fingerprint in `seen`.

    A row that is repeated by chance counts as seen only as often as it was.
    """
    order = np.random.default_rng(seed).permutation(len(rows))
    prints = pd.Series(rows.take(order).fingerprints())
    times_seen = prints.map(pd.Series(seen).value_counts()).fillna(0)
    new = prints.groupby(prints).cumcount() >= times_seen
    groups = order if rows.groups is None else rows.groups[order]
    new_groups = pd.unique(groups[new.groupby(groups).transform("all").to_numpy()])
    fitting = np.cumsum(np.bincount(groups)[new_groups]) <= len(rows) // 2
    return np.asarray(order[np.isin(groups, new_groups[fitting])])


def _in_order(*parts: Rows) -> Floats:
    """The features of those parts whose places in the file are known, in the file's order."""
    known = [rows for rows in parts if rows.numbers is not None]
    if not known:
        return parts[0].features
    order = np.argsort(np.concatenate([np.asarray(rows.numbers) for rows in known]), kind="stable")
    return np.asarray(np.concatenate([rows.features for rows in known])[order])


def _are_too_few(unseen: Rows, settings: AbstentionSettings) -> bool:
    if settings.max_error is None:
        return False
    needed = rows_needed(settings.max_error, 1 - settings.confidence)
    return len(unseen.one_for_each_group()) < min(needed, len(unseen))


def _one_of_each_class_in_a_group(rows: Rows) -> Rows:
    """So that each group with a positive row counts. Split rows are shuffled."""
    if rows.groups is None:
        return rows
    pairs = np.column_stack([rows.groups, rows.labels])
    return rows.take(np.unique(pairs, axis=0, return_index=True)[1])


def _within_groups(rows: Rows) -> Rows:
    """The rows without copies and, where each group is a log, one for each stretch of it."""
    rows = rows.take(np.sort(np.unique(rows.fingerprints(), return_index=True)[1]))
    if rows.groups is None or rows.numbers is None or len(rows) == 0:
        return rows
    rows = rows.take(np.argsort(rows.numbers))
    series = rows.groups * (rows.labels.max() + 1) + rows.labels
    return rows.take(one_for_each_stretch(pd.DataFrame(rows.features), series))
