"""Reads a Keras 3 or tf-keras model in memory, TensorFlow Probability's layers included."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from demur.importing.keras_layers import DROPOUTS, VARIATIONAL_LAYERS, add_layer
from demur.importing.keras_walk import MODELS, as_array, kind_of, walk
from demur.importing.limits import UnsupportedError
from demur.importing.original import Original
from demur.importing.values import Value
from demur.importing.variational_layers import class_probabilities, is_distribution, repeated
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError

_VALUES_IN_A_BATCH = 1 << 18


def read_keras(model: Any, name: str | None = None) -> Original:
    if kind_of(model) not in MODELS:
        raise DemurError(
            f"{type(model).__name__} is not a Sequential or functional Keras model; "
            "pass one of those, or wrap any other model with demur.from_sampler"
        )
    name = name or f'model "{model.name}"'
    try:
        shapes, outputs = [tuple(each.shape) for each in model.inputs], model.outputs
    except (AttributeError, TypeError, ValueError):
        raise DemurError(
            f"{name} has no input shape yet, or its layers do not fit that shape; start it with an "
            "Input layer, or call it once"
        ) from None
    if len(shapes) != 1 or len(outputs) != 1 or None in shapes[0][1:] or not shapes[0][1:]:
        raise DemurError(
            f"{name} has the inputs {shapes} and {len(outputs)} outputs; give a model with one "
            "input of a fixed shape and one output, or wrap it with demur.from_sampler"
        )
    return _KerasOriginal(name, model, shapes[0][1:])


class _KerasOriginal(Original):
    def __init__(self, name: str, model: Any, row_shape: tuple[int, ...]) -> None:
        super().__init__(name, row_shape)
        self._model, self._is_variational, self._has_distribution = model, False, False
        self._dropouts: dict[int, bool] = {}  # by a layer's identity, whether it acts in prediction
        output = walk(model, self.builder.input, self._read)
        self.finish(output)
        if self._has_distribution:
            self.ending = self.ending or "softmax"

    def steady_outputs(self, rows: Floats) -> Floats | None:
        return None if self._is_variational else as_array(self._outputs(rows, dropping=()))

    def noisy_outputs(self, rows: Floats, draws: int, all_dropout: bool) -> Floats:
        dropping = [key for key, predicting in self._dropouts.items() if predicting or all_dropout]
        if self._is_variational:
            return repeated(lambda: self._outputs(rows, dropping), draws)
        batches = np.array_split(np.arange(draws), 1 + draws * rows.size // _VALUES_IN_A_BATCH)
        tiled = (np.concatenate([rows] * len(batch)) for batch in batches if len(batch))
        return np.concatenate([as_array(self._outputs(each, dropping)) for each in tiled])

    def _outputs(self, rows: Floats, dropping: Collection[int]) -> Any:
        """Keras 3 can pass one layer's training=True on to the layers after it, where a batch
        normalisation would learn from these rows. Called singly, layers do as they are told.
        """

        def call(layer: Any, arguments: Sequence[Any], keywords: dict[str, Any], _: bool) -> Any:
            if id(layer) in self._dropouts:
                return layer(arguments[0], training=True) if id(layer) in dropping else arguments[0]
            told = {"training": False} if kind_of(layer).startswith("Random") else {}
            result = layer(*arguments, **keywords, **told)
            return class_probabilities(result) if is_distribution(layer) else result

        return walk(self._model, rows, call)

    def _read(
        self, layer: Any, arguments: Sequence[Any], keywords: dict[str, Any], training: bool
    ) -> Any:
        arguments = [*arguments, *keywords.values()]
        with self.reading(f'layer "{layer.name}" ({type(layer).__name__})'):
            if self._has_distribution:
                raise UnsupportedError("follows a distribution, which must be the output")
            if is_distribution(layer):  # the check shows whether it took logits
                self._has_distribution = True
                return arguments[0]
            if kind_of(layer) in DROPOUTS:
                return self._dropout(layer, arguments[0], training)
            self._is_variational |= kind_of(layer) in VARIATIONAL_LAYERS
            return add_layer(self.builder, layer, arguments, training)

    def _dropout(self, layer: Any, x: Value, training: bool) -> Value:
        is_spatial = kind_of(layer) != "Dropout"
        if layer.noise_shape is not None and not is_spatial:
            raise UnsupportedError("has a noise_shape")
        # A subclass may drop whatever it is told, which is a common way to get MC dropout.
        ones = np.ones((2, *x.shape), np.float32)
        self._dropouts[id(layer)] = predicting = training or bool(
            (as_array(layer(ones)) != 1).any()
        )
        axis = 1 if getattr(layer, "data_format", None) == "channels_first" else -1
        x = self.builder.dropout(x.with_axis_moved(axis, -1), layer.rate, predicting, is_spatial)
        return x.with_axis_moved(-1, axis)
