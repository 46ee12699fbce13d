"""Reads one sheet of an Excel or OpenDocument workbook."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from demur.data.tables.body import data_blocks
from demur.data.tables.layout import HEAD_ROWS, Expected, find_layout, positional_names
from demur.data.tables.limits import require_few_columns
from demur.data.tables.source import Source
from demur_runtime import cells
from demur_runtime.errors import DemurError, listed, suggest


def open_workbook(path: Path, expected: Expected) -> Source:
    with path.open("rb") as file:  # so that the content tells the kind, and not the suffix
        book = CalamineWorkbook.from_filelike(file)
    if expected.sheet is None:
        sheet = _likeliest_sheet(path, book, expected)
    else:
        name = _named_sheet(path, book.sheet_names, expected.sheet)
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    require_few_columns(path, sheet.width)
    rows = sheet.to_python()
    layout = find_layout(path, [[*map(_text, row)] for row in rows[:HEAD_ROWS]], expected)
    body, width = rows[layout.first_row :], len(layout.names)
    # An empty row is a sheet's empty line, except that in a single column it is a missing value.
    body = [row for row in body if width == 1 or row.count("") < len(row)]
    columns = [pa.array([_text(row[i]) for row in body], pa.string()) for i in range(width)]
    table = pa.table(columns, positional_names(width))
    return Source(layout.names, layout.has_header, data_blocks(path, lambda _: [table], layout))


def _named_sheet(path: Path, names: list[str], chosen: str) -> str:
    """By its name, or else by its place from 1."""
    known = {str(place): name for place, name in enumerate(names, start=1)}
    known |= {cells.fold_name(name): name for name in names}
    if cells.fold_name(chosen) not in known:
        raise DemurError(f'--sheet: {path} has no sheet "{chosen}"; {suggest(chosen, names)}')
    return known[cells.fold_name(chosen)]


def _likeliest_sheet(path: Path, book: CalamineWorkbook, expected: Expected) -> CalamineSheet:
    """The one sheet that is visible, names the most expected columns and holds a table."""
    wanted = set(map(cells.fold_name, expected.names))
    merits = {}
    for each in book.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(each.name, load_merged_cells=False)
            head = sheet.to_python(nrows=30)
            named = max((len(wanted & {*map(cells.fold_name, row)}) for row in head), default=0)
            is_table = sheet.height > 1 and sheet.width > 1
            merits[sheet] = (each.visible == SheetVisibleEnum.Visible, named, is_table)
    if not merits:
        raise DemurError(f"{path} has no worksheet; name a file that holds a table")
    best, *rivals = (sheet for sheet, merit in merits.items() if merit == max(merits.values()))
    if rivals and best.height:
        raise DemurError(
            f"{path}: each of the sheets {listed(each.name for each in (best, *rivals))} may hold "
            "the table; choose one with --sheet, or save it as a file of its own"
        )
    return best


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A fourth place shows that the point marks decimals, which "1.234" would leave open.
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
