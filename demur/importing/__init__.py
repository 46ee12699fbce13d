"""Imported networks and samplers as teachers."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from demur.importing.imported_teacher import ImportedTeacher
from demur.importing.keras_model import read_keras
from demur.importing.network import ImportedNetwork
from demur.importing.original import Original
from demur.importing.sampler import ImportedSampler
from demur.settings import validated
from demur_runtime.errors import DemurError
from demur_runtime.schema import Label
from demur_train.settings import TeacherSettings

__all__ = [
    "ImportedTeacher",
    "from_keras",
    "from_onnx",
    "from_sampler",
    "from_sklearn",
    "from_tflite",
    "load_network",
]

Place = str | os.PathLike[str]

# By a file's suffix. Each is imported on first use, since it loads LiteRT, TensorFlow or ONNX.
_READERS = {
    ".tflite": "tflite_model:read_tflite",
    **dict.fromkeys((".keras", ".h5", ".hdf5"), "keras_file:read_keras_file"),
    ".onnx": "onnx_model:read_onnx",
}


def from_tflite(
    model: Any, *, classes: Iterable[Label] | None = None, columns: Iterable[str] | None = None
) -> ImportedNetwork:
    """A `.tflite` file's path or its bytes, float or int8. A list of them is an ensemble.

    `classes` names the outputs and `columns` the inputs, in the network's order.
    """
    return ImportedNetwork([_read(".tflite", each) for each in _listed(model)], classes, columns)


def from_keras(
    model: Any, *, classes: Iterable[Label] | None = None, columns: Iterable[str] | None = None
) -> ImportedNetwork:
    """A Keras 3 or tf-keras model, or the path of one. A list of them is an ensemble.

    `classes` names the outputs and `columns` the inputs, in the network's order.
    """
    originals = [
        _read(".keras", Path(each)) if isinstance(each, str | os.PathLike) else read_keras(each)
        for each in _listed(model)
    ]
    return ImportedNetwork(originals, classes, columns)


def from_onnx(
    model: Any, *, classes: Iterable[Label] | None = None, columns: Iterable[str] | None = None
) -> ImportedNetwork:
    """An ONNX file's path, its bytes or a `ModelProto`. A list of them is an ensemble.

    `classes` names the outputs and `columns` the inputs, in the network's order.
    """
    return ImportedNetwork([_read(".onnx", each) for each in _listed(model)], classes, columns)


def from_sklearn(
    model: Any, *, classes: Iterable[Label] | None = None, columns: Iterable[str] | None = None
) -> ImportedNetwork:
    """A fitted `MLPClassifier` or `MLPRegressor`, alone or after scalers. A list is an ensemble.

    The classes, and the columns' names if it has any, are by default the model's own.
    """
    from demur.importing.sklearn_model import read_sklearn

    originals = [read_sklearn(each) for each in _listed(model)]
    for first in _listed(model)[:1]:
        classes = getattr(first, "classes_", None) if classes is None else classes
        columns = getattr(first, "feature_names_in_", None) if columns is None else columns
    return ImportedNetwork(originals, classes, columns)


def from_sampler(
    function: Callable[..., Any],
    *,
    classes: Iterable[Label] | None = None,
    columns: Iterable[str] | None = None,
    hidden: Sequence[int] | None = None,
) -> ImportedSampler:
    """Any `function(X)`, `function(X, n)` or `function(X, n, seed)` that samples probabilities.

    It returns samples × rows × classes, or one sample of rows × classes. `hidden` is the shape
    of the classifier that is distilled from it.
    """
    shape = validated(TeacherSettings, {} if hidden is None else {"hidden": hidden}).hidden
    return ImportedSampler(function, shape, classes, columns)


def load_network(
    paths: Place | Sequence[Place], classes: Sequence[Label] = (), laplace: bool = False
) -> ImportedNetwork:
    """The network in a file, or the ensemble of several. `laplace` sets its own noise aside."""
    originals = []
    for path in map(Path, _listed(paths)):
        if path.suffix.lower() not in _READERS:
            raise DemurError(
                f"{path} is not a network that demur reads; give a .tflite, .keras, .h5 or .onnx "
                "file (torch.onnx.export writes one from PyTorch)"
            )
        originals.append(_read(path.suffix.lower(), path))
    return ImportedNetwork(originals, classes or None, None, laplace)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _read(suffix: str, model: Any) -> Original:
    original: Original = resolve_name(f"{__name__}.{_READERS[suffix]}")(model)
    return original
