"""What ships to a device: the schema, the graph and the backends that run it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from demur_runtime.errors import DemurError

if TYPE_CHECKING:
    from demur_runtime.predictor import Answer, Predictor
    from demur_runtime.windows import PatientStream

__version__ = "0.2.0"
__all__ = ["Answer", "DemurError", "PatientStream", "Predictor"]


def __getattr__(name: str) -> Any:
    """Loads NumPy on first use, so that a command that needs none starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'demur_runtime' has no attribute {name!r}")
    module = "windows" if name == "PatientStream" else "predictor"
    return getattr(import_module(f"demur_runtime.{module}"), name)
