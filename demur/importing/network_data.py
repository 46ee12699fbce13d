"""Loads the rows for an imported network: arrays in its own shape or a table, labelled or not."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from demur.data.example_split import split_examples
from demur.data.examples import GROUP, Examples, read_examples, require_examples
from demur.data.signals.dataset import load_log
from demur.data.tables.array_files import LABEL_NAMES, without_part
from demur.data.tables.columns import find_column
from demur.data.tables.dataset import Dataset, load_dataset
from demur.data.tables.files import read_table
from demur.data.tables.labels import class_indexes
from demur.data.tables.layout import Expected
from demur.data.tables.rows import Split
from demur.data.unknown import without_unknown
from demur.importing.imported_teacher import seen_classes
from demur.importing.network import ImportedNetwork
from demur.settings import DataSettings
from demur_runtime.errors import DemurError
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Schema, class_column


def load_network_data(
    network: ImportedNetwork, paths: Sequence[Path], settings: DataSettings
) -> Dataset:
    if settings.task == "regression":
        network.require_a_number()
        if settings.target is None and len(network.input_shape) == 1 and not read_examples(paths):
            raise DemurError("a regression needs true values; name their column in --target")
    if settings.window is not None:
        needs_labels = settings.test is not None or settings.task == "regression"
        return _with_all_classes(network, load_log(paths, settings, needs_labels), settings)
    if len(network.input_shape) > 1:
        examples = require_examples(paths, network.array_schema(()).shape)
        return _from_arrays(network, examples, paths[0], settings)
    names_column = without_part(settings.target or "y").lower() not in LABEL_NAMES
    if not (names_column or settings.drop) and (arrays := read_examples(paths)):
        return _from_arrays(network, arrays, paths[0], settings)
    if not (settings.target or settings.unknown) and (
        dataset := _without_labels(network, paths, settings)
    ):
        return dataset
    return _with_all_classes(network, load_dataset(paths, settings, network.width), settings)


def _from_arrays(
    network: ImportedNetwork, examples: Examples, path: Path, settings: DataSettings
) -> Dataset:
    if examples.y is not None and examples.y.dtype.kind == "f" and (examples.y % 1 == 0).all():
        examples = replace(examples, y=examples.y.astype(int))
    seen = seen_classes(examples.y)
    test_file = settings.test or (path if examples.has_test_rows else None)
    if settings.unknown and seen:  # the labels' own classes, which the network's then replace
        schema = replace(network.array_schema(()), classes=tuple(sorted(seen)))
        dataset = split_examples(examples, schema, settings, test_file)
        return _with_all_classes(network, dataset, settings)
    if settings.unknown:
        raise _no_labels()
    schema = network.array_schema(seen)
    schema = replace(schema, classes=()) if settings.task == "regression" else schema
    return split_examples(examples, schema, settings, test_file)


def _without_labels(
    network: ImportedNetwork, paths: Sequence[Path], settings: DataSettings
) -> Dataset | None:
    """A table whose columns are the inputs alone, or None if its files tell the classes."""
    table = read_table(paths, Expected(sheet=settings.sheet, decimal=settings.decimal or ""))
    frame, group = table.frame, None
    if table.source.target and frame.shape[1] > network.width:
        return None
    if settings.group not in (None, "none"):
        group = frame.pop(find_column(str(settings.group), frame.columns, "--group"))
    frame = frame.drop(columns=[find_column(x, frame.columns, "--drop") for x in settings.drop])
    network.require_columns(tuple(frame.columns), "--target names the labels, if there are any")
    schema = Schema(
        tuple(Column(name, decimal=table.decimals.get(name, "")) for name in frame.columns),
        network.classes_for((), network.outputs),
        settings.missing,
        positions=() if table.source.has_header else tuple(table.source.names),
    )
    examples = Examples(str(paths[0]), schema.encode(frame), group=group)
    plain = {"drop": (), "keep": (), "sheet": None, "group": "none" if group is None else GROUP}
    return split_examples(examples, schema, settings.model_copy(update=plain), settings.test)


def _with_all_classes(
    network: ImportedNetwork, dataset: Dataset, settings: DataSettings
) -> Dataset:
    """Data that holds every class keeps its sorted order. Any other takes the network's."""
    if not dataset.split.training.labelled:
        if settings.unknown:
            raise _no_labels()
        classes = network.classes_for((), network.outputs)
        return replace(dataset, schema=replace(dataset.schema, classes=classes))
    dataset = without_unknown(dataset, settings.unknown)
    seen = dataset.schema.classes
    if not seen:
        return dataset
    if not (classes := network.classes_for(seen, network.outputs)):
        raise DemurError(
            f"the network has one linear output, and the target holds {len(seen)} whole numbers; "
            "pass --task regression"
        )
    places = class_indexes(pd.Series(seen, name=dataset.schema.target), classes, ())
    is_named = UNKNOWN_CATEGORY not in map(class_column(classes).index, seen)
    if len(seen) == len(classes) and not network.is_quantized and is_named:
        return dataset
    parts = [replace(rows, labels=places[rows.labels]) for rows in dataset.split.parts]
    split = Split(parts[0], parts[1], parts[2], dataset.split.unknown)
    return replace(dataset, schema=replace(dataset.schema, classes=classes), split=split)


def _no_labels() -> DemurError:
    return DemurError("--unknown names classes, and the rows have no labels; add them, or drop it")
