"""The classes of `--unknown`: kept out of training, so that their rows show what is declined.

Any kind of data is first read with these classes among the others, and they are then set aside.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.data.tables.dataset import Dataset
from demur.data.tables.rows import Rows, Split, UnknownClass, with_classes
from demur_runtime.errors import DemurError, listed
from demur_runtime.schema import UNKNOWN_CATEGORY, Label, Schema, class_column


def without_unknown(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The dataset of the other classes, whose split holds all rows of the named ones apart."""
    if not names:
        return dataset
    split, classes = dataset.split, with_classes(dataset.schema, names).classes
    (training, validation, test), unknown = _parted(split.parts, classes, names)
    named = _places(classes, names)
    known = tuple(label for place, label in enumerate(classes) if place not in named)
    if len(known) < 2 or not (len(training) and len(validation) and len(test)):
        raise DemurError(
            "--unknown leaves too little: training needs two classes, and validation and testing "
            "need rows of them; name fewer classes"
        )
    tested = ~np.isin(split.test.labels, named)
    return replace(
        dataset,
        schema=replace(dataset.schema, classes=known),
        split=Split(training, validation, test, unknown),
        subgroups=tuple(replace(each, indexes=each.indexes[tested]) for each in dataset.subgroups),
    )


def known_and_unknown(
    rows: Rows, schema: Schema, wanted: Sequence[str], possible: Sequence[str]
) -> tuple[Rows, tuple[UnknownClass, ...]]:
    """Parts new rows, which were read with the `possible` classes and must hold the `wanted`."""
    if not possible:
        return rows, ()
    for name in wanted:
        if class_column(schema.classes).index(name) != UNKNOWN_CATEGORY:
            raise DemurError(
                f'--unknown: the model was trained on the class "{name}"; name a class that it '
                "never saw, or build again with --unknown"
            )
    classes = with_classes(schema, possible).classes
    present = [str(classes[k]) for k in np.unique(rows.labels) if k >= len(schema.classes)]
    (known,), unknown = _parted([rows], classes, [*wanted, *present])
    if not len(known):
        raise DemurError(
            "all rows are of unknown classes, and the figures need known ones too; add some, or "
            "count the declined rows with demur predict"
        )
    return known, unknown


def _places(classes: Sequence[Label], names: Sequence[str]) -> list[int]:
    return sorted(set(map(class_column(classes).index, names)))


def _parted(
    parts: Sequence[Rows], classes: Sequence[Label], names: Sequence[str]
) -> tuple[list[Rows], tuple[UnknownClass, ...]]:
    """Each part's rows of the other classes, numbered anew, and the rows of each named class."""
    named, unknown = _places(classes, names), []
    for place in named:
        features = np.concatenate([part.features[part.labels == place] for part in parts])
        if not len(features):
            others = [label for k, label in enumerate(classes) if k not in named]
            raise DemurError(
                f'--unknown: no row has the class "{classes[place]}"; spell it as in the data, '
                f"whose other classes are {listed(others)}"
            )
        unknown.append(UnknownClass(str(classes[place]), features))
    kept = (part.take(np.flatnonzero(~np.isin(part.labels, named))) for part in parts)
    renumbered = [replace(k, labels=k.labels - np.searchsorted(named, k.labels)) for k in kept]
    return renumbered, tuple(unknown)
