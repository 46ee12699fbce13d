"""Turns the user's log into a schema and split windows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.data.folders import classes_of_folders, files_in
from demur.data.signals.recordings import find_recordings
from demur.data.signals.roles import find_roles, read_channel
from demur.data.signals.splitting import dependent_windows, plan_windows
from demur.data.signals.windows import Log, read_log, warn_of_other_rates
from demur.data.tables import columns
from demur.data.tables.class_files import FILE_NAME, classes_of_files, has_label_column
from demur.data.tables.dataset import Dataset, find_target, named_columns
from demur.data.tables.files import Table, read_table
from demur.data.tables.groups import groups_of_new_rows
from demur.data.tables.identifiers import names_people
from demur.data.tables.labels import find_classes
from demur.data.tables.layout import Expected
from demur.data.tables.limits import FEWEST_ROWS, MOST_INPUTS
from demur.data.tables.missing_codes import with_missing_codes
from demur.data.tables.opening import other_columns, require_distinct
from demur.data.tables.rows import Rows, Split, with_classes
from demur.data.tables.splitting import in_stretches
from demur.data.tables.subgroups import spare_subgroups
from demur.data.tasks import task_of
from demur.settings import DataSettings
from demur_runtime import cells
from demur_runtime.errors import DemurError, listed
from demur_runtime.schema import Column, Label, Sampling, Schema

_FILE = "recording file"  # a column that numbers the files
_NO_TARGET = "no label"  # a column of one class, by which a log without labels is cut and split


def load_log(paths: Sequence[Path], settings: DataSettings, needs_labels: bool = True) -> Dataset:
    """Unless it `needs_labels`, a log may have none. The caller then sets the schema's classes."""
    assert settings.window is not None
    window = settings.window
    subject = listed(map(str, paths)) if paths[1:] else paths[0]
    table, frame, target = _read(paths, settings, needs_labels)
    marks = with_missing_codes(frame, target, settings.missing)
    positions = () if table.source.has_header else tuple(frame.columns.drop(_FILE))
    dropped, categorical, kept = named_columns(frame, settings)
    is_labelled = target != _NO_TARGET
    classes: tuple[Label, ...] = (0, 1)
    if is_labelled:
        classes = find_classes(
            frame[target], cells.missing_marks(marks), target in categorical, settings.task
        )
    hop = settings.hop or task_of(classes).hop(window)
    labels, targets = task_of(classes).read(frame.pop(target), cells.missing_marks(marks))
    if others := categorical - {target}:
        raise DemurError(
            f'a window\'s channels are numbers; take "{min(others)}" out of --categorical'
        )

    candidates, keys, clock, clocks, reasons = find_roles(frame.drop(columns=_FILE), settings, kept)
    recordings = find_recordings([frame[k] for k in (_FILE, *keys)], clocks.get(clock), len(frame))
    recordings = recordings.at_rate(period := recordings.period())
    if not len(recordings.starts(window, hop)):
        raise recordings.too_short(window, subject)
    warn_of_other_rates(recordings, period, subject)

    reasons |= dict.fromkeys(dropped, "dropped")
    found = {
        name: reasons.get(name) or read_channel(frame[name], table, marks, name in kept)
        for name in frame.columns.drop(_FILE)
    }
    left_out = {name: why for name, why in found.items() if isinstance(why, str)}
    channels = tuple(each for each in found.values() if isinstance(each, Column))
    if not 0 < window * len(channels) <= MOST_INPUTS:
        raise DemurError(
            f"{subject} has {len(channels)} columns of readings, and a window must hold from 1 to "
            f"{MOST_INPUTS:,} numbers; change --window, --drop or --keep"
        )
    sampling = Sampling(hop, clock, period, tuple(keys))
    schema = Schema(channels, classes, marks, target, positions, (window,), sampling=sampling)
    log = Log.of(frame.set_axis(frame.index + _rows_before(frame)), schema, recordings)
    rows, places, unused = log.labelled(labels, targets)
    if len(rows) < FEWEST_ROWS:
        raise _too_few(rows, unused, subject)
    if is_labelled:
        _require_every_class(rows, schema, subject)

    firsts = frame.iloc[places].reset_index(drop=True)
    by_file = [_FILE] if settings.group is None and frame[_FILE].iloc[-1] > 1 else []
    plan = plan_windows(
        rows, firsts[candidates + by_file], len(channels), 2 - bool(settings.test), settings
    )
    if not all(map(len, plan.parts)):
        raise _too_few(rows, unused, subject)
    rows = replace(rows, span=1) if plan.group else rows  # windows of two groups share no reading
    parts, group = plan.split(rows), None if plan.group == _FILE else plan.group
    spare = firsts[[name for name in left_out if name not in clocks]].iloc[plan.parts[-1]]
    if group:
        left_out[group] = "groups the rows"
    if settings.test:
        apart = group is not None and (settings.group is not None or names_people(group))
        wider = with_classes(schema, settings.unknown)
        test, spare = load_windows(settings.test, wider, group, firsts[group] if apart else None)
        parts, spare = [*parts, test], spare.filter([n for n in left_out if n not in clocks])
    if not is_labelled:
        parts = [replace(part, labelled=False) for part in parts]
    split = Split(parts[0], parts[1], parts[2])
    subgroups = spare_subgroups(spare, schema.marks, split.test.owners, group)
    why = plan.why + "".join(
        f"; {n:,} windows that {cause} are left out" for cause, n in unused.items()
    )
    kind = "group" if plan.group else plan.kind
    return Dataset(
        schema, split, left_out, unused.get("have no label", 0), group, kind, why, subgroups
    )


def load_windows(
    path: Path, schema: Schema, group: str | None, trained: "pd.Series[Any] | None" = None
) -> tuple[Rows, pd.DataFrame]:
    """The labelled windows of another file or folder, and the first row of each.

    `trained` is the training log's column of groups, none of which may come again.
    """
    files = files_in([path])
    folders = classes_of_folders([path], files) if schema.target == FILE_NAME else []
    parts, frames, before = [], [], 0
    for place, file in enumerate(files):
        log, frame = read_log(file, schema)
        if len(log.starts):
            if folders:
                frame[FILE_NAME] = folders[place]
            target = frame[columns.find_column(schema.target, frame.columns, str(file))]
            rows, places, _ = log.labelled(*task_of(schema.classes).read(target, schema.marks))
            parts.append(replace(rows, numbers=np.asarray(rows.numbers) + before))
            frames.append(frame.iloc[places])
        before += len(frame)
    if not parts:
        raise log.recordings.too_short(log.window, path)
    rows = Rows.followed_by(*parts)
    if not len(rows):
        raise DemurError(
            f'{path} has no whole window with one label in "{schema.target}"; label it'
        )
    firsts = pd.concat(frames, ignore_index=True)
    if (groups := groups_of_new_rows(path, firsts, group, trained)) is not None:
        return replace(rows, groups=groups), firsts
    return in_stretches(rows, dependent_windows(rows, len(schema.columns))), firsts


def _read(
    paths: Sequence[Path], settings: DataSettings, needs_labels: bool
) -> tuple[Table, pd.DataFrame, str]:
    """The first file's table, all files' rows, and the name of the column of labels."""
    files = files_in(paths)
    require_distinct(files)
    named = [settings.target] if settings.target else []
    expected = Expected(named, sheet=settings.sheet, decimal=settings.decimal or "", text=named)
    first = read_table(files[0], expected)
    names = first.source.names
    if _FILE in names:
        raise DemurError(f'demur gives the name "{_FILE}" to a column of its own; rename yours')
    alike = replace(expected, names=names, header=first.source.has_header, decimal=first.decimal)
    frames = [first.frame, *(read_table(file, alike).frame for file in files[1:])]
    for number, (file, frame) in enumerate(zip(files, frames, strict=True), start=1):
        if odd := set(frame.columns) ^ set(names):
            raise other_columns(file, files[0], min(odd))
        frames[number - 1] = frame.assign(**{_FILE: number})
    whole = pd.concat(frames) if frames[1:] else frames[0]
    if not (settings.target or first.source.target or has_label_column(names)):
        classes = classes_of_folders(paths, files) or classes_of_files(files, names)
        if classes:
            whole[FILE_NAME] = pd.Categorical(classes)[whole[_FILE].to_numpy() - 1]
            return first, whole, FILE_NAME
        if not needs_labels:
            return first, whole.assign(**{_NO_TARGET: 0}), _NO_TARGET
    return first, whole, find_target(first, settings.target)


def _rows_before(frame: pd.DataFrame) -> Any:
    """For each row, the rows of the earlier files."""
    files = frame[_FILE].to_numpy()
    lengths = pd.Series(frame.index).groupby(files).max()
    return (lengths.cumsum() - lengths).loc[files].to_numpy()


def _require_every_class(rows: Rows, schema: Schema, subject: object) -> None:
    counts = np.bincount(rows.labels, minlength=len(schema.classes))
    if not counts.all():
        raise DemurError(
            f'no window in {subject} lies wholly within "{schema.classes[counts.argmin()]}"; '
            "pass a shorter --window or --hop, or leave that class's labels empty"
        )


def _too_few(rows: Rows, unused: dict[str, int], subject: object) -> DemurError:
    others = "".join(f", and {count:,} that {cause}" for cause, count in unused.items())
    return DemurError(
        f"{subject} has {len(rows)} usable windows{others}, which are too few to hold some out; "
        "record more, pass a shorter --window, or --drop a column that is often empty"
    )
