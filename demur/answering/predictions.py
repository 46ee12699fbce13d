"""Answers for the rows of a file, as CSV."""

import itertools
import math
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur.data.folders import files_in
from demur.data.images import image_files, read_images
from demur.data.signals.windows import is_log, read_log
from demur.data.tables.files import read_carried, read_features
from demur.data.tables.source import block_rows
from demur.data.tables.writing import as_text, needs_quotes, require_writable, write_csv, writing
from demur.formats import FORMATS
from demur.storage.layout import is_run, model_folder, require_outside, require_run
from demur_runtime.arrays import Floats
from demur_runtime.backends import BACKENDS, Backend, open_backend
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import Graph, Outputs
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest
from demur_runtime.reasons import Reasons
from demur_runtime.records import file_digest
from demur_runtime.schema import Schema

STANDARD_INPUT = Path("-")

_ANSWERS_IN_A_BLOCK = 1 << 19  # rows × classes
_NO_COLUMNS = pa.table({})


class Block(NamedTuple):
    features: Floats
    places: dict[str, Any]  # columns that say which image a row is, or which rows of which log
    carried: pa.Table = _NO_COLUMNS  # the user's columns; for a window, those of its last row


class Tally(NamedTuple):
    rows: int
    abstaining: int


def predict_files(
    run: Path,
    data: Sequence[Path],
    backend: str = "auto",
    out: Path | None = None,
    reasons: bool = False,
    sheet: str | None = None,
    carry: Sequence[str] = (),
) -> Tally:
    """Answer `data` with a run or a model folder, into `out` or standard output."""
    model = model_of(run)
    if out is not None:
        _require_writable(out, data, run, model)
    manifest, seen = Manifest.read(model), file_digest(model / MANIFEST)
    blocks = located_blocks(data, manifest.schema, sheet, carry)
    first = next(blocks)  # a wrong table is refused before a slow backend starts
    answer = _open(backend, run, model, manifest)
    if file_digest(model / MANIFEST) != seen:
        raise DemurError(f"another demur command changed {run} meanwhile; run this one again")
    explain = Reasons(manifest.schema, manifest.graph)
    quoted = reasons or bool(carry) or needs_quotes(class_texts(manifest.schema))
    rows = abstaining = 0
    with nullcontext(sys.stdout.buffer) if out is None else writing(out) as file:
        for features, places, carried in itertools.chain([first], blocks):
            outputs = answer(features)
            table = answer_table(outputs, manifest.schema, manifest.graph)
            for name, column in places.items():
                table = table.append_column(name, pa.array(column))
            table = _with_carried(table, carried, ["reason"] * reasons)
            if reasons:
                why = np.full(len(features), "", dtype=object)
                novelty = None if outputs.novelty is None else outputs.novelty[outputs.abstain]
                why[outputs.abstain] = explain.of(features[outputs.abstain], novelty)
                table = table.append_column("reason", pa.array(why, pa.string()))
            write_csv(table, file, quoted or "file" in places, header=features is first[0])
            rows, abstaining = rows + len(features), abstaining + int(outputs.abstain.sum())
        file.flush()
    return Tally(rows, abstaining)


def model_of(run: Path) -> Path:
    """The model folder of a run, or the folder itself if it is one."""
    if is_run(run) or not any((run / name).exists() for name in (MANIFEST, ARRAYS)):
        require_run(run)
        return model_folder(run)
    return run


def _with_carried(table: pa.Table, carried: pa.Table, later_names: list[str]) -> pa.Table:
    """The user's columns as text. One whose name the answers take gets a prefix."""
    for name, column in zip(carried.column_names, carried.columns, strict=True):
        while name in (*table.column_names, *later_names):
            name = f"carried_{name}"
        try:
            cells = pc.cast(column, pa.string()).to_pylist()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DemurError(
                f'--carry: "{name}" cannot be written as text; leave it out'
            ) from error
        texts = [cell and as_text(cell) for cell in cells]
        table = table.append_column(name, pa.array(texts, pa.string()))
    return table


def feature_blocks(data: Sequence[Path], schema: Schema, sheet: str | None) -> Iterator[Floats]:
    """The rows of files, pipes or standard input, in at least one block."""
    return (block.features for block in located_blocks(data, schema, sheet))


def located_blocks(
    data: Sequence[Path], schema: Schema, sheet: str | None, carry: Sequence[str] = ()
) -> Iterator[Block]:
    if schema.spatial_shape and (images := image_files(data)):
        if carry:
            raise DemurError("images have no columns, and each is named already; drop --carry")
        step = block_rows(math.prod(schema.shape))
        for some in (images[first : first + step] for first in range(0, len(images), step)):
            pixels = read_images(some, schema.shape).reshape(len(some), -1)
            yield Block(pixels.astype(np.float32), {"file": [as_text(str(each)) for each in some]})
        return
    paths = files_in(data) if schema.sampling else data
    step, too_short = max(1, _ANSWERS_IN_A_BLOCK // (len(schema.classes) or 2)), []
    for path in paths:
        with _as_a_file(path) as file:
            if not is_log(file, schema):
                if schema.sampling and paths[1:]:
                    raise DemurError(f"{path} holds windows that are cut already; name it alone")
                beside = read_carried(file, schema, sheet, carry) if carry else iter(())
                for block in read_features(file, schema, sheet):
                    own = next(beside, _NO_COLUMNS)
                    for start in range(0, max(len(block), 1), step):
                        yield Block(block[start : start + step], {}, own.slice(start, step))
                continue
            log, _ = read_log(file, schema, sheet)
            if carry:
                blocks = read_carried(file, schema.of_a_reading, sheet, carry)
                own = pa.concat_tables(blocks, promote_options="permissive")
        if not len(log.starts):
            too_short.append(log.recordings.too_short(log.window, path))
        for windows, places in log.batches():
            named = {"file": [as_text(str(path))] * len(windows)} if paths[1:] else {}
            at_ends = own.take(places["last_row"] - 1) if carry else _NO_COLUMNS
            yield Block(windows, places | named, at_ends)
    if len(too_short) == len(paths):
        raise too_short[0]
    for error in too_short:
        warnings.warn(str(error), stacklevel=1)


@contextmanager
def _as_a_file(path: Path) -> Iterator[Path]:
    """A table is read more than once, so what comes through a pipe is kept on disk meanwhile."""
    if path != STANDARD_INPUT and not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="demur-") as folder:
        copy = Path(folder, "rows")
        with (
            nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(pipe, file)
        try:
            yield copy
        except DemurError as error:
            name = "standard input" if path == STANDARD_INPUT else str(path)
            raise DemurError(str(error).replace(str(copy), name)) from error


def _require_writable(out: Path, data: Sequence[Path], run: Path, model: Path) -> None:
    # Standard input may be redirected from the very file.
    require_writable(out, *(Path("/dev/stdin") if p == STANDARD_INPUT else p for p in data))
    require_outside(out, run)
    if out.exists() and out.resolve().is_relative_to(model.resolve()):
        raise DemurError(f"--out {out} would overwrite a file of the model; choose another")


def _open(name: str, run: Path, model: Path, manifest: Manifest) -> Backend:
    if name == "auto" or name in BACKENDS:
        return open_backend(name, model, manifest)[1]
    if name not in FORMATS:
        known = dict.fromkeys(["auto", *BACKENDS, *FORMATS])
        raise DemurError(f'there is no backend "{name}"; {suggest(name, known)}')
    format_ = FORMATS[name]
    path = (run if format_.is_fpga else model) / format_.path
    if not path.exists():
        raise DemurError(f"{run} holds no {name} export; run demur export {run} --to {name}")
    backend: Backend = format_.load_module().load(path)
    return backend


def answer_table(outputs: Outputs, schema: Schema, graph: Graph) -> pa.Table:
    columns = graph.task.columns(outputs, schema.classes)
    columns["abstain"] = outputs.abstain.astype(np.int8)
    if "label" in columns:
        columns["label"] = class_texts(schema).take(columns["label"])
    return pa.table(columns | ({} if outputs.novelty is None else {"novelty": outputs.novelty}))


def class_texts(schema: Schema) -> pa.Array:
    return pa.array([as_text(str(label)) for label in schema.classes], pa.string())
