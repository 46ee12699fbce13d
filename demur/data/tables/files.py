"""Reads a table from files, as people save them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from demur.data.examples import examples_for
from demur.data.tables.class_files import FILE_NAME, possible_classes
from demur.data.tables.columns import find_column
from demur.data.tables.layout import Expected, positional_names
from demur.data.tables.opening import open_file, open_files
from demur.data.tables.source import Source, block_rows
from demur.data.tables.survey import Survey, agreed_mark
from demur_runtime import cells
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Schema, class_column

Paths = Path | Sequence[Path]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of plain numbers are floats, and others are text. Rows count from 1."""

    frame: pd.DataFrame
    source: Source
    decimals: dict[str, str]  # for each column of text whose cells show one, the decimal mark
    decimal: str  # for the other columns
    empty_rows: int  # which the frame leaves out, while its index goes on counting them

    def with_own_decimal(self, column: Column) -> Column:
        """The column with the mark that its cells showed, though they are now numbers."""
        if column.categories or column.name not in self.decimals:
            return column
        return replace(column, decimal=self.decimals[column.name])


def as_paths(paths: Paths) -> tuple[Path, ...]:
    return (paths,) if isinstance(paths, Path) else tuple(paths)


def read_table(paths: Paths, expected: Expected) -> Table:
    """One file, or the rows of several that have the same columns."""
    source = _without_empty_end(open_files(as_paths(paths), expected), fewest=1)
    surveys = _survey(source, source.names, by_name(expected.text, source))
    decimal = expected.decimal or agreed_mark(surveys.values())
    unsettled = [name for name, each in surveys.items() if each.ambiguous and not each.shown]
    for survey in surveys.values():
        # With nothing to go by, 1.234 is taken as it stands, and 1,234 is refused later.
        survey.settle(decimal or ("." if "." in (survey.ambiguous or "") else ""))
    decimals = {name: survey.decimal for name, survey in surveys.items() if survey.decimal}
    frame = _whole(source, source.names, surveys)
    for name in () if decimal else unsettled:
        _require_no_thousands(frame[name], surveys[name].ambiguous)
    empty = _empty_rows(frame)
    return Table(
        frame[~empty] if empty.any() else frame, source, decimals, decimal, int(empty.sum())
    )


def by_name(columns: Sequence[str], source: Source) -> list[str]:
    """With `first` and `last` as the names of those columns, unless a column is called so."""
    places = {"first": source.names[0], "last": source.names[-1]}
    return [name if name in source.names else places.get(name, name) for name in columns]


def _require_no_thousands(values: "pd.Series[Any]", example: str | None) -> None:
    """Refuse a column such as 850, 1.200, 990 and 3.744, whose points may mark thousands."""
    if values.dtype.kind == "f":
        hundreds = values[values >= 100]
        if hundreds.nunique() > 2 and (hundreds % 1 == 0).all():
            raise DemurError(
                f'column "{values.name}" holds "{example}" among whole hundreds, so its point may '
                'mark thousands; pass --decimal "," if so, or else --decimal "."'
            )


def _empty_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    empty = np.ones(len(frame), bool)
    for name, values in frame.items():
        if name != FILE_NAME and empty.any():
            empty &= (values.isna() | (values == "")).to_numpy()
    return empty


def read_for_schema(
    path: Path, schema: Schema, sheet: str | None = None, clock: str = ""
) -> pd.DataFrame:
    """A table for a trained model, whose columns have their names from training.

    A log's `clock` is read as numbers too, if it holds them.
    """
    source = _open_for(path, schema, sheet)
    surveys = _survey_for(source, schema)
    named = [name for name in source.names if cells.fold_name(name) == cells.fold_name(clock)]
    for name, survey in _survey(source, named).items() if clock else ():
        survey.settle(agreed_mark(surveys.values()) or ".")
        surveys.setdefault(name, survey)
    frame = _with_marks(_whole(source, source.names, surveys), schema, surveys)
    if schema.target == FILE_NAME and FILE_NAME not in source.names:
        known, (name, unnumbered) = class_column(schema.classes), possible_classes(path)
        frame[FILE_NAME] = unnumbered if known.index(name) == UNKNOWN_CATEGORY else name
    return frame


def read_features(path: Path, schema: Schema, sheet: str | None = None) -> Iterator[Floats]:
    """The features of a file's rows, in at least one block."""
    if examples := examples_for(path, schema):
        step = block_rows(math.prod(schema.shape))
        for start in range(0, len(examples.x), step):
            yield replace(examples, x=examples.x[start : start + step]).features(schema)
        return
    source = _open_for(path, schema, sheet)
    names = schema.find(source.names)
    surveys = _survey_for(source, schema)
    first_row = 1
    for block in _typed_blocks(source, names, surveys):
        yield schema.encode(_with_marks(_frame(block, first_row), schema, surveys))
        first_row += len(block)


def read_carried(
    path: Path, schema: Schema, sheet: str | None, wanted: Sequence[str]
) -> Iterator[pa.Table]:
    """Some of a file's columns as they are written, in the blocks of `read_features`."""
    if examples := examples_for(path, schema):
        beside = {str(each.name): each for each in (examples.y, examples.group) if each is not None}
        table = pa.table({name: beside[name] for name in _carried(wanted, list(beside))})
        step = block_rows(math.prod(schema.shape))
        return (table.slice(start, step) for start in range(0, len(table), step))
    source = _open_for(path, schema, sheet)
    return map(pa.table, _chosen(source, _carried(wanted, source.names)))


def _carried(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    return [find_column(name, names, "--carry") for name in wanted]


def _with_marks(frame: pd.DataFrame, schema: Schema, surveys: dict[str, Survey]) -> pd.DataFrame:
    """With the numbers that are still text read by the whole file's mark, and not by a block's."""
    for name, column in zip(schema.find(frame.columns), schema.columns, strict=True):
        if (survey := surveys.get(name)) and survey.decimal and not survey.plain_with:
            frame[name] = replace(column, decimal=survey.decimal).encode(frame[name], schema.marks)
    return frame


def _open_for(path: Path, schema: Schema, sheet: str | None) -> Source:
    positions = schema.positions
    if not positions and schema.names == positional_names(len(schema.names)):
        positions = (*schema.names, schema.target)  # fitted on an array
    names = (*schema.names, schema.target)
    source = open_file(path, Expected(names, not positions, sheet=sheet, for_testing=True))
    if source.has_header:
        return source
    if not positions:
        raise DemurError(
            f"{path} has no header with the model's columns; "
            f'add a first line that names them, such as "{schema.names[0]}"'
        )
    unlabelled = [name for name in positions if name != schema.target]
    width = len(_without_empty_end(source, fewest=len(positions)).names)
    for known in (positions, unlabelled, schema.names):
        if len(known) == width:
            return replace(source, names=tuple(known))
    raise DemurError(
        f"{path} has {width} columns and no header, so a column is missing or extra; "
        f"give the {len(positions)} of the training file, or {len(unlabelled)} without "
        f"the target, or name them in a header ({', '.join(schema.names[:3])}, ...)"
    )


def _without_empty_end(source: Source, fewest: int) -> Source:
    """A separator at the end of each line makes a last column that is not the user's."""
    width = len(source.names)
    while (
        width > fewest
        and (not source.has_header or source.names[width - 1].startswith("unnamed"))
        and all(_is_empty(block[width - 1]) for block in source.blocks())
    ):
        width -= 1
    return replace(source, names=source.names[:width])


def _is_empty(column: pa.ChunkedArray) -> bool:
    return column.type == pa.string() and not pc.any(pc.not_equal(column, "")).as_py()


def _chosen(source: Source, names: Sequence[str]) -> Iterator[dict[str, pa.ChunkedArray]]:
    places = {name: place for place, name in enumerate(source.names)}
    for block in source.blocks():
        yield {name: block.column(places[name]) for name in names}


def _survey(source: Source, names: Sequence[str], text: Sequence[str] = ()) -> dict[str, Survey]:
    """A survey of each of the named columns that is written as text, unless it is to stay so."""
    kept = set(map(cells.fold_name, text))
    surveys: dict[str, Survey] = {}
    for block in _chosen(source, [name for name in names if cells.fold_name(name) not in kept]):
        for name, column in block.items():
            if column.type == pa.string():
                surveys.setdefault(name, Survey()).see(column)
    return surveys


def _survey_for(source: Source, schema: Schema) -> dict[str, Survey]:
    """Surveys of the model's numeric columns. No other column has a say in their reading."""
    pairs = zip(schema.find(source.names), schema.columns, strict=True)
    trained = {name: column.decimal for name, column in pairs if not column.categories}
    surveys = _survey(source, list(trained))
    decimal = agreed_mark(surveys.values())
    for name, survey in surveys.items():
        if survey.ambiguous and len(survey.shown) > 1:
            raise DemurError(
                f'column "{name}" has both decimal points and decimal commas, so '
                f'"{survey.ambiguous}" may be either of two numbers; write all with one mark'
            )
        as_in_training = trained[name] and trained[name] in (survey.ambiguous or "")
        survey.settle(trained[name] if as_in_training else decimal or trained[name])
    return surveys


def _typed_blocks(
    source: Source, names: Sequence[str], surveys: dict[str, Survey]
) -> Iterator[pa.Table]:
    for block in _chosen(source, names):
        for name, survey in surveys.items():
            if block[name].type == pa.string():
                block[name] = survey.typed(block[name])
        yield pa.table(block)


def _whole(source: Source, names: Sequence[str], surveys: dict[str, Survey]) -> pd.DataFrame:
    blocks = list(_typed_blocks(source, names, surveys))
    try:
        return _frame(pa.concat_tables(blocks, promote_options="permissive"), first_row=1)
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise DemurError(
            f"the files differ in a column's type ({error}); save all in one format"
        ) from error


def _frame(table: pa.Table, first_row: int) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(split_blocks=True, use_threads=False)
    frame.index = pd.RangeIndex(first_row, first_row + len(table))
    return frame
