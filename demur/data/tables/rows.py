"""Labelled rows as features, and their split for training, validation and testing."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.data.tables.limits import MOST_CLASSES
from demur_runtime.arrays import Floats, Integers
from demur_runtime.migration import renamed
from demur_runtime.stored import stored

HELD_OUT_SHARE = 0.15


@stored("rows", "features", "labels", "groups", "numbers")
@dataclass(frozen=True, eq=False)
class Rows:
    features: Floats  # float32, rows × columns
    labels: Integers  # class indexes
    groups: Integers | None = None  # rows of one group, such as a patient, are not independent
    numbers: Integers | None = None  # each row's number in the user's file, from 1; not in format 1

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indexes: Integers) -> "Rows":
        return Rows(*(None if each is None else each[indexes] for each in vars(self).values()))  # type: ignore[arg-type]

    def followed_by(self, other: "Rows") -> "Rows":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rows(*(None if a is None or b is None else np.concatenate([a, b]) for a, b in pairs))  # type: ignore[arg-type]

    def one_for_each_group(self) -> "Rows":
        """Independent rows. The choice is a random one, since split rows are shuffled."""
        if self.groups is None:
            return self
        return self.take(np.unique(self.groups, return_index=True)[1])

    def fingerprints(self) -> NDArray[np.uint64]:
        """A number for each row's features, by which to know it again."""
        plain = np.where(np.isnan(self.features), np.float32(np.nan), self.features + np.float32(0))
        digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in plain)
        return np.frombuffer(b"".join(digests), np.uint64)


@stored("split", "training", "validation", "test")
@dataclass(frozen=True, eq=False)
class Split:
    training: Rows
    validation: Rows  # for thresholds; half for early stopping, and half that training never sees
    test: Rows  # for reported figures, and nothing else

    def require_sound(self) -> None:
        """For a split that was read from a file."""
        width = self.training.features.shape[1]
        for rows in (self.training, self.validation, self.test):
            indexes = [a for a in (rows.labels, rows.groups, rows.numbers) if a is not None]
            if (
                rows.features.shape != (len(rows), width)
                or rows.features.dtype != np.float32
                or any(each.shape != (len(rows),) or each.dtype.kind != "i" for each in indexes)
                or not 0 <= rows.labels.min() <= rows.labels.max() < MOST_CLASSES
            ):
                raise ValueError("its features, labels and groups do not match")


FORMAT_1 = {"Rows": renamed("rows"), "Split": renamed("split")}


def stratified_parts(
    labels: Integers, held_out: int, seed: int, groups: Integers | None = None
) -> list[Integers]:
    """Shuffled indexes of the training rows, then of each held-out part. Groups stay whole.

    Unlike scikit-learn's split, it takes a class of one row, which goes to training.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    if groups is not None:
        units, strata = _units(labels, groups)
        parts = stratified_parts(strata, held_out, seed)
        return [order[np.isin(units[order], part)] for part in parts]
    shuffled = labels[order]
    part = np.zeros(len(labels), dtype=int)
    for label in np.unique(labels):
        places = np.flatnonzero(shuffled == label)
        size = round(HELD_OUT_SHARE * len(places))
        part[places[: held_out * size]] = np.repeat(np.arange(1, held_out + 1), size)
    return [order[part == index] for index in range(held_out + 1)]


def early_stopping_half(validation: Rows) -> Rows:
    return _half(validation, 0)


def unseen_half(validation: Rows) -> Rows:
    """The validation rows that neither training nor early stopping sees."""
    return _half(validation, 1)


def _half(rows: Rows, which: int) -> Rows:
    units, strata = _units(
        rows.labels, np.arange(len(rows)) if rows.groups is None else rows.groups
    )
    chosen = np.argsort(strata, kind="stable")[which::2]
    return rows.take(np.flatnonzero(np.isin(units, chosen)))


def _units(labels: Integers, groups: Integers) -> tuple[Integers, Integers]:
    """Each row's group, counted from 0, and each group's stratum: the rarest class in it."""
    names, units = np.unique(groups, return_inverse=True)
    rarity = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    strata = np.zeros(len(names), dtype=int)
    np.maximum.at(strata, units, rarity[labels])
    return units, strata
