"""Feeds a stock runtime in blocks, since it keeps every intermediate value for every row."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import Outputs
from demur_runtime.graph.members import MEMBER_PROBABILITY

_INTERVAL = ("value", "low", "high")
_FEATURES_IN_A_BLOCK = 1 << 18  # a megabyte, so that a block of images stays small


class BlockBackend(ABC):
    block_rows = 256

    @abstractmethod
    def run_block(self, features: Floats) -> Outputs:
        """The outputs for 1 to `block_rows` rows."""

    def __call__(self, features: Floats) -> Outputs:
        rows = len(features)
        if 0 < rows <= self.block_rows:
            return self.run_block(features)
        if rows == 0:  # a runtime needs a row to show the outputs' shapes
            parts = [self.run_block(np.zeros((1, features.shape[1]), np.float32))]
            known = 1
        else:  # the last block overlaps the one before, so that no tensor has to change its size
            step = self.block_rows
            starts = [*range(0, rows - step, step), rows - step]
            parts = [self.run_block(features[start : start + step]) for start in starts]
            known = -rows % step
        joined: list[Any] = [
            None if last is None else np.concatenate([*earlier, last[known:]])
            for *earlier, last in zip(*parts, strict=True)
        ]
        return Outputs(*joined)


class FloatFileBackend(BlockBackend):
    """Runs a float ONNX or TFLite file, whose `features` have the network's own shape."""

    def __init__(self, feature_shape: Sequence[int], outputs: Sequence[str]) -> None:
        self._shape, self._is_regression = (-1, *feature_shape), "value" in outputs
        self._names = [name for name in (*_INTERVAL, *Outputs._fields) if name in outputs]
        self.block_rows = min(self.block_rows, _FEATURES_IN_A_BLOCK // math.prod(feature_shape) + 1)

    @abstractmethod
    def ports(self, names: Sequence[str], features: Floats) -> list[NDArray[Any]]:
        """The named outputs for one block of features in the file's shape."""

    def run_block(self, features: Floats) -> Outputs:
        shaped = features.reshape(self._shape) if len(self._shape) > 2 else features
        ports = self.ports(self._names, shaped)
        if self._is_regression:
            return Outputs(np.column_stack(ports[:3]), ports[3][:, None], *ports[4:])
        return Outputs(*ports)

    def member_probabilities(self, features: Floats) -> Floats:
        return np.concatenate(self._in_blocks(MEMBER_PROBABILITY, features), axis=1)

    def labels(self, features: Floats) -> Integers:
        """The output `label`, which the files of format 1 lack."""
        return np.concatenate(self._in_blocks("label", features))

    def _in_blocks(self, name: str, features: Floats) -> list[NDArray[Any]]:
        blocks = np.split(features, range(self.block_rows, len(features), self.block_rows))
        return [self.ports([name], rows.reshape(self._shape))[0] for rows in blocks]
