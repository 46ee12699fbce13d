"""What ships to a device: the schema, the graph and the backends that run it."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from demur_runtime.errors import DemurError

if TYPE_CHECKING:
    from demur_runtime.predictor import Answer, Predictor
    from demur_runtime.windows import PatientStream

# Otherwise ONNX Runtime stores an identifier of the device and sends reports to its makers. It
# reads this when it is loaded, and every package of demur imports this one first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.3.0"
__all__ = ["Answer", "DemurError", "PatientStream", "Predictor"]


def __getattr__(name: str) -> Any:
    """Loads NumPy on first use, so that a command that needs none starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'demur_runtime' has no attribute {name!r}")
    module = "windows" if name == "PatientStream" else "predictor"
    return getattr(import_module(f"demur_runtime.{module}"), name)
