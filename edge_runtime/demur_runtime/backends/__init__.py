"""Backends: each runs one format on float32 features of rows × columns."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from demur_runtime.arrays import Floats
from demur_runtime.backends.native import NativeBackend
from demur_runtime.backends.onnx import ONNX_FILE, OnnxBackend
from demur_runtime.backends.tflite import TFLITE_FILE, TfliteBackend
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.errors import DemurError, UnavailableError, suggest
from demur_runtime.graph import Graph, Outputs
from demur_runtime.graph.operations import Conv
from demur_runtime.manifest import Manifest

Backend = Callable[[Floats], Outputs]


def _integer_tflite(stem: str, folder: Path, manifest: Manifest) -> Backend:
    model = manifest.exported_file(folder, f"{stem}.tflite").read_bytes()
    scaling = manifest.exported_file(folder, f"{stem}.json").read_bytes()
    return IntegerTfliteBackend(model, InputScaling.from_json(scaling), manifest.graph)


# From here on, the tuned convolutions of the stock runtimes repay the microseconds of a call.
_MANY_MULTIPLY_ADDS = 200_000

BACKENDS: dict[str, Callable[[Path, Manifest], Backend]] = {
    "c": lambda _, manifest: NativeBackend(manifest.graph),
    "tflite": lambda folder, manifest: TfliteBackend(
        manifest.exported_file(folder, TFLITE_FILE).read_bytes()
    ),
    "onnx": lambda folder, manifest: OnnxBackend(
        manifest.exported_file(folder, ONNX_FILE).read_bytes()
    ),
    "numpy": lambda _, manifest: manifest.graph.run,
    "tflite-int8": partial(_integer_tflite, "model_int8"),
    "tflite-int16": partial(_integer_tflite, "model_int16"),
}


def _fastest_first(graph: Graph) -> tuple[str, ...]:
    """The backends that give the model's own answers."""
    if graph.quantizations:  # an imported int8 network
        return "tflite-int8", "numpy"
    if sum(graph.macs) > _MANY_MULTIPLY_ADDS and any(isinstance(n, Conv) for n in graph.nodes):
        return "tflite", "onnx", "c", "numpy"
    return "c", "tflite", "onnx", "numpy"


def open_backend(name: str, folder: Path, manifest: Manifest) -> tuple[str, Backend]:
    """The named backend, or for `auto` the fastest that is present, with its name."""
    if name == "auto":
        *optional, name = _fastest_first(manifest.graph)
        for candidate in optional:
            try:
                return candidate, BACKENDS[candidate](folder, manifest)
            except Exception as error:  # a library that cannot load may raise anything
                if isinstance(error, DemurError) and not isinstance(error, UnavailableError):
                    raise  # a damaged file must not go unnoticed
    if name == "c-int":
        raise DemurError(
            '"c-int" is source for firmware; try it with demur predict --backend c-int'
        )
    if name not in BACKENDS:
        raise DemurError(f'there is no backend "{name}"; {suggest(name, ["auto", *BACKENDS])}')
    return name, BACKENDS[name](folder, manifest)
