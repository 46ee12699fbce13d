"""Opens `.keras` and `.h5` files without running anything in them.

Keras's own loader imports and calls what a file names. So it gets a copy of the file, whose
configuration names only known layers and activations, and whose other options are plain values.
"""

import io
import json
import math
import shutil
import tempfile
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py

from demur.importing import keras_layers, limits
from demur.importing.keras_model import read_keras
from demur.importing.keras_walk import MODELS
from demur.importing.limits import UnsupportedError, refusal
from demur.importing.original import Original
from demur.importing.trial import require_survivable
from demur_runtime.errors import DemurError
from demur_train.training.quiet_tensorflow import quietly

_WEIGHTS, _CONFIG, _METADATA = "model.weights.h5", "config.json", "metadata.json"
_MODELS = (*MODELS, "Model")
_LAYERS = {*keras_layers.LAYERS, *keras_layers.DROPOUTS, *keras_layers.ARITHMETIC, "InputLayer"}
_LAYERS = (_LAYERS | {"TFOpLambda", *_MODELS}) - set(keras_layers.VARIATIONAL_LAYERS)
_WRAPPERS = ("__tuple__", "__numpy__", "__tensor__", "__keras_tensor__", "TensorShape")
_FOR_TRAINING = ("regularizer", "constraint", "compile_config")
_LONGEST_CONFIG = 5000 * limits.MOST_OPERATIONS  # a layer takes about 1,000 bytes
_INITIALIZER = "CountedZeros"
_MODULES = (
    *("keras", "keras.src.ops.numpy", "keras.src.models.functional"),
    *(
        f"{package}.{module}"
        for package in ("keras", "keras.src", "tf_keras.src")
        for module in ("engine.functional", "layers.core.tf_op_layer")
    ),
)


def read_keras_file(path: Path) -> Original:
    limits.require_file(path)
    with limits.as_damage(f"{path} is not a whole Keras model", "write it with model.save"):
        with tempfile.TemporaryDirectory(prefix="demur-") as folder, quietly():
            write = _copy_archive if zipfile.is_zipfile(path) else _copy_h5
            copy, version = write(path, Path(folder))
            keras = import_module("tf_keras" if version.startswith("2") else "keras")
            with keras.utils.custom_object_scope({_INITIALIZER: _counting(keras, path)}):
                model = keras.models.load_model(str(copy), compile=False)
        return read_keras(model, str(path))


def _counting(keras: Any, path: Path) -> type:
    """An initialiser that stops Keras before it makes more weights than the limit."""
    sizes = []

    class CountedZeros(keras.initializers.Zeros):  # type: ignore[misc]
        def __call__(self, shape: Any, dtype: Any = None, **_: Any) -> Any:
            sizes.append(math.prod(shape))
            limits.require_within(str(path), sum(sizes), limits.MOST_WEIGHTS, "weights")
            return super().__call__(shape, dtype)

    return CountedZeros


def _copy_h5(path: Path, folder: Path) -> tuple[Path, str]:
    _require_sound(path.read_bytes(), path)
    with h5py.File(shutil.copyfile(path, copy := folder / "model.h5"), "r+") as file:
        config = _cleaned_model(file.attrs["model_config"], path)
        file.attrs["model_config"], version = json.dumps(config), file.attrs["keras_version"]
    return copy, version.decode() if isinstance(version, bytes) else version


def _copy_archive(path: Path, folder: Path) -> tuple[Path, str]:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.require_within(str(path), size, limits.MOST_FILE_BYTES, "bytes")
        _require_sound(archive.read(_WEIGHTS), path)
        with zipfile.ZipFile(copy := folder / "model.keras", "w") as cleaned:
            config = _cleaned_model(archive.read(_CONFIG), path)
            cleaned.writestr(_CONFIG, json.dumps(config))
            for name in (_WEIGHTS, _METADATA):
                cleaned.writestr(name, archive.read(name))
        return copy, json.loads(archive.read(_METADATA))["keras_version"]


def _require_sound(content: bytes, path: Path) -> None:
    """HDF5 can take its data from any other file, which would end up in an exported model."""
    require_survivable("HDF5", content)
    with h5py.File(io.BytesIO(content)) as file:
        file.visit_links((names := list[str]()).append)
        for name in names:
            if not isinstance(file.get(name, getlink=True), h5py.HardLink):
                raise ValueError("its weights link to other places")
            if isinstance(item := file[name], h5py.Dataset):
                limits.require_within(str(path), item.size or 0, limits.MOST_WEIGHTS, "weights")
                if item.external or item.is_virtual:
                    raise ValueError("its weights link to other places")


def _cleaned_model(text: str | bytes, path: Path) -> dict[str, Any]:
    limits.require_within(str(path), len(text), _LONGEST_CONFIG, "bytes of configuration")
    config = _cleaned_layer(json.loads(text), path)
    cleaned = json.dumps(config)
    layers = sum(cleaned.count(f'"class_name": "{kind}"') for kind in _LAYERS)
    limits.require_within(str(path), layers, limits.MOST_OPERATIONS, "layers")
    return config


def _cleaned_layer(entry: dict[str, Any], path: Path) -> dict[str, Any]:
    kind, config = entry["class_name"], entry["config"]
    described = f'layer "{config.get("name") if isinstance(config, dict) else ""}" ({kind})'
    is_own = entry.get("registered_name") not in (None, kind) or entry.get("module", "") is None
    try:
        if is_own or kind not in _LAYERS:
            is_keras = hasattr(import_module("keras").layers, kind) and kind != "Lambda"
            if is_keras and not is_own:
                raise UnsupportedError("is not supported")
            raise DemurError(
                f"{path}: {described} is defined by Python code, and demur runs none from a "
                "file; load the model yourself and pass it to demur.from_keras"
            )
        if kind == "TFOpLambda" and config["function"] not in keras_layers.ARITHMETIC:
            raise UnsupportedError(f"calls {config['function']}")
        cleaned = _cleaned_options(entry, path)
        if kind in _MODELS and isinstance(config, dict):
            _require_wired(config["layers"])
    except UnsupportedError as error:
        raise refusal(str(path), described, error) from None
    if "module" in entry:
        cleaned["module"] = entry["module"] if entry["module"] in _MODULES else "keras.layers"
    return cleaned


def _require_wired(layers: list[dict[str, Any]]) -> None:
    """Keras 2 waits for ever if a layer reads a call that is never made, or its own result."""
    named = [each for each in layers if "name" in each]  # those of a Sequential are not
    waiting = {each["name"]: [*each["inbound_nodes"]] for each in named}
    made = {each["name"]: int(each["class_name"] in ("InputLayer", *_MODELS)) for each in named}

    def is_ready(call: Any) -> bool:
        match call:
            case [str(name), int(number), *rest] if name in made:
                return 0 <= number < made[name] and is_ready(rest)
            case list() | dict():
                return all(map(is_ready, call.values() if isinstance(call, dict) else call))
        return True

    while any(waiting.values()):
        if not (ready := [name for name, calls in waiting.items() if calls and is_ready(calls[0])]):
            raise ValueError(f'no layer gives "{next(filter(waiting.get, waiting))}" its input')
        for name in ready:
            made[name] += 1
            del waiting[name][0]


def _cleaned_options(options: dict[str, Any], path: Path) -> dict[str, Any]:
    """A policy of precision goes with the options for training, so all layers are float32."""
    return {
        key: _cleaned_option(key, each, path)
        for key, each in options.items()
        if not key.endswith((*_FOR_TRAINING, "module"))
        and not (key == "dtype" and isinstance(each, dict))
    }


def _cleaned_option(key: str, value: Any, path: Path) -> Any:
    if key.endswith("initializer"):
        return {"class_name": _INITIALIZER, "config": {}, "registered_name": _INITIALIZER}
    return _activation(value, path) if key == "activation" else _cleaned(value, path)


def _cleaned(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_cleaned(each, path) for each in value]
    if not isinstance(value, dict):
        return value
    is_object = value.get("class_name", _WRAPPERS[0]) not in _WRAPPERS
    return _cleaned_layer(value, path) if is_object else _cleaned_options(value, path)


def _activation(given: Any, path: Path) -> Any:
    """A function such as `tf.nn.relu` is stored with its module, and becomes Keras's own."""
    if isinstance(given, dict):
        if given["class_name"] != "function":
            return _cleaned_layer(given, path)
        given = given["config"]
    return given and keras_layers.activation_name(str(given))
