"""Opens `.keras` and `.h5` files without running anything in them.

Keras's own loader imports and calls what a file names. Here only known layers are built, from
options that are plain values, and Keras is left to fill in the weights.
"""

import json
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from demur.importing.keras_model import MODELS, PLAIN_LAYERS, read_keras
from demur.importing.reading import Reading, first_line, refusal
from demur.importing.variational_layers import VARIATIONAL_LAYERS
from demur_runtime.errors import DemurError
from demur_train.quiet_tensorflow import quietly

_ACTIVATIONS = ("linear", "relu", "softmax", "log_softmax", "sigmoid")
_ARCHIVED_WEIGHTS = "model.weights.h5"
_UNREADABLE = (AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError,
               zipfile.BadZipFile)  # fmt: skip


def read_keras_file(path: Path) -> Reading:
    if not path.is_file():
        raise DemurError(f"there is no file {path}; check the network's path")
    try:
        config, version = _description(path)
        with quietly():
            keras = import_module("tf_keras" if version.startswith("2") else "keras")
            model = _Builder(keras, str(path)).model(config, None)
            model.load_weights(str(path))
    except DemurError:
        raise
    except _UNREADABLE as error:
        raise DemurError(
            f"{path} is not a whole Keras model ({first_line(error)}); write it with model.save"
        ) from error
    return read_keras(model, str(path))


def _description(path: Path) -> tuple[dict[str, Any], str]:
    """The model's configuration, and the version of Keras that wrote it."""
    if not zipfile.is_zipfile(path):
        with h5py.File(path) as file:
            _require_self_contained(file)
            return json.loads(file.attrs["model_config"]), str(file.attrs["keras_version"])
    with zipfile.ZipFile(path) as archive:
        with archive.open(_ARCHIVED_WEIGHTS) as weights, h5py.File(weights) as file:
            _require_self_contained(file)
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        return json.loads(archive.read("config.json")), version


def _require_self_contained(file: Any) -> None:
    """HDF5 can take its data from any other file, which would end up in an exported model."""

    def points_outside(name: str, link: Any) -> bool | None:
        if not isinstance(link, h5py.HardLink):
            return True
        item = file[name]
        return (isinstance(item, h5py.Dataset) and bool(item.external or item.is_virtual)) or None

    if file.visititems_links(points_outside):
        raise ValueError("its weights link to other places")


class _Builder:
    def __init__(self, keras: Any, name: str) -> None:
        self.keras, self.name = keras, name

    def model(self, entry: dict[str, Any], shape: tuple[int, ...] | None) -> Any:
        kind = "Functional" if entry["class_name"] == "Model" else entry["class_name"]
        if kind not in MODELS:
            raise self._holds_code(f"the model ({kind})")
        entries = entry["config"]["layers"]
        for each in entries:
            self._require_known(each)
        first = entries[0]["config"]
        known = first.get("batch_shape") or first.get("batch_input_shape")
        shape = shape or tuple((known or entry["build_config"]["input_shape"])[1:])
        value = start = self.keras.Input(shape)
        layers, previous = [], None
        for each in entries:
            calls = each.get("inbound_nodes") or [[]]
            if each["class_name"] != "InputLayer":
                nested = each["class_name"] in MODELS
                layers.append(self.model(each, value.shape[1:]) if nested else self._layer(each))
                if kind == "Functional" and (len(calls) > 1 or _source(calls[0]) != previous):
                    raise refusal(self.name, _described(each), "is shared or on a branch")
                value = layers[-1](value, **({"training": True} if _training(calls[0]) else {}))
            previous = each["config"]["name"]
        name = entry["config"]["name"]
        if kind == "Sequential":
            return self.keras.Sequential([self.keras.Input(shape), *layers], name=name)
        if np.size(entry["config"]["output_layers"]) != 3:  # a layer, its call and its output
            raise refusal(self.name, f'model "{name}"', "has several outputs")
        return self.keras.Model(start, value, name=name)

    def _require_known(self, entry: dict[str, Any]) -> None:
        kind = entry["class_name"]
        if kind in VARIATIONAL_LAYERS or entry.get("registered_name") not in (None, *MODELS):
            raise self._holds_code(_described(entry))
        if kind not in (*PLAIN_LAYERS, *MODELS):
            raise refusal(self.name, _described(entry), "is not supported")

    def _layer(self, entry: dict[str, Any]) -> Any:
        kind, config = entry["class_name"], entry["config"]
        options = {name: _plain(config[name]) for name in PLAIN_LAYERS[kind] if name in config}
        activation = options.get("activation", "linear")
        if activation not in _ACTIVATIONS:
            shown = activation if isinstance(activation, str) else "of its own"
            raise refusal(self.name, _described(entry), f"has the activation {shown}")
        layer = getattr(self.keras.layers, kind)
        return layer(name=config["name"], trainable=config.get("trainable", True), **options)

    def _holds_code(self, layer: str) -> DemurError:
        return DemurError(
            f"{self.name}: {layer} is defined by Python code, and demur runs none from a file; "
            "load the model yourself and pass it to demur.from_keras"
        )


def _described(entry: dict[str, Any]) -> str:
    return f'layer "{entry["config"].get("name")}" ({entry["class_name"]})'


def _plain(option: Any) -> Any:
    """An option without the wrapper in which Keras stores a tuple or an array."""
    if isinstance(option, dict) and option.get("class_name") == "__tuple__":
        return option.get("items") or option["config"]["value"]
    if isinstance(option, dict) and option.get("class_name") in ("__numpy__", "__tensor__"):
        return option["config"]["value"]
    return option


def _source(call: Any) -> Any:
    """The name of the layer whose output a call takes, as Keras 3 or Keras 2 records it."""
    return call["args"][0]["config"]["keras_history"][0] if isinstance(call, dict) else call[0][0]


def _training(call: Any) -> bool:
    keywords = call["kwargs"] if isinstance(call, dict) else call[0][3] if call else {}
    return keywords.get("training") is True
