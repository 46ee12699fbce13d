"""The `c` format: one C99 source and header, with an example, a self-test and a Makefile."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from demur_export.agreement import TOLERANCE, check_float, unsteady
from demur_export.job import Check, ExportJob
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.templating import templates
from demur_runtime.arrays import Floats
from demur_runtime.backends import Backend
from demur_runtime.backends.native import split_answers
from demur_runtime.c.compiler import compile_c
from demur_runtime.c.generator import answer_type, generate
from demur_runtime.errors import DemurError
from demur_runtime.graph import Outputs

_FLAGS = ("-std=c99", "-O2", "-ffp-contract=fast")


def export(job: ExportJob, path: Path) -> Check:
    _write(job, path)
    with tempfile.TemporaryDirectory() as scratch:
        return check_float(job, "compiled C", lambda: _compile(job, path, Path(scratch)))


def _write(job: ExportJob, folder: Path) -> None:
    graph, name = job.graph, job.settings.name
    rows = np.concatenate([ordinary_rows(graph.encoding, 24), edge_rows(graph.encoding, columns=2)])
    rows = rows[~unsteady(graph, rows)]
    context = {
        "schema": job.schema,
        "encoding": graph.encoding,
        "answer_type": answer_type(f"{name}_answer", graph.classes),
        "program": generate(graph),
        "rows": rows,
        "expected": graph.run(rows),
        "tolerance": TOLERANCE,
        "flags": " ".join(_FLAGS),
    }
    folder.mkdir(parents=True)
    files = {"model.h": f"{name}.h", "model.c": f"{name}.c"}
    for template in ("model.h", "model.c", "example.c", "selftest.c", "Makefile"):
        text = _render(template, name, **context)
        (folder / files.get(template, template)).write_text(text, encoding="ascii")


def _compile(job: ExportJob, folder: Path, scratch: Path) -> Backend:
    """Build the folder as a user would, pass its self-test, and wrap it as a backend."""
    name = job.settings.name
    (scratch / "pipe.c").write_text(_render("pipe.c", name), encoding="ascii")
    compile_c([*_FLAGS, "-c", folder / f"{name}.c"], scratch / "model.o")
    for source in (folder / "selftest.c", scratch / "pipe.c"):
        compile_c([*_FLAGS, "-I", folder, source, scratch / "model.o"], scratch / source.stem)

    def execute(program: str, given: bytes = b"") -> bytes:
        done = subprocess.run([scratch / program], input=given, capture_output=True, check=False)
        if done.returncode != 0:
            raise DemurError(
                f"the compiled C failed its {program} with status {done.returncode}, so it was "
                "not kept; name another compiler in CC, or leave c out of --to"
            )
        return done.stdout

    def run(features: Floats) -> Outputs:
        answers = np.frombuffer(execute("pipe", features.tobytes()), np.float32)
        return split_answers(answers.reshape(len(features), -1))

    execute("selftest")
    return run


def _render(template: str, name: str, **context: Any) -> str:
    return (
        templates(__name__).get_template(template).render(name=name, NAME=name.upper(), **context)
    )
