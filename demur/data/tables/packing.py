"""Opens the bytes of a file that may be compressed."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from demur.data.tables.limits import require_small_unpacked
from demur_runtime.errors import DemurError

Opener = Callable[[], IO[bytes]]

_BY_SIGNATURE: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}


def unpacking(path: Path, start: bytes) -> Opener:
    """What opens the content of a file that starts with these bytes."""
    for signature, unpack in _BY_SIGNATURE.items():
        if re.match(signature, start):
            with unpack(path) as stream:
                size = 0  # counted, since these formats do not state it reliably
                while chunk := stream.read(1 << 20):
                    require_small_unpacked(path, size := size + len(chunk))
            return partial(unpack, path)
    return lambda: path.open("rb")


def zip_members(path: Path) -> list[str]:
    """The files in a zip archive, which is also what a workbook or an `.npz` is."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    require_small_unpacked(path, sum(entry.file_size for entry in entries))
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
