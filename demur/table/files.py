"""Reads a table from a file, as people save one."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import python_calamine

from demur.table.layout import Expected, Layout, find_layout, find_separator, positional_names
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema

_HEAD_ROWS = 200
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of plain numbers are floats, and others are text. Rows count from 1."""

    frame: pd.DataFrame
    has_header: bool


def read_table(path: Path, expected: Expected) -> Table:
    if not path.exists():
        raise DemurError(f"there is no file {path}; check the path")
    if path.is_dir():
        raise DemurError(f"{path} is a folder; name the table's file")
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            frame = pd.read_parquet(path).rename(columns=str)
            return Table(frame.set_axis(range(1, len(frame) + 1)), has_header=True)
        text, layout = (_read_workbook if suffix in _WORKBOOKS else _read_text)(path, expected)
    except (pa.ArrowException, python_calamine.CalamineError, csv.Error) as error:
        cause = str(error).splitlines()[0][:200]
        raise DemurError(f"{path} cannot be read ({cause}); save it again as CSV") from error
    if repeated := [name for name, count in Counter(layout.names).items() if count > 1]:
        raise DemurError(f'{path} has two columns named "{repeated[0]}"; rename one')
    return Table(_frame(text, layout), layout.has_header)


def read_for_schema(path: Path, schema: Schema) -> pd.DataFrame:
    """A table for a trained model, whose columns have their names from training."""
    table = read_table(path, Expected((*schema.names, schema.target), not schema.positions))
    frame = table.frame
    if table.has_header:
        return frame
    if not schema.positions:
        raise DemurError(
            f"{path} has no header with the model's columns; "
            f'add a first line that names them, such as "{schema.names[0]}"'
        )
    unlabelled = [name for name in schema.positions if name != schema.target]
    while frame.shape[1] > len(schema.positions) and frame.iloc[:, -1].isna().all():
        frame = frame.iloc[:, :-1]
    for names in (schema.positions, unlabelled, schema.names):
        if len(names) == frame.shape[1]:
            return frame.set_axis(list(names), axis=1)
    raise DemurError(
        f"{path} has {frame.shape[1]} columns and no header, so a column is missing or extra; "
        f"give the {len(schema.positions)} of the training file, or {len(unlabelled)} without "
        f"the target, or name them in a header ({', '.join(schema.names[:3])}, ...)"
    )


def _read_text(path: Path, expected: Expected) -> tuple[pa.Table, Layout]:
    decoded = charset_normalizer.from_path(path).best()
    if decoded is None:
        raise DemurError(f"{path} is not text; save the table as CSV, Parquet or a workbook")
    text = str(decoded).lstrip("\ufeff")
    lines = itertools.islice(filter(str.strip, io.StringIO(text, newline=None)), _HEAD_ROWS)
    separator = find_separator([line.strip("\n ") for line in lines])
    if separator == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r|$)|(?<= ) +", "", text)
    stream = io.StringIO(text, newline=None)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    head = [(row, reader.line_num) for row in itertools.islice(reader, _HEAD_ROWS)]
    layout = _layout(path, [row for row, _ in head], expected)
    lines_before = head[layout.first_row - 1][1] if layout.first_row else 0
    stream.seek(0)
    for _ in range(lines_before):
        stream.readline()
    return _parse(path, stream.read().encode() + b"\n", separator, len(layout.names)), layout


def _parse(path: Path, body: bytes, separator: str, width: int) -> pa.Table:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" \t\x1a{separator}") and not row.text.startswith(("#", "```")):
            ragged.append(row)
        return "skip"

    names = positional_names(width)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        row = ragged[0]
        raise DemurError(
            f"{path}: row {row.number} has {row.actual_columns} cells where the others have "
            f"{width} ({row.text[:50]!r}); fix or remove it"
        )
    return table


def _read_workbook(path: Path, expected: Expected) -> tuple[pa.Table, Layout]:
    sheet = python_calamine.CalamineWorkbook.from_path(path).get_sheet_by_index(0)
    rows = [[_cell_text(cell) for cell in row] for row in sheet.to_python()]
    layout = _layout(path, rows[:_HEAD_ROWS], expected)
    body = rows[layout.first_row :]
    columns = [pa.array([row[i] for row in body], pa.string()) for i in range(len(layout.names))]
    return pa.table(columns, positional_names(len(columns))), layout


def _cell_text(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _layout(path: Path, head: list[list[str]], expected: Expected) -> Layout:
    if not any(cell.strip() for row in head for cell in row):
        raise DemurError(f"{path} is empty; name a file that holds a table")
    return find_layout(head, expected)


def _frame(text: pa.Table, layout: Layout) -> pd.DataFrame:
    columns = [pc.utf8_trim_whitespace(column) for column in text.columns]
    filled = pc.not_equal(columns[0], "")
    for column in columns[1:]:
        filled = pc.or_(filled, pc.not_equal(column, ""))
    typed = [_as_numbers(column.filter(filled)) for column in columns]
    frame: pd.DataFrame = pa.table(typed, layout.names).to_pandas()
    return frame.set_axis(range(1, len(frame) + 1))


def _as_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """A short cut for columns that leave no doubt. The schema reads the others cell by cell."""
    try:
        numbers = pc.if_else(pc.is_in(text, pa.array(["", "?", "NA"])), None, text).cast("float64")
    except pa.ArrowInvalid:
        return text
    dotted = text.filter(pc.match_substring(text, "."))
    for some in (dotted[:100], dotted):
        if not pc.all(pc.match_substring_regex(some, r"^-?[1-9]\d{0,2}\.\d{3}$")).as_py():
            return numbers
    return text  # each point may mark thousands
