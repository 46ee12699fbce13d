"""A TFLite file for TFLite Micro: a C array, its operations, its arena's size and a self-test."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_export.job import ExportJob
from demur_export.templating import templates
from demur_export.tflite.flatbuffer import operator_names, output_count
from demur_export.tflite.micro.trial import Trial
from demur_runtime.errors import DemurError, UnavailableError

TRIAL_ROWS = 100

_LARGEST_MODEL = 4 << 20  # bytes
_BYTES_IN_A_LINE = 16


class MicroRun(NamedTuple):
    arena: int  # bytes in which the model ran
    outputs: list[NDArray[Any]]  # each row's, joined along the first axis


def run_in_micro(content: bytes, inputs: Sequence[NDArray[Any]]) -> MicroRun:
    """Run a file on each row of `inputs`, in an arena that is just large enough."""
    if find_spec("tflite_micro") is None:
        raise UnavailableError(
            "TFLite Micro is missing; pip install tflite-micro, and export again"
        )
    with tempfile.TemporaryDirectory() as scratch:
        given, results = Path(scratch, "inputs.npz"), Path(scratch, "results.npz")
        model = Path(scratch, "model.tflite")
        model.write_bytes(content)
        np.savez(given, *inputs)
        outputs = output_count(content)
        script = Path(__file__).with_name("interpreter.py")
        done = subprocess.run(
            [sys.executable, "-P", script, model, given, results, str(outputs)],
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            lines = done.stderr.splitlines()
            cause = next(
                (line for line in lines if not line.startswith((" ", "Trace"))), "it crashed"
            )
            raise DemurError(f"TFLite Micro cannot run this model ({cause}); use the C formats")
        with np.load(results) as found:
            return MicroRun(int(found["arena"]), [found[f"arr_{i}"] for i in range(outputs)])


def export_for_micro(
    job: ExportJob,
    model: Path,
    content: bytes,
    prefix: str,
    trial: Trial,
    self_test: Trial,
    scaling_header: str | None = None,
    **ports: Any,
) -> dict[str, Any]:
    """Try `content`, and unless that fails write its folder beside `model`. Says what was found."""
    if len(content) > _LARGEST_MODEL:
        return {"not_written": "the model is larger than a microcontroller's flash"}
    found: dict[str, Any] = {"operations": operator_names(content), "arena_bytes": None}
    try:
        run = run_in_micro(content, trial.inputs)
        if not trial.passed(run.outputs).all():
            return {"not_written": "TFLite Micro gave other answers than the reference"}
        found |= {"arena_bytes": run.arena, "rows": len(trial.inputs[0])}
    except UnavailableError as error:
        found["not_run"] = str(error)
    except DemurError as error:
        return {"not_written": str(error)}

    lines = (content[i : i + _BYTES_IN_A_LINE] for i in range(0, len(content), _BYTES_IN_A_LINE))
    context = {
        "name": prefix,
        "NAME": prefix.upper(),
        "model_id": job.model_id,
        "task": job.graph.task,
        "schema": job.schema,
        "encoding": job.graph.encoding,
        "has_novelty": job.graph.has_novelty,
        "file": model.name,
        "size": len(content),
        "lines": [f"0x{line.hex(' ').replace(' ', ', 0x')}," for line in lines],
        "operators": [_method_name(name) for name in found["operations"]],
        "arena": found["arena_bytes"],
        "test_inputs": self_test.words(),
        "test_limits": self_test.limits(),
    }
    folder = model.with_name(f"{model.stem}_micro")
    folder.mkdir(exist_ok=True)
    for template, ending in {"model.h": ".h", "model.c": ".c", "selftest.h": "_selftest.h"}.items():
        text = templates(__name__).get_template(template).render(context | ports)
        (folder / f"{prefix}{ending}").write_text(text, encoding="ascii")
    if scaling_header:
        (folder / f"{prefix}_encode.h").write_text(scaling_header, encoding="ascii")
    return found


def _method_name(operator: str) -> str:
    """As `MicroMutableOpResolver` spells it, after `Add`."""
    return operator.title().replace("_", "").replace("Matmul", "MatMul")
