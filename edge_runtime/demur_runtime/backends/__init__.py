"""Backends: each runs one format on float32 features of rows × columns."""

from collections.abc import Callable
from pathlib import Path

from demur_runtime.arrays import Floats
from demur_runtime.backends.native import NativeBackend
from demur_runtime.backends.onnx import ONNX_FILE, OnnxBackend
from demur_runtime.backends.tflite import TFLITE_FILE, TfliteBackend
from demur_runtime.errors import DemurError, UnavailableError, suggest
from demur_runtime.graph import Outputs
from demur_runtime.manifest import Manifest

Backend = Callable[[Floats], Outputs]

# Fastest first.
BACKENDS: dict[str, Callable[[Path, Manifest], Backend]] = {
    "c": lambda _, manifest: NativeBackend(manifest.graph),
    "tflite": lambda folder, manifest: TfliteBackend(
        manifest.exported_file(folder, TFLITE_FILE).read_bytes()
    ),
    "onnx": lambda folder, manifest: OnnxBackend(
        manifest.exported_file(folder, ONNX_FILE).read_bytes()
    ),
    "numpy": lambda _, manifest: manifest.graph.run,
}


def open_backend(name: str, folder: Path, manifest: Manifest) -> tuple[str, Backend]:
    """The named backend, or for `auto` the fastest that is present, with its name."""
    if name == "auto":
        *optional, name = BACKENDS
        for candidate in optional:
            try:
                return candidate, BACKENDS[candidate](folder, manifest)
            except UnavailableError:
                continue
    if name not in BACKENDS:
        raise DemurError(f'there is no backend "{name}"; {suggest(name, ["auto", *BACKENDS])}')
    return name, BACKENDS[name](folder, manifest)
