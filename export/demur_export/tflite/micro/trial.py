"""Rows with the outputs that a TFLite file must give, on this machine or on a board."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from demur_export.reference_rows import edge_rows, ordinary_rows, range_rows
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph.encoding import Encoding

_ABSTAIN = 2  # the place of that output in every file
_MOST_ROWS, _FEWEST_ROWS, _MOST_INPUTS = 12, 2, 4096  # a self-test has to fit in flash


class Trial(NamedTuple):
    inputs: Sequence[NDArray[Any]]
    outputs: dict[int, NDArray[Any]]  # by their place in the file
    allowed: Sequence[float]  # how far each may be off

    def passed(self, outputs: Sequence[NDArray[Any]]) -> Flags:
        """For each row, whether a runtime's outputs are right."""
        passed = np.ones(len(self.inputs[0]), bool)
        for (index, wanted), allowed in zip(self.outputs.items(), self.allowed, strict=True):
            errors = np.abs(outputs[index].astype(np.float64) - wanted)
            passed &= (errors <= allowed).reshape(len(passed), -1).all(axis=1)
        return passed

    def on_rows(self, rows: Flags | Integers) -> Self:
        outputs = {index: each[rows] for index, each in self.outputs.items()}
        return self._replace(inputs=[each[rows] for each in self.inputs], outputs=outputs)

    def varied(self) -> Self:
        """A few of the rows, taking turns among the abstentions and the labels."""
        labels = sum(each for each in self.outputs.values() if each.dtype == np.int32)
        kinds = 2 * labels + self.outputs[_ABSTAIN].ravel()
        turns = np.tril(kinds[:, None] == kinds).sum(axis=1)
        count = np.clip(_MOST_INPUTS // self.inputs[0][0].size, _FEWEST_ROWS, _MOST_ROWS)
        return self.on_rows(np.lexsort((kinds, turns))[:count])

    def words(self) -> list[NDArray[Any]]:
        """The inputs as rows of whole numbers, with floats as their bits."""
        return [_words(each) for each in self.inputs]

    def limits(self) -> dict[int, list[NDArray[Any]]]:
        """Each output's least and most, likewise. The bits of a float rise with its size."""
        limits = {}
        for (index, wanted), allowed in zip(self.outputs.items(), self.allowed, strict=True):
            bounds = np.iinfo(wanted.dtype) if wanted.dtype.kind == "i" else None
            least, most = (bounds.min, bounds.max) if bounds else (0, np.inf)
            size = wanted if bounds else np.abs(wanted)
            ends = [np.clip(size + side * float(allowed), least, most) for side in (-1, 1)]
            ends = ends if bounds else [np.where(wanted < 0, -each, each) for each in ends]
            limits[index] = [_words(each.astype(wanted.dtype)) for each in ends]
        return limits


def self_test_rows(encoding: Encoding) -> Floats:
    """Synthetic rows to choose a self-test from: ordinary, unusual and refused ones."""
    parts = ordinary_rows(encoding, 48), range_rows(encoding, 24), edge_rows(encoding, columns=1)
    return np.random.default_rng(0).permutation(np.concatenate(parts))


def _words(array: NDArray[Any]) -> NDArray[Any]:
    words = {"f": np.uint32, "b": np.uint8}.get(array.dtype.kind, array.dtype)
    return np.ascontiguousarray(array).view(words).reshape(len(array), -1)
