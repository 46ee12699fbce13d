"""Reads PhysioNet 2019 records: a `.psv` file for each stay, with a row for each hour."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from demur_runtime.errors import DemurError

PATIENT, HOUR = "patient", "time"
MOST_UNPACKED_BYTES = 2**30


def holds_psv(path: Path) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    return path.is_dir() or (path.exists() and bool(suffixes & {".tar", ".tgz", ".zip"}))


def read_psv(path: Path) -> pd.DataFrame:
    """A folder or archive as one long table. Each file's name is its patient's."""
    by_header: dict[bytes, list[tuple[str, list[bytes]]]] = {}
    try:
        for name, content in _files(path):
            header, *lines = [*filter(bytes.strip, content.splitlines())] or [b""]
            if lines:
                by_header.setdefault(header, []).append((name, lines))
    except (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise DemurError(f"{path} is a damaged archive; download or pack it again") from error
    if not by_header:
        raise DemurError(
            f"{path} holds no .psv file with rows; name the records' folder or archive"
        )
    frame = pd.concat([_parse(*each) for each in by_header.items()], ignore_index=True)
    names = frame[PATIENT].astype("category")
    stems = [PurePosixPath(name).stem for name in names.cat.categories]
    frame[PATIENT] = names.cat.rename_categories(stems) if len(set(stems)) == len(stems) else names
    return frame.set_axis(range(1, len(frame) + 1))


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    unpacked = 0

    def wanted(name: str, size: int) -> bool:
        nonlocal unpacked
        unpacked += size
        if unpacked > MOST_UNPACKED_BYTES:
            raise DemurError(f"{path} holds over 1 GiB of records; frame it in parts")
        return name.lower().endswith(".psv") and not PurePosixPath(name).name.startswith(".")

    if path.is_dir():
        for file in sorted(path.rglob("*.[pP][sS][vV]")):
            if wanted(name := file.relative_to(path).as_posix(), file.stat().st_size):
                yield name, file.read_bytes()
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as packed:
            for info in packed.infolist():
                if wanted(info.filename, info.file_size):
                    yield info.filename, packed.read(info)
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isfile() and wanted(member.name, member.size):
                    yield member.name, (archive.extractfile(member) or io.BytesIO()).read()


def _parse(header: bytes, stays: list[tuple[str, list[bytes]]]) -> pd.DataFrame:
    try:
        frame = _numbers(header, [line for _, lines in stays for line in lines])
    except pa.ArrowInvalid as error:
        if len(stays) > 1:  # halve until the file is found
            _parse(header, stays[: len(stays) // 2])
            _parse(header, stays[len(stays) // 2 :])
        raise DemurError(f"{stays[0][0]} cannot be read ({str(error)[:120]}); fix it") from error
    if not frame.columns.is_unique:
        raise DemurError(f"{stays[0][0]} repeats a column's name; rename one")
    lengths = [len(lines) for _, lines in stays]
    patients = pd.Categorical([name for name, _ in stays]).repeat(lengths)
    frame[PATIENT], frame[HOUR] = patients, np.concatenate([*map(np.arange, lengths)])
    return frame


def _numbers(header: bytes, lines: list[bytes]) -> pd.DataFrame:
    names = [name.strip() for name in header.decode("utf-8-sig", "replace").split("|")]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(b"\n".join([*lines, b""])),
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(delimiter="|", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float64())),
    )
    frame: pd.DataFrame = table.to_pandas()
    return frame
