"""The `c` format: one C99 source and header, with an example, a self-test and a Makefile."""

import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from textwrap import fill
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from demur_export.agreement import TOLERANCE, check_float, tied
from demur_export.job import Check, ExportJob
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime.arrays import Floats
from demur_runtime.backends import Backend
from demur_runtime.backends.native import split_answers
from demur_runtime.c.compiler import compile_c
from demur_runtime.c.generator import answer_type, float_literal, generate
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
    rows = rows[~tied(graph, rows)]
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
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"string": c_string, "array": c_array, "number": c_number}
    return environment.get_template(template).render(name=name, NAME=name.upper(), **context)


def c_string(text: Any) -> str:
    """An ASCII string literal that is also safe inside a comment, whatever the text holds."""
    plain = range(32, 127)
    escaped = (
        chr(byte) if byte in plain and byte not in b'"\\?*' else f"\\{byte:03o}"
        for byte in str(text).encode()
    )
    return f'"{"".join(escaped)}"'


def c_number(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(int(value))
    if np.isfinite(value):
        return float_literal(float(value))
    return "NAN" if np.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def c_array(array: NDArray[Any], depth: int = 0) -> str:
    """A braced initialiser, for a place that is indented `depth` levels."""
    outer, inner = "    " * depth, "    " * (depth + 1)
    if array.ndim > 1:
        parts: Iterable[str] = (inner + c_array(part, depth + 1) for part in array)
        return "{\n" + ",\n".join(parts) + f"\n{outer}}}"
    text = "{" + ", ".join(map(c_number, array)) + "}"
    wrapped = fill(
        text, 100, initial_indent=outer, subsequent_indent=outer + " ", break_on_hyphens=False
    )
    return wrapped.lstrip()
