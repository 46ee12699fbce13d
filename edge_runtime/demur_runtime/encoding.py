"""The first stage of a graph: features in the user's units become network inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur_runtime.arrays import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class Encoding:
    """Scaling, missing-value flags, one-hot categories and the range guard.

    Each field has one entry for each column. The inputs are laid out as
    `[numeric columns | a flag for each optional column | a slot for each category]`.
    """

    low: Floats  # the guard's limits, to which values are also clipped
    high: Floats
    center: Floats  # stands in for a missing value
    gain: Floats  # input = (value - center) * gain, in float32
    optional: Flags  # training saw gaps here, so a gap is no reason to abstain
    categories: Integers  # how many; 0 for a numeric column

    def __post_init__(self) -> None:
        floats = (self.low, self.high, self.center, self.gain)
        if {each.shape for each in (*floats, self.optional, self.categories)} != {(self.columns,)}:
            raise ValueError("the encoding's arrays differ in length")
        if any(each.dtype != np.float32 or not np.isfinite(each).all() for each in floats):
            raise ValueError("the encoding's constants must be finite float32")
        if self.optional.dtype != bool or self.categories.dtype.kind != "i":
            raise ValueError("the encoding's flags or counts have the wrong type")
        if (self.categories < 0).any():
            raise ValueError("the encoding has a negative number of categories")

    @property
    def columns(self) -> int:
        return len(self.low)

    @property
    def width(self) -> int:
        """The number of network inputs."""
        return len(self.input_columns)

    @cached_property
    def numeric(self) -> Integers:
        return np.flatnonzero(self.categories == 0)

    @cached_property
    def categorical(self) -> Integers:
        return np.flatnonzero(self.categories)

    @cached_property
    def flagged(self) -> Integers:
        return np.flatnonzero(self.optional)

    @cached_property
    def slot_columns(self) -> Integers:
        """For each one-hot slot, its column."""
        return np.repeat(np.arange(self.columns), self.categories)

    @cached_property
    def slot_values(self) -> Floats:
        """For each one-hot slot, the category index that sets it."""
        return np.concatenate([np.arange(count, dtype=np.float32) for count in self.categories])

    @cached_property
    def input_columns(self) -> Integers:
        """For each network input, the column that it comes from."""
        return np.concatenate([self.numeric, self.flagged, self.slot_columns])

    def inputs(self, features: Floats) -> Floats:
        """Float32 rows × columns to float32 rows × width, finite whatever comes in."""
        missing = np.isnan(features)
        clipped = np.clip(np.where(missing, self.center, features), self.low, self.high)
        scaled = (clipped - self.center) * self.gain
        one_hot = features[:, self.slot_columns] == self.slot_values
        parts = [scaled[:, self.numeric], missing[:, self.flagged], one_hot]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def strays(self, features: Floats) -> Flags:
        """Rows × columns: values that are out of range, unexpectedly missing or no category."""
        known = (features >= self.low) & (features <= self.high)
        known &= (self.categories == 0) | (np.floor(features) == features)
        strays: Flags = ~(known | (np.isnan(features) & self.optional))
        return strays
