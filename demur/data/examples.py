"""Windows, spectrograms and images from NumPy files, whose `x` keeps its shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.data.folders import classes_of_folders
from demur.data.images import image_files, read_images, usual_shape
from demur.data.tables.array_files import (
    LABEL_NAMES,
    Arrays,
    holds_arrays,
    label_vector,
    read_parts,
)
from demur.data.tables.groups import group_indexes
from demur.data.tables.labels import NO_LABEL
from demur.data.tables.layout import positional_names
from demur.data.tables.limits import LARGEST_VALUE
from demur.data.tables.rows import Rows
from demur.data.tables.source import reading
from demur.data.tasks import task_of
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, listed
from demur_runtime.schema import Column, Label, Schema

LABELS, GROUP = "y", "group"


@dataclass(frozen=True, eq=False)
class Examples:
    source: str  # names them in messages
    x: NDArray[Any]  # numbers, as rows × the shape of one row
    y: "pd.Series[Any] | None" = None
    group: "pd.Series[Any] | None" = None
    has_test_rows: bool = False  # the file holds more rows, which come with `for_testing`

    def features(self, schema: Schema) -> Floats:
        if not schema.fits(self.x.shape[1:]):
            raise DemurError(
                f"the model takes rows of the shape {schema.shape}, and those of {self.source} "
                f"have the shape {self.x.shape[1:]}; save x as rows × {schema.shape}"
            )
        return schema.encode(self.x.reshape(len(self.x), math.prod(schema.shape)))

    def rows(self, schema: Schema) -> Rows:
        """The rows that have a label, or all of them if there are no labels."""
        features, numbers = self.features(schema), np.arange(1, len(self.x) + 1)
        groups = None if self.group is None else group_indexes(self.group)
        if self.y is None:
            return Rows(features, 0 * numbers, groups, numbers, labelled=False)
        labels, values = task_of(schema.classes).read(self.y, schema.marks)
        if (labels == NO_LABEL).all():
            raise DemurError(f"{self.source} has no row with a label; fill y, or leave it out")
        rows = Rows(features, labels, groups, numbers, values=values)
        return rows.take(np.flatnonzero(labels != NO_LABEL)) if NO_LABEL in labels else rows

    def require_finite(self) -> None:
        with np.errstate(over="ignore"):
            flat = self.x.reshape(len(self.x), -1)
            ends = np.stack([flat.min(axis=1), flat.max(axis=1)]).astype(np.float64)
        if len(rows := np.flatnonzero(~(np.abs(ends) <= LARGEST_VALUE).all(axis=0))):
            raise DemurError(
                f"row {rows[0] + 1} of {self.source} holds a missing or infinite value; "
                "fill it, or remove the row"
            )


def shaped_schema(
    shape: tuple[int, ...], classes: tuple[Label, ...], target: str = LABELS
) -> Schema:
    """For rows of this shape, channels last. With one axis they are a table's rows."""
    if len(shape) == 1:
        return Schema(tuple(map(Column, positional_names(shape[0]))), classes, target=target)
    channels = tuple(Column(f"channel {place + 1}") for place in range(shape[-1]))
    return Schema(channels, classes, target=target, spatial_shape=shape[:-1])


def read_examples(paths: Sequence[Path], for_testing: bool = False) -> Examples | None:
    """The arrays `x`, `y` and `group` of these files, or None if they hold anything else.

    Arrays such as `x_train` and `x_test` are parts of one set, as they are for a table.
    """
    parts, has_test_rows = [], False
    for path in paths:
        with reading(path):
            if not holds_arrays(path):
                return None
            found, more = read_parts(path, for_testing)
        parts += [_named(path, arrays) for arrays in found]
        has_test_rows |= more
    if not parts or not all(parts):
        return None
    source = listed(map(str, paths)) if paths[1:] else str(paths[0])
    if len({(*sorted(part), part["x"].shape[1:]) for part in parts}) > 1:
        raise DemurError(f"the arrays of {source} differ in name or shape; save all alike")
    joined = {
        name: np.concatenate([part[name] for part in parts]) if parts[1:] else array
        for name, array in parts[0].items()
    }
    y, group = (pd.Series(joined[n], name=n) if n in joined else None for n in (LABELS, GROUP))
    return Examples(source, joined["x"], y, group, has_test_rows)


def examples_for(path: Path, schema: Schema) -> Examples | None:
    """A file's arrays for a trained model, or None if the file is to be read as a table."""
    if schema.spatial_shape:
        return require_examples([path], schema.shape, for_testing=True)
    if schema.names != positional_names(len(schema.names)):
        return None
    examples = read_examples([path], for_testing=True)
    return examples if examples and schema.fits(examples.x.shape[1:]) else None


def image_examples(paths: Sequence[Path], shape: tuple[int, ...] | None = None) -> Examples | None:
    """The images among these files and folders, with their subfolders' names as labels."""
    if not (files := image_files(paths)):
        return None
    classes = classes_of_folders(paths, files)
    labels = pd.Series(classes, name=LABELS) if classes else None
    return Examples(str(paths[0]), read_images(files, shape or usual_shape(files)), labels)


def require_examples(
    paths: Sequence[Path], shape: tuple[int, ...], for_testing: bool = False
) -> Examples:
    if examples := image_examples(paths, shape) or read_examples(paths, for_testing):
        return examples
    if absent := [path for path in paths if not path.exists()]:
        raise DemurError(f"there is no file {absent[0]}; check the path")
    raise DemurError(
        f"the model takes rows of the shape {shape}, and {paths[0]} holds no such array; "
        f"write one with numpy.savez(path, x=x, y=y), where x is rows × {shape}"
    )


def _named(path: Path, arrays: Arrays) -> Arrays:
    """The arrays under the names x, y and group, or nothing if there are other inputs too."""
    rows = len(max(arrays.values(), key=lambda array: array.size))
    named: Arrays = {}
    for name, array in arrays.items():
        role = LABELS if name.lower() in LABEL_NAMES else GROUP if name.lower() == GROUP else "x"
        if len(array) != rows and role == "x":
            continue  # such as the names of the classes
        if role == "x" and ("x" in named or array.ndim < 2 or array.dtype.kind not in "biuf"):
            return {}
        named[role] = array if role == "x" else label_vector(path, name, array, rows)
    return named if "x" in named and named["x"].size else {}
