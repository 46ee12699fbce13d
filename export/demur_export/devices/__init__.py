"""What a model's C costs on a microcontroller, measured by running it on an emulated one."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_export.agreement import TOLERANCE, unsteady
from demur_export.c import write_float_folder
from demur_export.c.folder import CFolder
from demur_export.c.integer import reference_answers, stored_model, write_integer_folder
from demur_export.devices.emulation import DEVICES, Emulated, Firmware
from demur_export.quantization.rows import spaced_rows
from demur_export.reference_rows import ordinary_rows
from demur_export.tasks import task_of
from demur_runtime.arrays import Floats
from demur_runtime.backends.native import split_answers
from demur_runtime.c.generator import answer_words
from demur_runtime.errors import DemurError, suggest
from demur_runtime.graph import Graph
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.manifest import Manifest
from demur_runtime.schema import Column, Schema

_ROWS = 16
# These keep a measurement to some seconds. A larger model is run on fewer rows, its float C is
# left out if it has integer C, and a longer call is not traced.
_MULTIPLY_ADDS = 8_000_000
_FLOAT_MULTIPLY_ADDS = 1_000_000
_TRACED_INSTRUCTIONS = 100_000_000


class Cost(NamedTuple):
    instructions: int  # the mean for a row
    flash_bytes: int
    ram_bytes: int  # the stack, the arena and the input


def require_device(device: str) -> None:
    if device not in DEVICES:
        raise DemurError(f'there is no device "{device}"; {suggest(device, DEVICES)}')


def device_cost(graph: Graph, device: str, features: Floats | None = None) -> Cost:
    """What `bench --device` would give for a float or an integer graph, from one build and run."""
    require_device(device)
    encoding = graph.encoding
    columns = tuple(Column("", ("",) * count) for count in encoding.categories)
    with tempfile.TemporaryDirectory() as scratch:
        folder = _written(graph, Schema(columns, ("",) * graph.classes), Path(scratch))
        built = OnDevice(folder, graph, device)
    return built.cost(built.run(_rows(graph, features)))


def measure_on_device(
    model: Path, device: str, features: Floats | None = None
) -> dict[str, dict[str, Any]]:
    """The figures of `c`, and of `c-int` if the model folder has it.

    The C is written again from the stored graphs, so no code in the folder is compiled. Synthetic
    rows stand in for `features`.
    """
    require_device(device)
    stored = {"c": Manifest.read(model)}
    if (model / "c-int").exists():
        stored["c-int"] = stored_model(model / "c-int")
        if not stored["c-int"].graph.quantizations:
            raise DemurError(
                "this run's c-int was written by demur 0.2.0, whose C is no longer generated; "
                "write it anew with demur export --to c-int, and measure that"
            )
        if sum(stored["c"].graph.macs) > _FLOAT_MULTIPLY_ADDS or stored["c"].graph.quantizations:
            del stored["c"]
    elif stored["c"].graph.quantizations:
        raise DemurError("an int8 network has no float C; first run demur export --to c-int")
    figures = {}
    for name, manifest in stored.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = _written(manifest.graph, manifest.schema, Path(scratch))
            figures[name] = _figures(folder, manifest.graph, device, features)
    return figures


class OnDevice:
    """A folder that was just written from `graph`, built for a device.

    With `direct`, it is given the network's own integer inputs, as windows and images are unasked.
    Otherwise it is given floats, and scales them.
    """

    def __init__(
        self, folder: CFolder, graph: Graph, device: str, *flags: str, direct: bool = False
    ) -> None:
        self.direct = folder.takes_inputs and (direct or bool(graph.encoding.spatial_shape))
        self._graph, self._device = graph, device
        with tempfile.TemporaryDirectory() as scratch:
            entry = Path(scratch, "entry.c")
            text = folder.render("entry.c", direct=folder.code if self.direct else None)
            entry.write_text(text, encoding="ascii")
            include = "-iquote", folder.path.resolve()
            self.firmware = Firmware(device, [folder.source, entry], [*include, *flags])

    def inputs(self, features: Floats) -> NDArray[Any]:
        if not self.direct:
            return features.astype("<f4")
        size = self._graph.quantizations[INPUT_CODES].bits // 8
        return self._graph.codes(features, INPUT_CODES)[0].astype(f"<i{size}")

    def run(self, features: Floats) -> Emulated:
        """It is an error if the answers are not the reference's."""
        graph = self._graph
        found = self.firmware.run(self.inputs(features), answer_words(graph))
        if graph.quantizations:
            expected = reference_answers(graph, features)
            # The guard's findings are lost in codes that were made beforehand.
            kept = ~(self.direct & graph.encoding.declines(features))
            same = np.array_equal(found.answers[kept, : expected.shape[1]], expected[kept])
        else:
            steady = ~unsteady(graph, features)
            actual = split_answers(found.answers[steady], graph.task)
            wanted = graph.run(features[steady])
            errors = np.abs(np.hstack(actual[:2]) - np.hstack(wanted[:2])).max(axis=1)
            near = errors <= task_of(graph).allowed_errors(wanted, TOLERANCE)
            same = bool(np.all(near & (actual.abstain == wanted.abstain)))
        if not same:
            raise DemurError(
                f"on the emulated {self._device} the C differs from the reference; try another "
                "version of arm-none-eabi-gcc, and report this as a bug"
            )
        return found

    def cost(self, found: Emulated) -> Cost:
        ram = self.firmware.static_ram + found.stack
        return Cost(round(float(found.instructions.mean())), self.firmware.flash, ram)

    def figures(self, features: Floats, found: Emulated) -> dict[str, Any]:
        """The cost of these rows, with the cycles and the steps of the one nearest the mean."""
        cost, inputs = self.cost(found), self.inputs(features)
        figures: dict[str, Any] = cost._asdict()
        figures |= {"stack_bytes": found.stack, "rows": len(inputs), "input": inputs.dtype.name}
        if cost.instructions <= _TRACED_INSTRUCTIONS:
            usual = np.abs(found.instructions - cost.instructions).argmin()
            steps = self.firmware.trace(inputs[usual])
            instructions, cycles = np.sum(list(steps.values()), axis=0)
            figures["cycles"] = round(cost.instructions * cycles / instructions)
            figures["layers"] = [{"name": name, **step._asdict()} for name, step in steps.items()]
        return figures


def _figures(folder: CFolder, graph: Graph, device: str, features: Floats | None) -> dict[str, Any]:
    rows, built = _rows(graph, features), OnDevice(folder, graph, device)
    found = built.run(rows)
    figures = built.figures(rows, found)
    slowest = found
    if not folder.integer or "DEMUR_SKIP_ZEROS &&" in folder.source.read_text("ascii"):
        slowest = OnDevice(folder, graph, device, "-DDEMUR_SKIP_ZEROS=0").run(rows)
    figures["worst_instructions"] = int(max(found.instructions.max(), slowest.instructions.max()))
    if folder.takes_inputs and not built.direct:
        direct = OnDevice(folder, graph, device, direct=True)
        figures["direct"] = direct.figures(rows, direct.run(rows))
    return figures


def _rows(graph: Graph, features: Floats | None) -> Floats:
    count = min(_MULTIPLY_ADDS // max(sum(graph.macs), 1) + 1, _ROWS)
    if features is None:
        return ordinary_rows(graph.encoding, count)
    return spaced_rows(features, count)


def _written(graph: Graph, schema: Schema, path: Path) -> CFolder:
    write = write_integer_folder if graph.quantizations else write_float_folder
    return write(graph, schema, "measured", path)
