"""Writes result files whole or not at all, with users' text kept as text."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from demur_runtime import cells
from demur_runtime.errors import DemurError


def require_writable(out: Path, *inputs: Path) -> None:
    if out.exists() and any(each.exists() and out.samefile(each) for each in inputs):
        raise DemurError(f"--out {out} would overwrite the input; choose another file")
    if out.is_dir() or not out.parent.is_dir():
        raise DemurError(f"--out {out} cannot be written; name a file in a folder that exists")


@contextmanager
def writing(out: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `out` only if the block ends well."""
    if out.exists() and not out.is_file():  # a device or a pipe cannot be replaced
        with out.open("wb") as stream:
            yield stream
        return
    with replacing(out) as unfinished, unfinished.open("wb") as file:
        yield file


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A path to write to, which becomes `out` if the block ends well."""
    out = out.resolve()  # a link stays one
    prefix = f".{out.name}.demur-"
    _remove_abandoned(out.parent, prefix)
    unfinished = out.with_name(f"{prefix}{os.getpid()}")
    try:
        if out.exists():  # a private file stays private
            unfinished.touch()
            shutil.copymode(out, unfinished)
        yield unfinished
        unfinished.replace(out)
    finally:
        unfinished.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """The unfinished files of commands that were killed."""
    if os.name != "posix":  # on Windows, os.kill(pid, 0) does more than ask whether pid runs
        return
    for path in folder.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError, OverflowError, ValueError):
            try:
                os.kill(int(path.name.removeprefix(prefix)), 0)
            except ProcessLookupError:
                path.unlink()


def write_csv(
    table: pa.Table, file: BinaryIO, quoted: bool | None = None, header: bool = True
) -> None:
    """Text is quoted only if some of it must be. Pass users' text in cells through `as_text`.

    The blocks of one file are written alike by giving `quoted`.
    """
    table = table.rename_columns([*map(as_text, table.column_names)])
    if quoted is None:
        texts = [each for each in table.columns if each.type in (pa.string(), pa.large_string())]
        quoted = needs_quotes(pa.array(table.column_names), *texts)
    quoting = "needed" if quoted else "none"
    options = pyarrow.csv.WriteOptions(
        include_header=header, quoting_style=quoting, quoting_header=quoting
    )
    pyarrow.csv.write_csv(table, file, options)


def needs_quotes(*texts: pa.Array) -> bool:
    return any(pc.any(pc.match_substring_regex(text, '[,"\r\n]')).as_py() for text in texts)


def as_text(text: str) -> str:
    """Spreadsheets run a cell that starts with one of these, unless it starts with a quote mark."""
    risky = text.startswith(("=", "+", "-", "@", "\t", "\r")) and len(text) > 1
    return f"'{text}" if risky and cells.read_number(text) is None else text
