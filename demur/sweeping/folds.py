"""The rows that trials learn from and are judged on. Test rows never leave this module."""

from dataclasses import dataclass, field

import numpy as np

from demur.data.tables.rows import Rows, Split, early_stopping_half, units_and_strata
from demur_runtime.arrays import Integers
from demur_runtime.errors import DemurError


@dataclass(frozen=True, eq=False)
class Fold:
    split: Split  # with no test rows
    judged: Rows


@dataclass(frozen=True, eq=False)
class Folds:
    """A table's training and validation rows, and for each fold its three parts among them."""

    rows: Rows
    parts: list[tuple[Integers, Integers, Integers]] = field(repr=False)

    def fold(self, index: int) -> Fold:
        training, validation, judged = map(self.rows.take, self.parts[index])
        return Fold(Split(training, validation, self.rows.take(np.arange(0))), judged)


def make_folds(split: Split, count: int | None, seed: int) -> Folds:
    """With no count, one fold, which is the split of a build and is judged on its validation rows.

    With a count, each row is judged once, by a trial that has not met it or its group.
    """
    rows = split.training.followed_by(split.validation)
    if count is None:
        first, second = np.split(np.arange(len(rows)), [len(split.training)])
        return Folds(rows, [(first, second, second)])
    units, strata = units_and_strata(rows.labels, rows.groups)
    if min(len(strata), np.bincount(rows.labels).max()) < count:
        raise DemurError(f"the table has too few rows or groups for {count} folds; ask for fewer")
    in_time = rows.grouping == "time"
    order = (
        np.arange(len(strata)) if in_time else np.random.default_rng(seed).permutation(len(strata))
    )
    order = order[np.argsort(strata[order], kind="stable")]
    fold = np.empty(len(strata), int)
    fold[order] = np.arange(len(strata)) % count
    if in_time:  # the same numbers of each stratum, but as one span of time for each fold
        fold[order] = fold[order][np.lexsort((fold[order], strata[order]))]
    parts: list[tuple[Integers, Integers, Integers]] = []
    for index in range(count):
        is_judged = fold[units] == index
        rest, judged = rows.apart([np.flatnonzero(~is_judged), np.flatnonzero(is_judged)])
        training, validation = rows.take(rest).parts(seed)
        parts.append((rest[training], rest[validation], judged))
    return Folds(rows, parts)


def without_unseen_half(split: Split, seed: int) -> Split:
    """The same table, split anew without the rows on which a build tests its error guarantee.

    A guarantee that had been tried on them for each candidate would be passed by luck too often.
    """
    rows = split.training.followed_by(early_stopping_half(split.validation))
    training, validation = map(rows.take, rows.parts(seed))
    return Split(training, validation, split.test)
