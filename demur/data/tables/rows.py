"""Labelled rows as features, and their split for training, validation and testing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from demur.data.tables.limits import MOST_CLASSES
from demur_runtime.arrays import Floats, Integers
from demur_runtime.migration import renamed
from demur_runtime.schema import UNKNOWN_CATEGORY, Schema, class_column
from demur_runtime.stored import stored

HELD_OUT_SHARE = 0.15
# With this many groups or independent rows, a 90% interval's coverage varies by about 5 points.
_CALIBRATING_GROUPS = 29
# Twice this many groups give that interval its exact bound. With fewer, none can be spared.
_FEWEST_TO_DOUBLE = 7
_FEW_OWNERS = 100  # a judgement: early stopping then watches fewer than ten

# What a group is: the rows of a patient or the like, a row and its copies, or a stretch of time.
# Stretches are numbered in the order of time.
Grouping = Literal["groups", "copies", "time"]

_ARRAYS = ("features", "labels", "groups", "numbers", "values")


@stored("rows", "features", "labels", "groups", "numbers", "grouping", "labelled", "span", "values")
@dataclass(frozen=True, eq=False)
class Rows:
    features: Floats  # float32, rows × columns
    labels: Integers  # class indexes; in a regression each is 0, so all rows are one stratum
    groups: Integers | None = None  # rows of one group, such as a patient, are not independent
    numbers: Integers | None = None  # each row's number in the user's file, from 1; not in format 1
    grouping: Grouping = "groups"
    labelled: bool = True  # if not, as an imported network's examples may be, each label is 0
    span: int = 1  # a window covers at most this many of the file's rows, from its number on
    values: Floats | None = None  # a regression's targets, in float64

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def targets(self) -> NDArray[Any]:
        return self.labels if self.values is None else self.values

    @property
    def owners(self) -> Integers | None:
        """The groups, if they are people or devices, and not copies or stretches of time."""
        return self.groups if self.grouping == "groups" else None

    @property
    def has_few_owners(self) -> bool:
        """Whether the rows come from so few people or devices that each one's traits matter."""
        return self.owners is not None and len(np.unique(self.owners)) <= _FEW_OWNERS

    def take(self, indexes: Integers) -> "Rows":
        return replace(self, **{name: each[indexes] for name, each in self._arrays().items()})

    def followed_by(self, *others: "Rows") -> "Rows":
        """For parts of one table or log."""
        joined: dict[str, Any] = {
            name: np.concatenate([each, *(getattr(other, name) for other in others)])
            for name, each in self._arrays().items()
        }
        return replace(self, span=max(each.span for each in (self, *others)), **joined)

    def parts(self, seed: int) -> list[Integers]:
        """Training and held-out rows among these, chosen in the way in which their table's were."""
        if self.grouping == "time" and self.groups is not None:
            return self.apart(parts_in_time(self.labels, 1, seed, self.groups))
        return self.apart(stratified_parts(self.labels, 1, seed, self.groups))

    def apart(self, parts: list[Integers]) -> list[Integers]:
        """The parts, each without the windows that overlap one of a later part."""
        if self.span == 1 or self.numbers is None:
            return parts
        kept = []
        for place, part in enumerate(parts, start=1):
            later = np.sort(self.numbers[np.concatenate([part[:0], *parts[place:]])])
            reach = self.numbers[part] + [[1 - self.span], [self.span]]
            kept.append(part[np.equal(*np.searchsorted(later, reach))])
        return kept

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

    def _arrays(self) -> dict[str, Any]:
        return {name: each for name in _ARRAYS if (each := getattr(self, name)) is not None}


@stored("unknown_class", "name", "features")
@dataclass(frozen=True, eq=False)
class UnknownClass:
    """The rows of a class that the model is not trained on, and should decline."""

    name: str
    features: Floats


def with_classes(schema: Schema, names: Sequence[str]) -> Schema:
    """The schema with those of the named classes that it lacks, after its own."""
    for name in names:
        schema.require_classes("--unknown")
        if class_column(schema.classes).index(name) == UNKNOWN_CATEGORY:
            schema = replace(schema, classes=(*schema.classes, name))
    return schema


@stored("split", "training", "validation", "test", "unknown")
@dataclass(frozen=True, eq=False)
class Split:
    training: Rows
    validation: Rows  # for thresholds; see `early_stopping_half` and `unseen_half`
    test: Rows  # for reported figures, and nothing else
    unknown: tuple[UnknownClass, ...] = ()  # likewise

    @property
    def parts(self) -> tuple[Rows, Rows, Rows]:
        return self.training, self.validation, self.test

    def require_sound(self) -> None:
        """For a split that was read from a file."""
        width = self.training.features.shape[1]
        if any(each.features.shape[1:] != (width,) for each in self.unknown):
            raise ValueError("the rows of its unknown classes do not match the others")
        for rows in self.parts:
            indexes = [a for a in (rows.labels, rows.groups, rows.numbers) if a is not None]
            if (
                rows.features.shape != (len(rows), width)
                or rows.features.dtype != np.float32
                or (type(rows.labelled), type(rows.span)) != (bool, int)
                or any(each.shape != (len(rows),) or each.dtype.kind != "i" for each in indexes)
                or rows.targets.shape != (len(rows),)
                or not np.isfinite(rows.targets).all()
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
    if groups is None:
        part = _first_of_each(labels[order], held_out)
        return [order[part == index] for index in range(held_out + 1)]
    units, strata = units_and_strata(labels, groups)
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    part = np.empty(len(strata), int)
    part[shuffled] = _first_of_each(strata[shuffled], held_out)
    if not part.any():  # a few people are worth holding out even one by one
        part[shuffled] = _first_of_each(strata[shuffled], held_out, at_least_one=True)
    return [order[part[units[order]] == index] for index in range(held_out + 1)]


def parts_in_time(labels: Integers, held_out: int, seed: int, times: Integers) -> list[Integers]:
    """As `stratified_parts`, with the latest rows held out. Rows of one time stay together.

    Classes are cut at the same moments, except that one which would then be nearly absent from a
    part, as when classes were recorded in turn, gives its own latest rows.
    """
    units, strata = units_and_strata(labels, times)
    latest_first = strata[::-1]
    part = _first_of_each(latest_first, held_out)
    due = np.zeros((strata.max() + 1, held_out + 1))
    np.add.at(due, (latest_first, part), 1)
    least = due * [1 / 2, *[1 / 4] * held_out]  # of a class's due, in training and held out
    together = np.ones(len(strata), bool)
    while together.any():
        cut = _first_of_each(np.zeros(together.sum(), int), held_out)
        had = np.zeros_like(due)
        np.add.at(had, (latest_first[together], cut), 1)
        short = together & np.asarray((had < least).any(axis=1))[latest_first]
        if not short.any():
            part[together] = cut
            break
        together &= ~short
    part = np.where(part, held_out + 1 - part, 0)[::-1]  # the last part is the latest
    order = np.random.default_rng(seed).permutation(len(labels))
    return [order[part[units[order]] == index] for index in range(held_out + 1)]


def _first_of_each(strata: Integers, held_out: int, at_least_one: bool = False) -> Integers:
    """Each unit's part. The first units of each stratum are held out, and the rest are part 0."""
    part = np.zeros(len(strata), dtype=int)
    for stratum in np.unique(strata):
        places = np.flatnonzero(strata == stratum)
        size = max(round(HELD_OUT_SHARE * len(places)), at_least_one and len(places) > held_out)
        part[places[: held_out * size]] = np.repeat(np.arange(1, held_out + 1), int(size))
    return part


def early_stopping_half(validation: Rows) -> Rows:
    """A regression gives none, since its teacher sets aside training rows for that."""
    return _half(validation, 0) if validation.values is None else validation.take(np.arange(0))


def unseen_half(validation: Rows) -> Rows:
    """The validation rows that neither training nor early stopping sees: in a regression, all."""
    return _half(validation, 1) if validation.values is None else validation


def with_calibration_rows(training: Rows, validation: Rows) -> tuple[Rows, Rows]:
    """A regression's training and validation rows, of which the second calibrate its interval.

    Rows of one group err alike, so where a few groups are held out, up to as many again join them.
    """
    held = 0 if validation.owners is None else len(np.unique(validation.owners))
    if not _FEWEST_TO_DOUBLE <= held < _CALIBRATING_GROUPS or validation.span > 1:
        return with_fewer_held_out(training, validation)
    moved, kept = _some_groups(training, min(held, _CALIBRATING_GROUPS - held))
    return kept, validation.followed_by(moved)


def with_fewer_held_out(training: Rows, held_out: Rows) -> tuple[Rows, Rows]:
    """Gives up to half of the held-out rows or groups back to training.

    Rows in the order of time, and windows that overlap, stay where they are.
    """
    if held_out.grouping == "time" or held_out.span > 1:
        return training, held_out
    half = (len(held_out.one_for_each_group()) + 1) // 2
    kept, given = _some_groups(held_out, max(half, _CALIBRATING_GROUPS))
    return training.followed_by(given), kept


def _some_groups(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """The rows of so many groups, chosen at random, and the others."""
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    names, units = np.unique(groups, return_inverse=True)
    chosen = np.random.default_rng(0).permutation(len(names))[units] < count
    return rows.take(np.flatnonzero(chosen)), rows.take(np.flatnonzero(~chosen))


def _half(rows: Rows, which: int) -> Rows:
    units, strata = units_and_strata(rows.labels, rows.groups)
    chosen = np.argsort(strata, kind="stable")[which::2]
    return rows.take(np.flatnonzero(np.isin(units, chosen)))


def units_and_strata(labels: Integers, groups: Integers | None) -> tuple[Integers, Integers]:
    """Each row's group, counted from 0, and each group's stratum: the rarest class in it."""
    groups = np.arange(len(labels)) if groups is None else groups
    names, units = np.unique(groups, return_inverse=True)
    rarity = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    strata = np.zeros(len(names), dtype=int)
    np.maximum.at(strata, units, rarity[labels])
    return units, strata
