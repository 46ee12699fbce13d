"""Answers for the rows of a file, as CSV."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from demur.formats import FORMATS
from demur.run_layout import is_run, model_folder, require_outside, require_run
from demur.table.files import read_for_schema
from demur_runtime import cells
from demur_runtime.backends import BACKENDS, Backend, open_backend
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import Outputs
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest


def predict_file(run: Path, data: Path, backend: str, out: Path | None) -> Outputs:
    """Answer `data` with a run or a model folder, into `out` or standard output."""
    model = run
    if is_run(run) or not any((run / name).exists() for name in (MANIFEST, ARRAYS)):
        require_run(run)
        model = model_folder(run)
    if out is not None:
        _require_writable(out, data, run, model)
    manifest = Manifest.read(model)
    features = manifest.schema.encode(read_for_schema(data, manifest.schema))
    outputs = _open(backend, run, model, manifest)(features)
    write = partial(_write_csv, outputs, manifest)
    if out is None:
        write(sys.stdout.buffer)
    elif out.exists() and not out.is_file():  # a device or a pipe cannot be replaced
        with out.open("wb") as stream:
            write(stream)
    else:
        unfinished = out.with_name(f".{out.name}.{os.getpid()}")
        try:
            with unfinished.open("wb") as file:
                write(file)
            unfinished.replace(out)
        finally:
            unfinished.unlink(missing_ok=True)
    return outputs


def _require_writable(out: Path, data: Path, run: Path, model: Path) -> None:
    if out.exists() and data.exists() and out.samefile(data):
        raise DemurError(f"--out {out} would overwrite the input; choose another file")
    if out.is_dir() or not out.parent.is_dir():
        raise DemurError(f"--out {out} cannot be written; name a file in a folder that exists")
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


def _write_csv(outputs: Outputs, manifest: Manifest, file: BinaryIO) -> None:
    classes = manifest.schema.classes
    names = ["label", "abstain"]
    names += [f"{kind}_{label}" for kind in ("probability", "uncertainty") for label in classes]
    labels = pa.array([_not_a_formula(str(label)) for label in classes])
    columns = [
        labels.take(manifest.graph.choose(outputs.probability)),
        outputs.abstain.astype(np.int8),
        *outputs.probability.T,
        *outputs.uncertainty.T,
    ]
    needs_quotes = any(mark in name for name in names for mark in ',"\r\n')
    quoting = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(quoting_style=quoting, quoting_header=quoting)
    pyarrow.csv.write_csv(pa.table(columns, names), file, options)


def _not_a_formula(text: str) -> str:
    """Spreadsheets run a cell that starts with one of these, unless it starts with a quote mark."""
    risky = text.startswith(("=", "+", "-", "@", "\t", "\r")) and len(text) > 1
    return f"'{text}" if risky and cells.read_number(text) is None else text
