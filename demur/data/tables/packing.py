"""Opens the bytes of a file that may be compressed."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from xopen import xopen

from demur.data.tables.limits import require_small_unpacked
from demur.data.tables.source import reading
from demur_runtime.errors import DemurError

Opener = Callable[[], IO[bytes]]


def unpacking(path: Path) -> Opener:
    """What opens the content of a plain or compressed file."""

    def opener() -> IO[bytes]:
        return xopen(path.absolute(), "rb", threads=0)

    size, own_size = 0, path.stat().st_size  # counted, since these formats do not state it reliably
    with reading(path, Exception), opener() as stream:  # each decompressor has its own errors
        while chunk := stream.read(1 << 16):
            if (size := size + len(chunk)) > own_size:
                require_small_unpacked(path, size)
    return opener


def zip_members(path: Path) -> list[str]:
    """The files in a zip archive, which is also what a workbook or an `.npz` is."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    if (size := sum(entry.file_size for entry in entries)) > path.stat().st_size:
        require_small_unpacked(path, size)
    if any(entry.flag_bits & 1 for entry in entries):
        raise DemurError(f"{path} is locked with a password; unpack it first")
    names = [entry.filename for entry in entries if not entry.is_dir()]
    return [name for name in names if not re.match(r"__MACOSX/|(.*/)?\.DS_Store", name)]


def unzipping(path: Path, members: list[str]) -> Opener:
    if len(members) != 1:
        raise DemurError(f"{path} holds {len(members)} files; unpack it, and name the table's")

    def open_member() -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:  # the member keeps the file open
            return archive.open(members[0])

    return open_member
