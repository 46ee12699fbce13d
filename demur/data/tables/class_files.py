"""Labels from file names, for data that was recorded as one file for each class."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from demur.data.tables.array_files import LABEL_NAMES
from demur_runtime import cells
from demur_runtime.errors import listed

FILE_NAME = "file name"  # the target of such a table


def classes_of_files(paths: Sequence[Path], columns: Sequence[str]) -> list[str]:
    """Each file's class, or none if the files hold their own labels or name a single class."""
    if has_label_column(columns):
        return []
    names, unnumbered = zip(*map(possible_classes, paths), strict=True)
    # walk_1, walk_2 and run_1 are recordings of two classes; speed_1, speed_2 and idle are three.
    are_recordings = len(set(unnumbered)) > 1 and not set(names) & set(unnumbered)
    classes = unnumbered if are_recordings and len(set(unnumbered)) < len(set(names)) else names
    if len(set(classes)) < 2:
        return []
    warnings.warn(
        f"no --target is given, so the files' names are the classes: {listed(sorted({*classes}))}",
        stacklevel=1,
    )
    return list(classes)


def has_label_column(columns: Sequence[str]) -> bool:
    """`y` does not count, since it is as often a sensor's axis."""
    return not {"class", FILE_NAME, *LABEL_NAMES[1:]}.isdisjoint(map(cells.fold_name, columns))


def possible_classes(path: Path) -> tuple[str, str]:
    """A file's name up to its first dot that is no decimal point, with and without a number."""
    name = re.split(r"(?<=\D)\.|\.(?=\D)", path.name)[0]
    return name, re.sub(r"(?<=[^\d _-])[ _-]*\(?\d+\)?$", "", name)
