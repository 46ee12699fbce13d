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

from demur.data.folders import files_in
from demur.data.images import image_files, read_images
from demur.data.signals.windows import is_log, read_log
from demur.data.tables.files import read_features
from demur.data.tables.source import block_rows
from demur.data.tables.writing import as_text, needs_quotes, require_writable, write_csv, writing
from demur.formats import FORMATS
from demur.storage.layout import is_run, model_folder, require_outside, require_run
from demur_runtime.answer import Reasons
from demur_runtime.arrays import Floats
from demur_runtime.backends import BACKENDS, Backend, open_backend
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import Graph, Outputs
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest
from demur_runtime.records import file_digest
from demur_runtime.schema import Schema

STANDARD_INPUT = Path("-")

_ANSWERS_IN_A_BLOCK = 1 << 19  # rows × classes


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
) -> Tally:
    """Answer `data` with a run or a model folder, into `out` or standard output."""
    model = run
    if is_run(run) or not any((run / name).exists() for name in (MANIFEST, ARRAYS)):
        require_run(run)
        model = model_folder(run)
    if out is not None:
        _require_writable(out, data, run, model)
    manifest, seen = Manifest.read(model), file_digest(model / MANIFEST)
    blocks = _located_blocks(data, manifest.schema, sheet)
    first = next(blocks)  # a wrong table is refused before a slow backend starts
    answer = _open(backend, run, model, manifest)
    if file_digest(model / MANIFEST) != seen:
        raise DemurError(f"another demur command changed {run} meanwhile; run this one again")
    explain = Reasons(manifest.schema, manifest.graph)
    quoted = reasons or needs_quotes(pa.array(map(str, manifest.schema.classes)))
    rows = abstaining = 0
    with nullcontext(sys.stdout.buffer) if out is None else writing(out) as file:
        for features, places in itertools.chain([first], blocks):
            outputs = answer(features)
            table = answer_table(outputs, manifest.schema, manifest.graph)
            for name, column in places.items():
                table = table.append_column(name, pa.array(column))
            if reasons:
                why = np.full(len(features), "", dtype=object)
                novelty = None if outputs.novelty is None else outputs.novelty[outputs.abstain]
                why[outputs.abstain] = explain.of(features[outputs.abstain], novelty)
                table = table.append_column("reason", pa.array(why, pa.string()))
            write_csv(table, file, quoted or "file" in places, header=features is first[0])
            rows, abstaining = rows + len(features), abstaining + int(outputs.abstain.sum())
        file.flush()
    return Tally(rows, abstaining)


def feature_blocks(data: Sequence[Path], schema: Schema, sheet: str | None) -> Iterator[Floats]:
    """The rows of files, pipes or standard input, in at least one block."""
    return (features for features, _ in _located_blocks(data, schema, sheet))


def _located_blocks(
    data: Sequence[Path], schema: Schema, sheet: str | None
) -> Iterator[tuple[Floats, dict[str, Any]]]:
    """With the columns that say which image a row is, or which rows of which log a window."""
    if schema.spatial_shape and (images := image_files(data)):
        step = block_rows(math.prod(schema.shape))
        for some in (images[first : first + step] for first in range(0, len(images), step)):
            pixels = read_images(some, schema.shape).reshape(len(some), -1)
            yield pixels.astype(np.float32), {"file": [as_text(str(each)) for each in some]}
        return
    paths = files_in(data) if schema.sampling else data
    step, too_short = max(1, _ANSWERS_IN_A_BLOCK // len(schema.classes)), []
    for path in paths:
        with _as_a_file(path) as file:
            if not is_log(file, schema):
                if schema.sampling and paths[1:]:
                    raise DemurError(f"{path} holds windows that are cut already; name it alone")
                for block in read_features(file, schema, sheet):
                    yield from (
                        (rows, {}) for rows in np.split(block, range(step, len(block), step))
                    )
                continue
            log, _ = read_log(file, schema, sheet)
        if not len(log.starts):
            too_short.append(log.recordings.too_short(log.window, path))
        for windows, places in log.batches():
            named = {"file": [as_text(str(path))] * len(windows)} if paths[1:] else {}
            yield windows, places | named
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
    classes = schema.classes
    names = ["label", "abstain"]
    names += [f"{kind}_{label}" for kind in ("probability", "uncertainty") for label in classes]
    labels = pa.array([as_text(str(label)) for label in classes])
    columns = [
        labels.take(graph.choose(outputs.probability)),
        outputs.abstain.astype(np.int8),
        *outputs.probability.T,
        *outputs.uncertainty.T,
    ]
    if outputs.novelty is not None:
        names.append("novelty")
        columns.append(outputs.novelty)
    return pa.table(columns, names)
