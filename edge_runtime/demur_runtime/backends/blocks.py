"""Feeds a stock runtime in blocks, since it keeps every intermediate value for every row."""

from abc import ABC, abstractmethod

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import Outputs


class BlockBackend(ABC):
    classes: int
    block_rows = 256

    @abstractmethod
    def run_block(self, features: Floats) -> Outputs:
        """The outputs for 1 to `block_rows` rows."""

    def __call__(self, features: Floats) -> Outputs:
        rows = len(features)
        if 0 < rows <= self.block_rows:
            return self.run_block(features)
        shape = (rows, self.classes)
        outputs = Outputs(
            np.empty(shape, np.float32), np.empty(shape, np.float32), np.empty(rows, bool)
        )
        for start in range(0, rows, self.block_rows):
            # The last block overlaps the one before, so that no tensor has to change its size.
            first = min(start, rows - self.block_rows)
            block = slice(first, first + self.block_rows)
            for whole, part in zip(outputs, self.run_block(features[block]), strict=True):
                whole[block] = part
        return outputs
