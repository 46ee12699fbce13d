"""Reads CSV and its relatives, a block of whole rows at a time."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import chardet
import pyarrow as pa
import pyarrow.csv

from demur.data.tables.layout import (
    HEAD_ROWS,
    Expected,
    find_layout,
    find_separator,
    positional_names,
)
from demur.data.tables.limits import LONGEST_ROW, require_few_columns
from demur.data.tables.packing import Opener
from demur.data.tables.source import Source, block_rows
from demur_runtime.errors import DemurError

# What Windows and spreadsheets save. Among all code pages, a few accents cannot tell which.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32",
              "cp1252", "cp1251", "cp932", "cp949", "gb18030")  # fmt: skip
_SAMPLE_BYTES = 1 << 20
_CHARACTERS_IN_A_CELL = 8
_ALIGNMENT = re.compile(r"(?m)^[ \t]+|[ \t]+$|(?<= ) +")


def open_text(path: Path, opener: Opener, expected: Expected) -> Source:
    with opener() as packed:
        if packed.read(262)[257:] == b"ustar":
            raise DemurError(
                f"{path} is a tar archive; unpack it and name its files, "
                "or give hourly patient records to demur frame"
            )
    found = chardet.detect(_sample(opener), max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise DemurError(f"{path} is not text; save the table as CSV, Parquet or a workbook")

    def open_as_text() -> TextIO:
        return io.TextIOWrapper(opener(), found["encoding"])

    with open_as_text() as stream:
        head = _lines(path, stream, LONGEST_ROW).lstrip("\ufeff")
    lines = list(itertools.islice(filter(str.strip, io.StringIO(head)), HEAD_ROWS))
    # Tried with a wrong separator, a whole line is one cell.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    separator = find_separator([line.strip("\n ") for line in lines])
    reader = csv.reader(
        io.StringIO(_unpadded(head, separator)), delimiter=separator, skipinitialspace=True
    )
    rows = [(row, reader.line_num) for row in itertools.islice(reader, HEAD_ROWS)]
    require_few_columns(path, max((len(row) for row, _ in rows), default=0))
    layout = find_layout(path, [row for row, _ in rows], expected)
    lines_before = rows[layout.first_row - 1][1] if layout.first_row else 0
    width = len(layout.names)

    def blocks() -> Iterator[pa.Table]:
        size, rows_before = block_rows(width) * width * _CHARACTERS_IN_A_CELL, 0
        with open_as_text() as stream:
            for _ in range(lines_before):
                stream.readline()
            while True:
                text = _whole_rows(path, stream, separator, size, rows_before)
                if text or not rows_before:
                    yield (block := _parse(path, text, separator, width, rows_before))
                    rows_before += len(block)
                if not text:
                    return

    return Source(layout.names, layout.has_header, blocks)


def _sample(opener: Opener) -> bytes:
    """The stretch that stands for the file: the first that is more than ASCII, if any is."""
    with opener() as stream:
        first = sample = stream.read(_SAMPLE_BYTES)
        while sample and sample.isascii():
            sample = stream.read(_SAMPLE_BYTES)
    return sample or first


def _lines(path: Path, stream: TextIO, size: int) -> str:
    """About `size` characters, up to the end of a line."""
    start, rest = stream.read(size), stream.readline(LONGEST_ROW)
    if len(start) - start.rfind("\n") + len(rest) > LONGEST_ROW:
        raise DemurError(
            f"{path} has a line above the limit of {LONGEST_ROW:,} characters; "
            "give a table with a line for each row"
        )
    return start + rest


def _unpadded(text: str, separator: str) -> str:
    """Without the spaces that align columns, or that stand before a quoted cell."""
    if separator == " ":
        return _ALIGNMENT.sub("", text)
    if f'{separator} "' not in text and '  "' not in text:
        return text
    mark = re.escape(separator)
    return re.sub(rf'(?<![^{mark}\n]) *("[^"]*+(?:""[^"]*+)*+")', r"\1", text)


def _whole_rows(path: Path, stream: TextIO, separator: str, size: int, rows_before: int) -> str:
    """Lines that do not end within a quoted cell."""
    mark = re.escape(separator)
    closed = re.compile(rf'(?:[^"]++|(?<=[^{mark}\n])"|"[^"]*+(?:""[^"]*+)*+")*+')
    lines = _lines(path, stream, size)
    while True:
        text = _unpadded(lines.lstrip("\ufeff"), separator)
        end = found.end() if (found := closed.match(text)) else 0
        if end == len(text):
            return text or lines[:1]
        more = _lines(path, stream, len(text) - end)
        if not more or len(text) - end > LONGEST_ROW:
            row = rows_before + text.count("\n", 0, end) + 1
            raise DemurError(
                f"{path}: the quotation mark near row {row} ({text[end : end + 30]!r}) is never "
                "closed; close or remove it"
            )
        lines += more


def _parse(path: Path, text: str, separator: str, width: int, rows_before: int) -> pa.Table:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{separator}") or row.text.startswith(("#", "```")):
            return "skip"
        ragged.append(row)
        return "error"

    names, body = positional_names(width), f"{text}\n".encode()
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(body)),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
    row = ragged[0]
    raise DemurError(
        f"{path}: row {rows_before + row.number} has {row.actual_columns} cells where the others "
        f"have {width} ({row.text[:50]!r}); fix or remove it"
    )
