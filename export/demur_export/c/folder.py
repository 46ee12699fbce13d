"""What the folders `c` and `c-int` share: their layout, and building them on this machine."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_export.agreement import FLOAT_REMEDY
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.templating import templates
from demur_runtime import baseline as drift_test
from demur_runtime.arrays import Floats, Integers
from demur_runtime.c.compiler import PROGRAM_SUFFIX, compile_c
from demur_runtime.c.generator import STACK_BYTES
from demur_runtime.c.statements import ranks
from demur_runtime.errors import DemurError
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.tasks import Task
from demur_runtime.schema import Schema

FLAGS = ("-std=c99", "-O2", "-ffp-contract=fast")

_SELF_TEST_FEATURES = 50_000  # in all rows, which take 200 kB of a chip's flash
_SHAPED_STACK_BYTES = 2048  # what a small task of an RTOS can spare
_LONGEST_STRING = 4095  # that C99 promises
# Programs stay out of the top folder, where Arduino and many IDEs compile every source.
_PLACES = {
    "Makefile": "Makefile",
    "CMakeLists.txt": "CMakeLists.txt",
    "library.properties": "library.properties",
    "example.c": "examples/example.c",
    "selftest.c": "examples/selftest.c",
    "arduino.ino": "examples/arduino/arduino.ino",
}


@dataclass(frozen=True)
class CFolder:
    path: Path
    name: str  # the prefix of its files and functions
    task: Task
    arena_bytes: int  # that the caller gives; 0 if the model's values lie on the stack
    code: str | None = None  # in integer C, the type of the network's inputs
    takes_inputs: bool = False  # whether it has an entry point for those as they are

    @property
    def integer(self) -> bool:
        return self.code is not None

    @property
    def source(self) -> Path:
        return self.path / f"{self.name}.c"

    def write(self, schema: Schema, encoding: Encoding, rows: Floats, **context: Any) -> None:
        """`rows` are those of the self-test."""
        names = [*schema.classes, *(n for c in schema.columns for n in (c.name, *c.categories))]
        longest = max(len(str(name).encode(errors="backslashreplace")) for name in names)
        first = rows[0, : encoding.columns]
        context |= {
            "schema": schema,
            "encoding": encoding,
            "rows": rows,
            "example": np.where(np.isnan(first), encoding.center, first),
            "has_long_names": longest > _LONGEST_STRING,
            "test": drift_test,
            "ranks": ranks,
            "flags": " ".join(FLAGS),
            "period": schema.sampling.period if schema.sampling else 0,
        }
        kind = "integer" if self.integer else "float"
        model = {f"{kind}_model.{suffix}": f"{self.name}.{suffix}" for suffix in ("h", "c")}
        for template, place in (model | _PLACES).items():
            if schema.is_signal and template in ("example.c", "arduino.ino"):
                template = f"stream_{template}"
            (self.path / place).parent.mkdir(parents=True, exist_ok=True)
            (self.path / place).write_text(self.render(template, **context), encoding="ascii")

    def render(self, template: str, **context: Any) -> str:
        name, integer = self.name, self.integer
        words = {
            "parameter": f", {name}_arena *memory",
            "argument": ", memory",
            "static": ", &arena",
        }
        arena = {use: text if self.arena_bytes else "" for use, text in words.items()}
        return (
            templates(__package__)
            .get_template(template)
            .render(
                context,
                name=name,
                NAME=name.upper(),
                integer=integer,
                task=self.task,
                arena={"bytes": self.arena_bytes, **arena},
                header=f"{name}_encode.h" if integer else f"{name}.h",
                predict=f"{name}_predict_features" if integer else f"{name}_predict",
            )
        )


class HostBuild:
    """A folder, built as a user would build it, that has passed its self-test."""

    def __init__(self, folder: CFolder) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._remedy = (
            "name another compiler in CC, or leave c-int out of --to"
            if folder.integer
            else f"{FLOAT_REMEDY}, or name another compiler in CC"
        )
        scratch = Path(self._scratch.name)
        (scratch / "pipe.c").write_text(folder.render("pipe.c"), encoding="ascii")
        compile_c([*FLAGS, "-c", folder.source], scratch / "model.o")
        for source in (folder.path / "examples/selftest.c", scratch / "pipe.c"):
            program = scratch / f"{source.stem}{PROGRAM_SUFFIX}"
            compile_c([*FLAGS, "-iquote", folder.path, source, scratch / "model.o"], program)
        self._execute("selftest", scratch)

    def answers(self, features: Floats) -> NDArray[np.int32]:
        """The answer structs of all rows, as rows × 32-bit words."""
        with tempfile.TemporaryDirectory() as scratch:
            features.astype(np.float32).tofile(Path(scratch, "rows.bin"))
            self._execute("pipe", Path(scratch))
            words = np.fromfile(Path(scratch, "answers.bin"), np.int32)
        return words[1:].reshape(len(features), words[0])

    def _execute(self, program: str, folder: Path) -> None:
        command = [Path(self._scratch.name, program + PROGRAM_SUFFIX)]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if done.returncode != 0:
            raise DemurError(
                f"the compiled C failed its {program} with status {done.returncode}, so it was "
                f"not kept; {self._remedy}"
            )


def stack_bytes(encoding: Encoding) -> int:
    """A model whose values take more gets an arena from its caller. A table's rarely does."""
    return _SHAPED_STACK_BYTES if encoding.spatial_shape else STACK_BYTES


def self_test_rows(encoding: Encoding) -> Floats:
    rows = np.concatenate([ordinary_rows(encoding, 24), edge_rows(encoding, columns=2)])
    count = np.clip(_SELF_TEST_FEATURES // encoding.size, 4, len(rows))
    return rows.take(np.linspace(0, len(rows) - 1, count).astype(int), axis=0)


def stray_columns(encoding: Encoding, features: Floats) -> Integers:
    """For each row, the first column that the range guard refuses, or -1."""
    outside = encoding.columns_out_of_range(features)
    return np.where(outside.any(axis=1), outside.argmax(axis=1), -1)
