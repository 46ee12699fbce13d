"""The names and kinds of a model's columns, and how users' rows become features."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime import cells
from demur_runtime.arrays import Floats
from demur_runtime.containers import (
    as_array,
    as_numbers,
    as_record,
    column_names,
    factorize,
    side_by_side,
)
from demur_runtime.errors import DemurError, listed
from demur_runtime.stored import stored

Label = str | int | float | bool

UNKNOWN_CATEGORY = -1


@stored("column", "name", "categories", "decimal", "pooled", "thousands")
@dataclass(frozen=True)
class Column:
    name: str
    categories: tuple[str, ...] = ()  # none for a numeric column
    decimal: str = ""  # the decimal mark seen in training, which settles what "1,234" means
    pooled: bool = False  # free text: the last category stands for every value that is not named
    thousands: bool = False  # training held only whole numbers, up to thousands: "3.744" is unclear

    def encode(self, values: Any, marks: frozenset[str]) -> Floats:
        """Cells as numbers or category indexes, with NaN for a missing value."""
        if not hasattr(values, "iloc") and hasattr(values, "__array__"):
            values = as_array(values)
        if not self.categories and (numbers := as_numbers(values)) is not None:
            for mark in cells.marked_numbers(marks):
                # As a Python float, a mark is compared in the column's own precision.
                numbers = np.where(numbers == mark, np.nan, numbers)
            return numbers
        codes, distinct = factorize(values)
        if self.categories:
            read: list[Any] = [
                math.nan if self._is_missing(cell, marks) else self.index(cell) for cell in distinct
            ]
        else:
            decimal = cells.decimal_mark(distinct) or self.decimal
            unclear = self.thousands and not decimal
            read = [
                None
                if unclear and isinstance(cell, str) and cells.is_ambiguous(cell)
                else cells.read_number(cell, decimal, marks)
                for cell in distinct
            ]
            if None in read:
                code = read.index(None)
                place = int(np.argmax(codes == code))
                row = values.index[place] if hasattr(values, "iloc") else place + 1
                raise self._not_a_number(distinct[code], row)
        return np.array([*read, math.nan], np.float32 if self.categories else float).take(codes)

    def index(self, cell: Any) -> int:
        """The category that is spelt so, or else the only one that differs in case or form."""
        if isinstance(cell, str) and (text := cells.spelling(cell)) in self._by_spelling:
            return self._by_spelling[text]
        key = cells.category_key(cell)
        other = len(self.categories) - 1 if self.pooled else UNKNOWN_CATEGORY
        return self._by_key.get(key, self._by_key.get(key.swapcase(), other))

    @cached_property
    def has_number_categories(self) -> bool:
        """Whether a number in this column could be a category itself, and not its index."""
        numbers = (cells.read_number(name, ".") for name in self.categories)
        return any(number is not None and not math.isnan(number) for number in numbers)

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {cells.spelling(name): index for index, name in enumerate(self.categories)}

    @cached_property
    def _by_key(self) -> dict[str, int]:
        keys = [*map(cells.category_key, self.categories)]
        counts = Counter(keys)
        return {key: index for index, key in enumerate(keys) if counts[key] == 1}

    def _is_missing(self, cell: Any, marks: frozenset[str]) -> bool:
        """A category such as "Na" is no missing value."""
        is_category = isinstance(cell, str) and (cell.strip() or None) in self._by_spelling
        return not is_category and cells.is_missing(cell, marks)

    def _not_a_number(self, cell: Any, row: Any) -> DemurError:
        text = str(cell).strip()[:60]
        place = f'column "{self.name}": row {row} holds "{text}"'
        if self.thousands and cells.is_ambiguous(cell):
            return DemurError(
                f"{place}, whose mark may be for decimals or for thousands, in a column that held "
                f"whole numbers; write {''.join(filter(str.isdigit, text))} with no mark, or add a "
                "fourth decimal place"
            )
        if cells.is_ambiguous(cell):
            return DemurError(
                f"{place}, whose comma may mark decimals or thousands; "
                'write it with a decimal point, or train with --decimal "," or --decimal "."'
            )
        return DemurError(
            f'{place}, which is not a number; fix the cell, or train with --missing "{text}"'
        )


def class_column(classes: Iterable[Label]) -> Column:
    """Classes as categories, so that `index` finds one however it is spelt."""
    return Column("class", tuple(map(str, classes)))


@stored("sampling", "hop", "clock", "period", "keys")
@dataclass(frozen=True)
class Sampling:
    """How a log is cut into windows."""

    hop: int  # readings from one window to the next
    clock: str = ""  # the column of times, if there is one
    period: float = 0.0  # between two readings, in that column's unit; seconds for time stamps
    keys: tuple[str, ...] = ()  # columns such as a subject, whose change ends a recording

    def __post_init__(self) -> None:
        names_are_text = all(isinstance(name, str) for name in (self.clock, *self.keys))
        if not (type(self.hop) is int and self.hop > 0 and self.period >= 0 and names_are_text):
            raise ValueError("the sampling of the log is malformed")


@stored(
    "schema",
    "columns",
    "classes",
    "missing",
    "target",
    "positions",
    "spatial_shape",
    "plain_lists",
    "planes",
    "sampling",
)
@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    classes: tuple[Label, ...]  # none for a regression
    missing: tuple[str, ...] = ()  # the user's own marks for a missing value
    target: str = ""
    # Each column of the training file, if it had no header: what places mean in other such files.
    positions: tuple[str, ...] = ()
    spatial_shape: tuple[int, ...] = ()  # as in `Encoding`; the columns are then channels
    plain_lists: bool = False  # format 1: a list of numbers is features, and any other is cells
    # The shape of a row, if an imported network takes it channels first. The features keep that
    # order, so they count as one column.
    planes: tuple[int, ...] = ()
    sampling: Sampling | None = None  # if the rows are windows of a log

    @property
    def task(self) -> str:
        """The key to each package's table of tasks."""
        return "classification" if self.classes else "regression"

    def require_classes(self, option: str) -> None:
        if not self.classes:
            raise DemurError(f"{option} is for classes, and a regression has none; drop it")

    @property
    def is_signal(self) -> bool:
        """Whether a row is a window of readings × channels."""
        return len(self.spatial_shape) == 1 and not self.planes

    @property
    def hop(self) -> int:
        """Windows that came as arrays follow each other with no overlap."""
        return self.sampling.hop if self.sampling else self.spatial_shape[0]

    @property
    def of_a_reading(self) -> "Schema":
        """For a window's readings, as the rows of a table."""
        return replace(self, spatial_shape=(), sampling=None)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row, as the user holds it."""
        return self.planes or (*self.spatial_shape, len(self.columns))

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether a row has this shape or is flat. Axes of size 1 are often left out."""
        own, given = ([size for size in each if size != 1] for each in (self.shape, shape))
        is_flat = len(given) < 2 or not self.spatial_shape
        return given == own or (is_flat and math.prod(given) == math.prod(own))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def _categorical(self) -> list[int]:
        """The columns in which a list may hold a category or its index."""
        places = [place for place, column in enumerate(self.columns) if column.categories]
        return [] if self.plain_lists else places

    @cached_property
    def labels(self) -> NDArray[Any]:
        return np.array(self.classes)

    @cached_property
    def marks(self) -> frozenset[str]:
        return cells.missing_marks(self.missing)

    def encode(self, rows: Any) -> Floats:
        """Float32 features: columns for one row, rows × columns for many.

        Whatever names its columns, such as dicts, named tuples or a data frame, is read by name,
        and lists in the model's column order. An array of numbers is taken as features already.
        """
        if type(rows) is np.ndarray and rows.dtype.names is None:
            return self._encode_array(rows)
        if self.spatial_shape and column_names(rows) is not None:
            return self._flattened(self.of_a_reading.encode(rows))  # one window's readings
        if (names := column_names(rows)) is not None:
            found = [rows[name] for name in self.find(names)]
            if all(map(cells.is_single, found)):
                return self._encode_columns([[cell] for cell in found]).ravel()
            return self._encode_columns(found)
        if (record := as_record(rows)) is not None:
            return self.encode(record)
        if isinstance(rows, Sequence) and rows and as_record(rows[0]) is not None:
            records = [as_record(row) or {} for row in rows]
            ordered = [[row[name] for name in self.find(row)] for row in records]
            return self._encode_columns(list(zip(*ordered, strict=True)))
        return self._encode_array(rows)

    def find(self, names: Iterable[Any]) -> list[Any]:
        """For each of the model's columns, its name as `names` spells it."""
        spelt = {str(name): name for name in names}
        if all(name in spelt for name in self.names):
            return [spelt[name] for name in self.names]
        folded: dict[str, list[Any]] = {}
        for text, name in spelt.items():
            if text not in self._name_set:  # CO does not stand in for Co if the model has both
                folded.setdefault(cells.fold_name(text), []).append(name)
        matches = [
            [spelt[name]] if name in spelt else folded.get(cells.fold_name(name), [])
            for name in self.names
        ]
        if absent := [name for name, match in zip(self.names, matches, strict=True) if not match]:
            raise DemurError(
                f"the rows lack the model's column{'s' if absent[1:] else ''} {listed(absent)}; "
                "add or rename columns to match those that it was trained on"
            )
        for name, match in zip(self.names, matches, strict=True):
            if len(match) > 1:
                raise DemurError(f'both "{match[0]}" and "{match[1]}" match "{name}"; rename one')
        return [match[0] for match in matches]

    def _encode_array(self, rows: Any) -> Floats:
        count = len(self.columns)
        try:
            array = as_array(rows)
        except ValueError:
            raise DemurError(f"the rows differ in length; give each {count} values") from None
        if self.spatial_shape:
            return self._flattened(array)
        if array.shape == (0,):
            array = array.reshape(0, count)
        if array.ndim not in (1, 2) or array.shape[-1] != count:
            raise DemurError(
                f"the model takes {count} columns, and the rows have the shape {array.shape}; "
                f"pass ({count},) for one row or (rows, {count}) for many"
            )
        all_numbers = array.dtype.kind in "biuf"
        is_list = isinstance(rows, list | tuple) and rows and not isinstance(rows[0], np.ndarray)
        if all_numbers and not (is_list and self._categorical):
            with np.errstate(over="ignore"):
                return np.ascontiguousarray(array, dtype=np.float32)
        if array.dtype.kind not in "biufOUST":
            raise DemurError(f"the rows hold {array.dtype} values; give real numbers or text")
        # A list is read again, since NumPy turns the numbers beside text into text.
        given = rows if isinstance(rows, Sequence) else array
        columns = np.asarray(given, dtype=object).reshape(-1, count).T
        features = self._encode_columns(list(columns))
        for place in self._categorical:
            _read_indexes(self.columns[place], columns[place], features[:, place], all_numbers)
        return features.reshape(array.shape)

    def _flattened(self, array: NDArray[Any]) -> Floats:
        """Windows or images, given in their own shape or flat, as flat features."""
        shape, size = self.shape, math.prod(self.shape)
        is_one = array.shape in (shape, (size,), tuple(each for each in shape if each != 1))
        if array.dtype.kind not in "biuf" or not (is_one or self.fits(array.shape[1:])):
            raise DemurError(
                f"the model takes numbers in the shape {shape}, and the rows are {array.dtype} in "
                f"the shape {array.shape}; pass that shape, with a first axis for many rows"
            )
        flat = array.reshape(size) if is_one else array.reshape(len(array), size)
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(flat, dtype=np.float32)

    def _encode_columns(self, columns: Sequence[Any]) -> Floats:
        shapes = {getattr(values, "shape", None) or _length(values) for values in columns}
        shape = shapes.pop()
        if shapes or len(shape) != 1:
            raise DemurError("columns repeat or differ in length; give each once, a cell a row")
        pairs = zip(self.columns, columns, strict=True)
        return side_by_side([column.encode(values, self.marks) for column, values in pairs])


def _read_indexes(column: Column, given: Any, features: Floats, all_numbers: bool) -> None:
    """In a list, a number among named categories is an index, whatever the other cells hold.

    Among categories that are numbers it is the category. A list of numbers alone may also be
    features that were encoded already, so it is refused where the two readings differ.
    """
    if column.has_number_categories and not all_numbers:
        return
    for row, cell in enumerate(given):
        is_number = isinstance(cell, Real) and not isinstance(cell, bool)
        if is_number and 0 <= cell < len(column.categories) and cell == int(cell) != features[row]:
            if column.has_number_categories:
                raise DemurError(
                    f'column "{column.name}": {cell:g} in a list of numbers may be that category, '
                    f'or the index of "{column.categories[int(cell)]}"; name the columns, or write '
                    f'the category as text, as "{cell:g}", or pass features as a NumPy array'
                )
            features[row] = cell


def _length(values: Any) -> tuple[int, ...]:
    ordered = isinstance(values, Sequence) or hasattr(values, "__array__")
    return (len(values),) if ordered and not cells.is_single(values) else ()
