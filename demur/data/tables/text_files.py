"""Reads CSV and its relatives, a block of whole rows at a time."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import chardet
import pyarrow as pa
import pyarrow.csv

from demur.data.tables.body import Skipped, data_blocks
from demur.data.tables.layout import (
    HEAD_ROWS,
    Expected,
    find_layout,
    find_separator,
    is_comment,
    positional_names,
)
from demur.data.tables.limits import LONGEST_ROW, require_few_columns
from demur.data.tables.packing import Opener
from demur.data.tables.source import Source, block_rows
from demur_runtime.errors import DemurError

# What Windows and spreadsheets save. Among all code pages, a few accents cannot tell which.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "cp932", "cp949", "gb18030")
_TELLING_WORDS = 5000
_CHARACTERS_IN_A_CELL = 8
_ALIGNMENT = re.compile(r"(?m)^[ \t]+|[ \t]+$|(?<= ) +")
# What serial monitors write before each line: `10:00:00.120 -> ` or `[2024-05-01 10:00:00.120] `.
_CLOCK = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d:\d\d(?:[.:,]\d+)?"
_TIME_PREFIX = re.compile(rf"(?m)^(?:{_CLOCK} ?-?>|\[{_CLOCK}\](?![,;|\t])) ?")


def open_text(path: Path, opener: Opener, expected: Expected) -> Source:
    encoding = chardet.detect(_words_beyond_ascii(opener), include_encodings=_ENCODINGS)["encoding"]

    def open_as_text() -> TextIO:
        return io.TextIOWrapper(opener(), encoding)

    with open_as_text() as stream:
        head = encoding and _lines(path, stream, LONGEST_ROW)
    if head is None or "\0" in head.partition("\n")[0]:
        raise DemurError(
            f"{path} is not text; save the table as CSV, Parquet or a workbook, "
            "or unpack it if it is an archive"
        )
    first_lines = itertools.islice(filter(str.strip, io.StringIO(head)), HEAD_ROWS)
    has_prefix = any(map(_TIME_PREFIX.match, first_lines))

    def bare(text: str) -> str:
        text = text.replace("\ufeff", "")  # files that were joined hold several byte order marks
        return _TIME_PREFIX.sub("", text) if has_prefix else text

    head = bare(head)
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
    has_comments = not any(
        len(row) == width and row[0].startswith("#") for row, _ in rows[layout.first_row :]
    )

    def is_remark(line: str) -> bool:
        row = [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
        return row in layout.preamble or (has_comments and is_comment(row))

    def parsed(skipped: Skipped) -> Iterator[pa.Table]:
        size, rows_before = block_rows(width) * width * _CHARACTERS_IN_A_CELL, 0

        def may_skip(line: str) -> bool:
            if not line.strip(f" \t\x1a{separator}"):
                return True
            if remark := is_remark(line):
                skipped.add(line)
            return remark

        with open_as_text() as stream:
            for _ in range(lines_before):
                stream.readline()
            while True:
                text = _whole_rows(path, stream, bare, separator, size, rows_before)
                if text or not rows_before:
                    yield (block := _parse(path, text, separator, width, rows_before, may_skip))
                    rows_before += len(block)
                if not text:
                    return

    return Source(layout.names, layout.has_header, data_blocks(path, parsed, layout))


def _words_beyond_ascii(opener: Opener) -> bytes:
    """The part of a table that shows its encoding, which its many numbers would drown."""
    with opener() as stream:
        lines = itertools.filterfalse(
            bytes.isascii, iter(partial(stream.readline, LONGEST_ROW), b"")
        )
        words = (word for line in lines for word in re.split(rb"[\s,;]", line))
        telling = itertools.islice(itertools.filterfalse(bytes.isascii, words), _TELLING_WORDS)
        return b" ".join(dict.fromkeys(telling))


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


def _whole_rows(
    path: Path,
    stream: TextIO,
    bare: Callable[[str], str],
    separator: str,
    size: int,
    rows_before: int,
) -> str:
    """Lines that do not end within a quoted cell."""
    mark = re.escape(separator)
    closed = re.compile(rf'(?:[^"]++|(?<=[^{mark}\n])"|"[^"]*+(?:""[^"]*+)*+")*+')
    lines = _lines(path, stream, size)
    while True:
        text = _unpadded(bare(lines), separator)
        end = found.end() if (found := closed.match(text)) else 0
        if end == len(text):
            return text or "\n" * bool(lines)
        more = _lines(path, stream, len(text) - end)
        if not more or len(text) - end > LONGEST_ROW:
            row = rows_before + text.count("\n", 0, end) + 1
            raise DemurError(
                f"{path}: the quotation mark near row {row} ({text[end : end + 30]!r}) is never "
                "closed; close or remove it"
            )
        lines += more


def _parse(
    path: Path,
    text: str,
    separator: str,
    width: int,
    rows_before: int,
    may_skip: Callable[[str], bool],
) -> pa.Table:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "skip" if may_skip(row.text) else "error"

    names, body = positional_names(width), text.removesuffix("\n").encode() + b"\n"
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(body)),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=width > 1 or not text,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
    *skipped, row = ragged
    raise DemurError(
        f"{path}: row {rows_before + row.number - len(skipped)} has {row.actual_columns} cells "
        f"where the others have {width} ({row.text[:50]!r}); fix or remove it"
    )
