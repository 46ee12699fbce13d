"""How runs and models are stored: JSON beside NumPy arrays, versioned and checksummed.

Reading builds only dataclasses that are declared as `stored`, so a file can execute nothing.
"""

import dataclasses
import hashlib
import json
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from demur_runtime.errors import DemurError
from demur_runtime.migration import FORMAT_1, Migration
from demur_runtime.stored import chosen_content, kind_of, restore, stored_content

FORMAT_VERSION = 2

_MALFORMED = (ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, OSError,
              RuntimeError, SyntaxError, TypeError, ValueError, tokenize.TokenError,
              zipfile.BadZipFile)  # fmt: skip


class _Record(dict[str, Any]):
    """What a file held. To lack an entry that its reader needs is damage."""

    def __init__(self, path: Path, content: Mapping[str, Any]) -> None:
        super().__init__(content)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise damaged(self._path, f'it lacks "{key}"')


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path, cause: str) -> DemurError:
    return DemurError(f"{path} is damaged ({cause}); restore it from a copy, or build it again")


def verify_file(path: Path, digest: str) -> None:
    if not path.is_file():
        raise damaged(path, "it is missing")
    if file_digest(path) != digest:
        raise damaged(path, "its checksum differs from the recorded one")


def write_record(path: Path, arrays_path: Path, content: Mapping[str, Any]) -> None:
    """Save plain values, sequences, mappings, arrays and dataclasses of those."""
    arrays: dict[str, Any] = {}
    record = _packed(content, arrays, stored_content)
    np.savez(arrays_path, **arrays)
    write_versioned_json(path, record | {"arrays_sha256": file_digest(arrays_path)})


def content_digest(content: Mapping[str, Any]) -> str:
    """The SHA-256 of what `write_record` would save, which stays as it is in a later release."""
    arrays: dict[str, Any] = {}
    record = _packed(content, arrays, chosen_content)
    summaries = [
        (each.dtype.str, each.shape, hashlib.sha256(each.tobytes()).hexdigest())
        for each in arrays.values()
    ]
    return _digest({"record": record, "arrays": summaries})


def _packed(value: Any, arrays: dict[str, Any], fields: Callable[[Any], dict[str, Any]]) -> Any:
    """A value as JSON. Its arrays are added to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[key := f"array{len(arrays)}"] = value
        return {"kind": "array", "key": key}
    if dataclasses.is_dataclass(value):
        return {"kind": kind_of(value)} | _packed(fields(value), arrays, fields)
    if isinstance(value, Mapping):
        return {key: _packed(item, arrays, fields) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_packed(item, arrays, fields) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def write_versioned_json(path: Path, content: Mapping[str, Any]) -> None:
    # The checksum is of what a reader will see, where keys are text.
    record = json.loads(json.dumps({"format_version": FORMAT_VERSION, **content}, allow_nan=False))
    text = json.dumps(record | {"sha256": _digest(record)}, indent=1, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_versioned_json(path: Path, checksummed: bool = False) -> dict[str, Any]:
    """A JSON object whose `format_version` this release can read, and whose checksum holds.

    Unless it is `checksummed`, it may have none.
    """
    if not path.is_file():
        raise damaged(path, "it is missing")
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record["format_version"]
        newer = version > FORMAT_VERSION
        checksum = record.pop("sha256", None)
        intact = checksum == _digest(record) or (checksum is None and not checksummed)
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, "it is not the JSON that demur wrote") from error
    if newer:
        raise DemurError(
            f"{path} has format version {version}, and this demur reads up to "
            f"{FORMAT_VERSION}; upgrade demur to open it"
        )
    if not intact:
        raise damaged(path, "its checksum differs from its content")
    return record


def read_record(
    path: Path, arrays_path: Path, format_1: Mapping[str, Migration] | None = None
) -> dict[str, Any]:
    """What `write_record` saved, with sequences as tuples.

    `format_1` migrates the objects of that format which the runtime does not know.
    """
    record = read_versioned_json(path, checksummed=True)
    verify_file(arrays_path, record.get("arrays_sha256", ""))
    migrations = {**FORMAT_1, **(format_1 or {})}

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(unpack(item) for item in value)
        if not isinstance(value, dict):
            return value
        if value.get("kind") == "array":
            array = np.asarray(arrays[value["key"]])
            if array.dtype.kind not in "biuf":
                raise TypeError(f"an array holds {array.dtype}")
            return array
        items = {key: unpack(item) for key, item in value.items()}
        if "kind" not in items:
            return items
        kind = items.pop("kind")
        return migrations[kind](items) if record["format_version"] == 1 else restore(kind, items)

    with as_damage(path), np.load(arrays_path, allow_pickle=False) as arrays:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in arrays.zip.infolist()):
            raise ValueError("its arrays are compressed, and could unpack to any size")
        return _Record(path, unpack(record))


@contextmanager
def as_damage(path: Path) -> Iterator[None]:
    """Within this block, what goes wrong is the fault of a file's content."""
    try:
        yield
    except _MALFORMED as error:
        if isinstance(error, DemurError) and str(path) in str(error):
            raise
        raise damaged(path, str(error) or type(error).__name__) from error


def _digest(record: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
