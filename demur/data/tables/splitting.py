"""Splits a table so that held-out rows are independent of the training rows, and says how."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from demur.data.tables.clocks import names_a_clock, read_clock, runs_forward
from demur.data.tables.copies import find_copies
from demur.data.tables.groups import find_group, group_indexes, is_wanted
from demur.data.tables.identifiers import is_identifier, names_an_identifier
from demur.data.tables.logs import correlation_length
from demur.data.tables.rows import HELD_OUT_SHARE, Grouping, Rows, parts_in_time, stratified_parts
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError

IDENTIFIERS, TIME_STAMPS = "identifiers", "time stamps"


@dataclass(frozen=True, eq=False)
class SplitPlan:
    parts: list[Integers]  # shuffled indexes of the training rows, then of each held-out part
    why: str  # which split this is, and the reason, for the summary
    groups: Integers | None = None  # as in `Rows`
    grouping: Grouping = "groups"
    group: str | None = None  # the column that the groups come from
    no_inputs: dict[str, str] = field(default_factory=dict)  # column → identifiers or time stamps
    owners: Integers | None = None  # whose each row is, also where that does not group the split

    @property
    def kind(self) -> str:
        return "time" if self.grouping == "time" else "group" if self.group else "random"

    def grouped(self, rows: Rows) -> Rows:
        return replace(rows, groups=self.groups, grouping=self.grouping)

    def split(self, rows: Rows) -> list[Rows]:
        return [*map(self.grouped(rows).take, self.parts)]


def plan_split(
    frame: pd.DataFrame,
    labels: Integers,
    held_out: int,
    seed: int,
    *,
    split: str = "auto",
    group: str | None = None,
    inputs: Collection[str] = (),
    dropped: Collection[str] = (),
    strict: bool = True,
) -> SplitPlan:
    """The split of labelled rows, whose `frame` has no target, by the settings of those names.

    `inputs` are the columns that the user wants as inputs, whatever they look like. `strict` says
    that `group` is the user's own setting: a column that it names, or `patient`, must then have
    enough groups.
    """
    identifiers = [str(name) for name, values in frame.items() if is_identifier(values)]
    unwanted = [name for name in identifiers if name not in inputs]
    candidates = find_group(frame, group, unwanted)
    grouped = _by_group(frame, labels, held_out, seed, candidates, group, strict)
    # An age starts anew for each subject or engine, also where that does not group the split.
    owners = grouped.groups if grouped else None
    if owners is None and (found := find_group(frame, None, unwanted)):
        owners = group_indexes(frame[found[0]])
    read = {str(name): read_clock(values, owners) for name, values in frame.items()}
    clocks = {name: times for name, times in read.items() if times is not None}
    no_inputs = dict.fromkeys(clocks, TIME_STAMPS) | dict.fromkeys(identifiers, IDENTIFIERS)
    no_inputs |= {grouped.group: IDENTIFIERS} if grouped and grouped.group else {}
    # Row numbers do not show that rows are in the order of time.
    clock = next((times for name, times in clocks.items() if name not in identifiers), None)

    if not strict:  # with no --keep to overrule it, a column goes only if its name agrees
        telling = [name for name in no_inputs if names_an_identifier(name) or names_a_clock(name)]
        no_inputs = {name: no_inputs[name] for name in telling}

    if grouped and split != "time":
        plan = grouped
    elif grouped and group is not None:
        plan = _groups_in_time(grouped, labels, _order_in_time(clock, len(frame)))
    else:
        unused = [name for name in {*no_inputs, *dropped} if name not in inputs]
        plan = _by_row(frame.drop(columns=unused), labels, held_out, seed, split, clock)
        if candidates and split != "time":
            caveat = f'"{candidates[0]}" has too few values to test on new ones'
            plan = replace(plan, why=f"{plan.why}; {caveat}")
    if owners is None and plan.grouping == "copies":
        owners = plan.groups
    return replace(plan, no_inputs=no_inputs, owners=owners)


def with_stretches(rows: Rows) -> Rows:
    """Test rows in their file's order, grouped into stretches if they are a log with no groups."""
    if rows.groups is not None:
        return rows
    length = correlation_length(pd.DataFrame(rows.features), rows.labels, has_clock=False)
    return rows if length is None else in_stretches(rows, length)


def in_stretches(rows: Rows, length: int) -> Rows:
    """Rows in the order of time, grouped into stretches of about `length` rows of one class."""
    places = np.arange(len(rows))
    groups = stretches([places[:0], places], rows.labels, places, length)
    return replace(rows, groups=groups, grouping="time")


def _by_group(
    frame: pd.DataFrame,
    labels: Integers,
    held_out: int,
    seed: int,
    candidates: list[str],
    chosen: str | None,
    strict: bool,
) -> SplitPlan | None:
    """The split by the first of the candidate columns that has enough groups."""
    for name in candidates:
        wanted = strict and is_wanted(name, chosen)
        groups = group_indexes(frame[name], required=wanted)
        parts = stratified_parts(labels, held_out, seed, groups)
        if all(map(len, parts)):
            cause = ", as --group asks" * strict if chosen else ", since that identifier repeats"
            why = f'by "{name}"{cause}: each of its {groups.max() + 1:,} values stays on one side'
            return SplitPlan(parts, why, groups, group=name)
        if wanted:
            raise DemurError(
                f'"{name}" has too few groups to hold some out; '
                "give at least 8, or pass --group none"
            )
    return None


def _groups_in_time(plan: SplitPlan, labels: Integers, order: Integers) -> SplitPlan:
    """Whole groups, of which those that start last are held out."""
    assert plan.groups is not None
    groups = np.empty_like(plan.groups)
    groups[order] = pd.factorize(plan.groups[order])[0]
    parts = parts_in_time(labels, len(plan.parts) - 1, 0, groups)
    why = f'by "{plan.group}" and time, as the settings ask: the latest groups are held out'
    return replace(plan, parts=parts, why=why, groups=groups, grouping="time")


def _by_row(
    frame: pd.DataFrame,
    labels: Integers,
    held_out: int,
    seed: int,
    split: str,
    clock: Floats | None,
) -> SplitPlan:
    if frame.columns.empty:
        return SplitPlan(stratified_parts(labels, held_out, seed), "at random")
    copies = find_copies(_without_unique_text(frame))
    places = np.arange(len(frame))
    first = places if copies is None else copies
    log = None if split == "random" else _find_log(frame, labels, first == places, clock)
    if log or split == "time":
        order, length = log or (_order_in_time(clock, len(frame)), 1)
        times = np.argsort(order)[first]
        parts = parts_in_time(labels, held_out, seed, times)
        cause = "as --split asks" if split == "time" else "since neighbouring rows are nearly alike"
        why = f"by time, {cause}: the latest rows are held out"
        return SplitPlan(parts, why, stretches(parts, labels, times, length), "time")
    cause = "as --split asks" if split == "random" else "since the rows look independent"
    why = f"at random, {cause}"
    if copies is not None:
        why += f"; {np.sum(copies != places):,} copies stay with the rows that they repeat"
    parts = stratified_parts(labels, held_out, seed, copies)
    return SplitPlan(parts, why, copies, "groups" if copies is None else "copies")


def _without_unique_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy may have been given a key of its own, under any name."""
    text = [name for name, values in frame.items() if values.dtype.kind not in "biuf"]
    return frame.drop(columns=[name for name in text if frame[name].is_unique])


def _order_in_time(clock: Floats | None, rows: int) -> Integers:
    """The file's order, unless a clock shows that the rows are shuffled or start at the end."""
    if clock is None or runs_forward(clock) or np.isnan(clock).mean() > HELD_OUT_SHARE:
        return np.arange(rows)
    return np.argsort(clock, kind="stable")


def _find_log(
    frame: pd.DataFrame, labels: Integers, original: Flags, clock: Floats | None
) -> tuple[Integers, int] | None:
    """If the rows are a log: their order in time, and their correlation length."""
    in_order = clock is not None and (runs_forward(clock) or runs_forward(-clock))
    by_clock, by_place = _order_in_time(clock, len(frame)), np.arange(len(frame))
    for order in [by_clock] if np.array_equal(by_clock, by_place) else [by_clock, by_place]:
        rows = order[original[order]]
        if length := correlation_length(frame.iloc[rows], labels[rows], in_order):
            return order, length
    return None


def stretches(parts: list[Integers], labels: Integers, times: Integers, length: int) -> Integers:
    """Each row's stretch: about `length` successive rows of one class, numbered in order of time.

    A held-out part has at least two for each class, since it is used in halves.
    """
    starts = np.empty_like(times)
    for index, part in enumerate(parts):
        fewest = 2 if index else round(2 / HELD_OUT_SHARE)
        for label in np.unique(labels[part]):
            rows = part[labels[part] == label]
            moments = np.unique(times[rows])
            count = min(len(moments), max(fewest, len(moments) // length))
            edges = moments[np.arange(count) * len(moments) // count]
            starts[rows] = edges[np.searchsorted(edges, times[rows], "right") - 1]
    return np.unique(starts, return_inverse=True)[1]
