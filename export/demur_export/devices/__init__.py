"""What a model's C costs on a microcontroller, measured by running it on an emulated one."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from demur_export.agreement import TOLERANCE, unsteady
from demur_export.c import write_float_folder
from demur_export.c.folder import CFolder, answer_words
from demur_export.c.integer import reference_answers, stored_model, write_integer_folder
from demur_export.devices.emulation import DEVICES, Emulated, emulate
from demur_export.fixed_point.trial_rows import spaced_rows
from demur_export.reference_rows import ordinary_rows
from demur_runtime.arrays import Floats
from demur_runtime.backends.native import split_answers
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import Graph
from demur_runtime.manifest import Manifest

_ROWS = 16


def require_device(device: str) -> None:
    if device not in DEVICES:
        raise DemurError(f'there is no device "{device}"; {suggest(device, DEVICES)}')


def measure_on_device(
    model: Path, device: str, features: Floats | None = None
) -> dict[str, dict[str, Any]]:
    """For `c`, and `c-int` if the model folder has it: instructions a row, flash and RAM.

    The C is written again from the stored graphs, so no code in the folder is compiled. Made-up
    rows stand in for `features`. The figures of `c-int` include the scaling of float inputs.
    """
    require_device(device)
    stored = {"c": Manifest.read(model)}
    if (model / "c-int").exists():
        stored["c-int"] = stored_model(model / "c-int")
    made_up = ordinary_rows(stored["c"].graph.encoding, _ROWS)
    rows = made_up if features is None else spaced_rows(features, _ROWS)
    figures = {}
    for name, manifest in stored.items():
        write = write_integer_folder if name == "c-int" else write_float_folder
        with tempfile.TemporaryDirectory() as scratch:
            folder = write(manifest.graph, manifest.schema, "measured", Path(scratch))
            found = run_on_device(folder, manifest.graph, device, rows)
        figures[name] = {
            "instructions": round(float(found.instructions.mean())),
            "flash_bytes": found.flash,
            "ram_bytes": found.static_ram + found.stack,
            "stack_bytes": found.stack,
            "rows": len(rows),
        }
    return figures


def run_on_device(folder: CFolder, graph: Graph, device: str, features: Floats) -> Emulated:
    """Run a folder that was just written from `graph`, and require the reference's answers."""
    with tempfile.TemporaryDirectory() as scratch:
        entry = Path(scratch, "entry.c")
        entry.write_text(folder.render("entry.c"), encoding="ascii")
        words, include = answer_words(graph.classes), ("-iquote", folder.path.resolve())
        found = emulate(device, [folder.source, entry], features, words, include)
    if folder.integer:
        same = np.array_equal(found.answers, reference_answers(graph, features))
    else:
        steady = ~unsteady(graph, features)
        actual = split_answers(found.answers[steady].view(np.float32))
        pairs = zip(actual[:3], graph.run(features[steady])[:3], strict=True)
        same = all(np.allclose(got, wanted, rtol=0, atol=TOLERANCE) for got, wanted in pairs)
    if not same:
        raise DemurError(
            f"on the emulated {device} the C differs from the reference; try another version of "
            "arm-none-eabi-gcc, and report this as a bug"
        )
    return found
