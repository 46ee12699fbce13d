"""Reads files whose columns have types: Parquet, and NumPy's `.npz` and `.npy`."""

import math
import re
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from demur.data.tables import packing
from demur.data.tables.layout import Expected, positional_names
from demur.data.tables.limits import require_few_columns
from demur.data.tables.source import Source, block_rows
from demur_runtime.errors import DemurError

LABEL_NAMES = ("y", "label", "labels", "target", "targets")

_PART = re.compile(r"(?:^|_)(train(?:ing)?|val(?:id(?:ation)?)?|test)(?:_|$)", re.IGNORECASE)

Arrays = dict[str, NDArray[Any]]


def open_parquet(path: Path) -> Source:
    schema = pyarrow.parquet.read_schema(path)
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    require_few_columns(path, len(names))

    def blocks() -> Iterator[pa.Table]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            batches = file.iter_batches(block_rows(len(names)), columns=names, use_threads=False)
            for batch in batches if file.metadata.num_rows else [schema.empty_table()]:
                yield pa.table([_plain(batch[name]) for name in names], names)

    return Source(tuple(names), True, blocks)


def _plain(column: pa.Array) -> pa.Array:
    """Numbers, flags and categories stay as they are, and all else becomes text."""
    kind = column.type
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return column.cast(pa.float64())
    if pa.types.is_temporal(kind) or kind in (pa.large_string(), pa.string_view(), pa.null()):
        return column.cast(pa.string())
    if pa.types.is_primitive(kind) or pa.types.is_dictionary(kind) or kind == pa.string():
        return column
    cells = column.to_pylist()
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def without_part(name: str) -> str:
    """`y` for `y_train`, and `labels` for `test_labels`."""
    return _PART.sub("", name) or name


def holds_arrays(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(6)
    members = packing.zip_members(path) if start.startswith(b"PK\x03\x04") else ()
    return start == b"\x93NUMPY" or bool(members and all(m.endswith(".npy") for m in members))


def read_parts(path: Path, for_testing: bool) -> tuple[list[Arrays], bool]:
    """The arrays of each part to read, such as `train` and `val`, and whether `test` is left."""
    parts: dict[str, Arrays] = {}
    for name, array in _load(path).items():
        if array.ndim and len(array) > path.stat().st_size and not array.nbytes:
            raise DemurError(
                f'{path}: "{name}" declares {len(array):,} rows and holds no values; save it again'
            )
        part = found[1].lower() if (found := _PART.search(name)) else ""
        parts.setdefault(part, {})[without_part(name)] = array
    unnamed = parts.get("", {})
    labelled = {part for part, own in parts.items() if any(n.lower() in LABEL_NAMES for n in own)}
    if len(unnamed) > 1 and "" in labelled and not any(p.startswith("train") for p in labelled):
        # `x` and `y` train. `x_test` is a part beside them, and `test_mask` is none.
        parts = {part: own for part, own in parts.items() if own.keys() <= unnamed.keys()}
    elif len(parts) > 1:
        parts.pop("", None)  # such as the names of the classes
    test = parts.pop("test", None) if len(parts) > 1 else None
    return ([test], False) if test and for_testing else (list(parts.values()), bool(test))


def open_arrays(path: Path, expected: Expected) -> Source:
    """Arrays of several axes are flattened into numbered columns, and vectors follow by name."""
    chosen, has_test_rows = read_parts(path, expected.for_testing)
    tables = [_columns(path, arrays) for arrays in chosen]
    if not tables or any(list(table) != list(tables[0]) for table in tables):
        raise DemurError(f"{path} holds no arrays that make one table; save x and y in it")
    names = tuple(tables[0])

    def blocks() -> Iterator[pa.Table]:
        step = 8 * block_rows(len(names))
        for table in tables:
            for start in range(0, max(len(table[names[0]]), 1), step):
                yield pa.table({name: each[start : start + step] for name, each in table.items()})

    has_header = names[0] != positional_names(1)[0]
    target = names[-1] if names[-1].lower() in LABEL_NAMES or not has_header else None
    return Source(names, has_header, blocks, target, has_test_rows)


def _load(path: Path) -> Arrays:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: loaded[name] for name in loaded.dtype.names or ()} or {"x": loaded}
        with loaded:
            return {name: array for name in loaded if np.ndim(array := loaded[name])}
    except (MemoryError, OverflowError, ValueError, SyntaxError, tokenize.TokenError) as error:
        raise DemurError(
            f"{path} cannot be read ({error}); save it again, with arrays of numbers or text, "
            "not of objects"
        ) from error


def _columns(path: Path, arrays: Arrays) -> Arrays:
    rows = len(np.atleast_1d(max(arrays.values(), key=lambda array: array.size)))
    numbered: list[NDArray[Any]] = []
    named: Arrays = {}
    for name in sorted(arrays, key=lambda name: name.lower() in LABEL_NAMES):
        array, is_label = np.atleast_1d(arrays[name]), name.lower() in LABEL_NAMES
        if len(array) != rows and not is_label:
            continue  # such as the names of the columns
        require_few_columns(path, len(numbered) + len(named) + math.prod(array.shape[1:]))
        if is_label or array.ndim == 1:
            named[name] = label_vector(path, name, array, rows)
        else:
            numbered.extend(_flat(path, name, array, rows).T)
    if not numbered and not named:
        raise DemurError(f"{path} is empty; name a file that holds a table")
    return dict(zip(positional_names(len(numbered)), numbered, strict=True)) | named


def label_vector(path: Path, name: str, array: NDArray[Any], rows: int) -> NDArray[Any]:
    """One value for each row. One-hot rows become their class's number."""
    flat = _flat(path, name, array, rows)
    if flat.shape[1] == 1:
        return flat[:, 0]
    if flat.dtype.kind == "U" or not (np.count_nonzero(flat, axis=1) == 1).all():
        raise DemurError(f'{path}: "{name}" has several labels a row; give each row one')
    return np.asarray(flat.argmax(axis=1))


def _flat(path: Path, name: str, array: NDArray[Any], rows: int) -> NDArray[Any]:
    if len(array) != rows or array.dtype.kind not in "biufUS":
        raise DemurError(
            f'{path}: "{name}" holds {len(array)} rows of {array.dtype}; '
            f"give each array {rows} rows of real numbers or text"
        )
    flat = array.reshape(rows, math.prod(array.shape[1:]))
    if array.dtype.kind == "S":
        return np.char.decode(flat, "utf-8", "backslashreplace")
    return flat.astype(_arrow_type(array.dtype), copy=False)


def _arrow_type(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return np.float64
    return dtype.newbyteorder("=")
