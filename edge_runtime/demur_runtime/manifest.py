"""A model folder: the schema, the graph, and the checksums of the files exported beside them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType

import numpy as np

from demur_runtime.baseline import Baseline
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.records import (
    as_damage,
    content_digest,
    damaged,
    read_record,
    verify_file,
    write_record,
)
from demur_runtime.schema import Column, Schema

MANIFEST = "manifest.json"
ARRAYS = "graph.npz"
COMMIT = ".demur-commit"  # holds the entries of a finished change until they are moved into place


@dataclass(frozen=True, eq=False)
class Manifest:
    schema: Schema
    graph: Graph
    files: Mapping[str, str] = field(default_factory=dict)  # an exported file's name → SHA-256
    baseline: Baseline | None = None  # for the drift monitor; format 1 has none

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        content = {"schema": self.schema, "graph": self.graph, "files": self.files}
        extras = {"baseline": self.baseline, "model_id": model_id(self.schema, self.graph)}
        write_record(folder / MANIFEST, folder / ARRAYS, content | extras)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path, arrays = _newest(folder, MANIFEST), _newest(folder, ARRAYS)
        if not path.exists() and not arrays.exists():
            inner = folder / "model"
            remedy = f"pass {inner}" if inner.is_dir() else "pass the model folder of a run"
            raise DemurError(f"{folder} holds no {MANIFEST}, so it is not a model; {remedy}")
        record = read_record(path, arrays)
        schema, graph, files = record.get("schema"), record.get("graph"), record.get("files")
        if not (
            isinstance(schema, Schema)
            and isinstance(graph, Graph)
            and isinstance(files, dict)
            and describes(schema, graph.encoding, graph.classes)
        ):
            raise damaged(path, "its schema and its graph do not match")
        baseline, columns = record.get("baseline"), graph.encoding.columns
        if baseline is not None and not (
            isinstance(baseline, Baseline)
            and baseline.means.shape[:2] == (graph.task.widths[1], columns)
        ):
            raise damaged(path, "its monitor and its graph do not match")
        with as_damage(path), np.errstate(all="ignore"):
            usual = graph.run(graph.encoding.usual_row)
            if not all(each is None or np.isfinite(each).all() for each in usual):
                raise ValueError("its graph gives no numbers")
        return cls(schema, graph, files, baseline)

    def exported_file(self, folder: Path, name: str) -> Path:
        """The path of an export, once it is known to be the one written for this graph."""
        path = _newest(folder, name)
        if name not in self.files or not path.exists():
            raise UnavailableError(f"{folder} holds no {name}; write it with demur export --to")
        verify_file(path, self.files[name])
        return path


def model_id(schema: Schema, graph: Graph) -> str:
    """Sixteen hexadecimal digits, which change with any weight, threshold, column or class."""
    return content_digest({"schema": schema, "graph": graph})[:16]


def _newest(folder: Path, name: str) -> Path:
    """A model's file, which an export that was killed may have left just short of its place."""
    whole = folder.absolute()
    for waiting in (whole.parent / COMMIT / "new" / whole.name, folder / COMMIT / "new"):
        if (waiting / name).exists():
            return waiting / name
    return folder / name


def describes(schema: Schema, encoding: Encoding, classes: int) -> bool:
    """Whether a schema that was read from a file is well formed, and is that of a network."""
    columns = schema.columns
    if not (_all_are(columns, Column) and all(_all_are(c.categories, str) for c in columns)):
        return False
    texts = (schema.target, *schema.names, *(column.decimal for column in columns))
    return (
        all(_all_are(each, str) for each in (texts, schema.missing, schema.positions))
        and _all_are(schema.classes, str | int | float)
        and len(schema.classes) == classes
        and schema.spatial_shape == encoding.spatial_shape
        and len(set(schema.names)) == len(columns)
        and [len(column.categories) for column in columns] == encoding.categories.tolist()
    )


def _all_are(values: object, kind: type | UnionType) -> bool:
    return isinstance(values, tuple) and all(isinstance(value, kind) for value in values)
