"""Tells what kind of data the user gave, and loads it: a table, a log, arrays or images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from demur.data.example_split import split_examples
from demur.data.examples import image_examples, read_examples, shaped_schema
from demur.data.shapes import shape_for
from demur.data.signals.dataset import load_log, load_windows
from demur.data.signals.windows import is_log
from demur.data.tables.array_files import LABEL_NAMES, without_part
from demur.data.tables.dataset import Dataset, load_dataset, load_labelled
from demur.data.tables.labels import find_classes
from demur.data.tables.limits import MOST_INPUTS
from demur.data.tables.rows import Rows
from demur.data.tasks import task_of
from demur.data.unknown import without_unknown
from demur.settings import DataSettings
from demur_runtime import cells
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema
from demur_train.settings.teacher import Network


def load_training_data(paths: Sequence[Path], settings: DataSettings, network: Network) -> Dataset:
    """The rows for a teacher that is trained here. Arrays are a table for a dense `network`."""
    dataset = without_unknown(_load(paths, settings, network), settings.unknown)
    training, validation = task_of(dataset.schema.classes).held_out(*dataset.split.parts[:2])
    return replace(dataset, split=replace(dataset.split, training=training, validation=validation))


def _load(paths: Sequence[Path], settings: DataSettings, network: Network) -> Dataset:
    if settings.window is not None:
        return load_log(paths, settings)
    images = image_examples(paths)
    if images and images.y is None:
        raise DemurError(
            f"the images in {paths[0]} have no classes; put each class's in a subfolder of its name"
        )
    examples = images or (None if network == "dense" else read_examples(paths))
    named = settings.target and without_part(settings.target).lower() not in (*LABEL_NAMES, "last")
    shape = examples and (examples.x.shape[1:] if images else shape_for(examples.x, network))
    if examples and shape and examples.y is not None and (images or not named):
        if math.prod(shape) > MOST_INPUTS:
            raise DemurError(
                f"the rows of {examples.source} have the shape {shape}, and the limit is "
                f"{MOST_INPUTS:,} numbers; scale them down, or save them as image files"
            )
        classes = find_classes(
            examples.y, cells.missing_marks(settings.missing), False, settings.task
        )
        test = settings.test or (paths[0] if examples.has_test_rows else None)
        return split_examples(examples, shaped_schema(shape, classes), settings, test)
    if network == "conv":
        raise DemurError(
            f"--network conv is for signals and images, and {paths[0]} is a table; pass --window "
            "if it is a log, or save its signals as x and their labels as y in an .npz file"
        )
    return load_dataset(paths, settings)


def load_new_rows(
    path: Path, schema: Schema, group: str | None = None, sheet: str | None = None
) -> Rows:
    """The labelled rows of another file or folder, read as the training data was."""
    if is_log(path, schema):
        return load_windows(path, schema, group)[0]
    return load_labelled(path, schema, group, sheet=sheet)
