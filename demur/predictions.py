"""Answers for the rows of a file, as CSV."""

import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from demur.formats import FORMATS
from demur.run_layout import is_run, model_folder, require_outside, require_run
from demur.table.files import read_for_schema
from demur.table.writing import as_text, require_writable, write_csv, writing
from demur_runtime.answer import Reasons
from demur_runtime.backends import BACKENDS, Backend, open_backend
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import Outputs
from demur_runtime.manifest import ARRAYS, MANIFEST, Manifest


def predict_file(run: Path, data: Path, backend: str, out: Path | None, reasons: bool) -> Outputs:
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
    table = _table(outputs, manifest)
    if reasons:
        why = np.full(len(features), "", dtype=object)
        declined = features[outputs.abstain]
        why[outputs.abstain] = Reasons(manifest.schema, manifest.graph.encoding).of(declined)
        table = table.append_column("reason", pa.array(why, pa.string()))
    with nullcontext(sys.stdout.buffer) if out is None else writing(out) as file:
        write_csv(table, file)
    return outputs


def _require_writable(out: Path, data: Path, run: Path, model: Path) -> None:
    require_writable(out, data)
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


def _table(outputs: Outputs, manifest: Manifest) -> pa.Table:
    classes = manifest.schema.classes
    names = ["label", "abstain"]
    names += [f"{kind}_{label}" for kind in ("probability", "uncertainty") for label in classes]
    labels = pa.array([as_text(str(label)) for label in classes])
    columns = [
        labels.take(manifest.graph.choose(outputs.probability)),
        outputs.abstain.astype(np.int8),
        *outputs.probability.T,
        *outputs.uncertainty.T,
    ]
    return pa.table(columns, names)
