"""Opens files of any kind as a source of rows. The content tells the kind, not the suffix."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from demur.data.tables import packing
from demur.data.tables.array_files import holds_arrays, open_arrays, open_parquet
from demur.data.tables.class_files import FILE_NAME, classes_of_files
from demur.data.tables.layout import Expected
from demur.data.tables.source import Source, reading
from demur.data.tables.text_files import open_text
from demur.data.tables.workbooks import open_workbook
from demur_runtime import cells
from demur_runtime.errors import DemurError

_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def open_file(path: Path, expected: Expected) -> Source:
    if not path.exists():
        raise DemurError(f"there is no file {path}; check the path")
    if path.is_dir():
        raise DemurError(f"{path} is a folder; name the table's file, or several as {path}/*.csv")
    if not path.is_file():
        raise DemurError(f"{path} is a pipe or a device; save the table as a file first")
    with reading(path):
        source = _open_by_content(path, expected)
    if repeated := [name for name, count in Counter(source.names).items() if count > 1]:
        raise DemurError(f'{path} has two columns named "{repeated[0]}"; rename one')
    if not source.names:
        raise DemurError(f"{path} is empty; name a file that holds a table")

    def blocks() -> Iterator[pa.Table]:
        with reading(path):
            yield from source.blocks()

    return replace(source, blocks=blocks)


def _open_by_content(path: Path, expected: Expected) -> Source:
    with path.open("rb") as file:
        start = file.read(16)
    members = packing.zip_members(path) if start.startswith(b"PK\x03\x04") else None
    if start.startswith(b"\xd0\xcf\x11\xe0") or _WORKBOOK_MEMBERS.intersection(members or ()):
        return open_workbook(path, expected)
    if expected.sheet is not None:
        raise DemurError(f"{path} is not a workbook, so it has no sheets; leave out --sheet")
    if start.startswith(b"PAR1\x15"):
        return open_parquet(path)
    if holds_arrays(path):
        return open_arrays(path, expected)
    opener = packing.unpacking(path) if members is None else packing.unzipping(path, members)
    return open_text(path, opener, expected)


def open_files(paths: Sequence[Path], expected: Expected) -> Source:
    """The rows of one file after another's, in the columns of the first.

    If the caller expects no column by name, the files' names may be the classes.
    """
    if not paths:
        raise DemurError("no table is given; name its file")
    first = open_file(paths[0], expected)
    require_distinct(paths)
    alike = replace(expected, names=first.names, header=first.has_header)
    sources = [first, *(open_file(path, alike) for path in paths[1:])]
    if len(paths) > 1 and any(source.has_test_rows for source in sources):
        raise DemurError("a file with test arrays of its own is a whole table; name it alone")
    orders = [_order(*pair, first, paths[0]) for pair in zip(sources, paths, strict=True)]
    is_labelled = expected.names or first.target
    classes = [] if is_labelled else classes_of_files(paths, first.names)

    def blocks() -> Iterator[pa.Table]:
        for place, (source, order) in enumerate(zip(sources, orders, strict=True)):
            for block in source.blocks():
                chosen = block.select(order)
                if classes:
                    labels = pa.repeat(classes[place], len(block)).dictionary_encode()
                    chosen = chosen.append_column(FILE_NAME, labels)
                yield chosen

    if classes:
        return replace(first, names=(*first.names, FILE_NAME), blocks=blocks, target=FILE_NAME)
    return replace(first, blocks=blocks)


def _order(source: Source, path: Path, first: Source, first_path: Path) -> list[int]:
    """For each column of the first file, its place in another."""
    if sorted(source.names) == sorted(first.names):  # CO and Co may be two columns
        exact = {name: place for place, name in enumerate(source.names)}
        return [exact[name] for name in first.names]
    own, wanted = ([*map(cells.fold_name, each.names)] for each in (source, first))
    if own == wanted or (len(own) == len(wanted) and not source.has_header):
        return list(range(len(own)))
    places = {name: place for place, name in enumerate(own)}
    if sorted(places) != sorted(wanted) or len(places) < len(own):
        raise other_columns(path, first_path, min(set(own) ^ set(wanted), default=own[0]))
    return [places[name] for name in wanted]


def require_distinct(paths: Sequence[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise DemurError("a file is named twice, so its rows would be tested on too; name it once")


def other_columns(path: Path, first: Path, example: str) -> DemurError:
    return DemurError(
        f'{path} and {first} differ in their columns, such as "{example}"; '
        "give each file the same ones"
    )
