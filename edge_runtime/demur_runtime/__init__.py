"""What ships to a device: the schema, the graph and the backends that run it."""

from demur_runtime.errors import DemurError
from demur_runtime.predictor import Answer, Predictor

__version__ = "0.1.0"
__all__ = ["Answer", "DemurError", "Predictor"]
