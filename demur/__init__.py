"""Bayesian uncertainty on edge hardware, in one pass."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur.answering.comparing import compare
    from demur.answering.monitoring import monitor
    from demur.data.patients.framing import frame
    from demur.estimators.classifier import BayesianClassifier
    from demur.estimators.regressor import BayesianRegressor
    from demur.explaining.explanation import Explanation, explain
    from demur.explaining.students import explain_student
    from demur.importing import from_keras, from_onnx, from_sampler, from_sklearn, from_tflite
    from demur.model import Model, distill
    from demur.run.run import Run, build, open_run, train
    from demur.sweeping.search import sweep
    from demur_runtime import Answer, DemurError, __version__

__all__ = [
    "Answer",
    "BayesianClassifier",
    "BayesianRegressor",
    "DemurError",
    "Explanation",
    "Model",
    "Run",
    "__version__",
    "build",
    "compare",
    "distill",
    "explain",
    "explain_student",
    "frame",
    "from_keras",
    "from_onnx",
    "from_sampler",
    "from_sklearn",
    "from_tflite",
    "monitor",
    "open_run",
    "sweep",
    "train",
]

# Names load on first use, which keeps the command line quick to start.
_MODULES = {
    "demur.estimators.classifier": ("BayesianClassifier",),
    "demur.answering.comparing": ("compare",),
    "demur.answering.monitoring": ("monitor",),
    "demur.explaining.explanation": ("Explanation", "explain"),
    "demur.explaining.students": ("explain_student",),
    "demur.importing": ("from_keras", "from_onnx", "from_sampler", "from_sklearn", "from_tflite"),
    "demur.model": ("Model", "distill"),
    "demur.data.patients.framing": ("frame",),
    "demur.estimators.regressor": ("BayesianRegressor",),
    "demur.run.run": ("Run", "build", "open_run", "train"),
    "demur.sweeping.search": ("sweep",),
    "demur_runtime": ("Answer", "DemurError", "__version__"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'demur' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
