"""The first stage of a graph: features in the user's units become network inputs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.stored import stored


@stored(
    "encoding",
    "low",
    "high",
    "center",
    "gain",
    "optional",
    "categories",
    "code_columns",
    "marks",
    "spatial_shape",
    "reach",
    "most_pinned",
)
@dataclass(frozen=True, eq=False)
class Encoding:
    """Scaling, missing-value flags, one-hot categories and the range guard.

    Each array has one entry for each column. A table's inputs are laid out as
    `[numeric columns | a flag for each optional column | a slot for each category]`.
    In a window or an image, the columns are the channels, and all are numeric and required.
    """

    low: Floats  # the guard's limits
    high: Floats
    center: Floats  # stands in for a missing value
    gain: Floats  # input = (value - center) * gain, in float32
    optional: Flags  # training saw missing values here, so one is no reason to abstain
    categories: Integers  # how many; 0 for a numeric column
    code_columns: tuple[int, ...] = ()  # numeric columns of a few codes, where a fraction is wrong
    marks: tuple[float, ...] = ()  # numbers that mean "missing" in a numeric column, as NaN does
    spatial_shape: tuple[int, ...] = ()  # (readings,) of a window, (height, width) of an image
    # Values are clipped this many widths of the range beyond the limits. An imported network must
    # give its own label on a row that the guard declines, so it has a wide reach.
    reach: float = 0.0
    # For each channel of a window, how many readings may equal its highest or its lowest one.
    # With more, the channel is frozen or saturated. Empty if that is not watched.
    most_pinned: tuple[int, ...] = ()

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
        if not set(self.code_columns) <= set(self.numeric) or not np.isfinite(self.marks).all():
            raise ValueError("the encoding's code columns or marks are malformed")
        if not (self.reach >= 0 and np.isfinite(self.bounds).all()):
            raise ValueError("the encoding's reach is malformed")
        if self.most_pinned and not (
            self.feature_shape[1:] == (len(self.most_pinned),)
            and all(type(n) is int and 0 < n <= self.spatial_shape[0] for n in self.most_pinned)
        ):
            raise ValueError("the encoding's limits on pinned readings are malformed")
        if self.spatial_shape and (self.width != len(self.numeric) or min(self.spatial_shape) < 1):
            raise ValueError("the channels of a window or an image must be numeric and required")

    @property
    def columns(self) -> int:
        return len(self.low)

    @property
    def width(self) -> int:
        """The number of network inputs at each position."""
        return len(self.input_columns)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (*self.spatial_shape, self.columns)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.spatial_shape, self.width)

    @property
    def size(self) -> int:
        """The number of features in a row."""
        return math.prod(self.feature_shape)

    @property
    def usual_row(self) -> Floats:
        """Features of 1 × size, each at its column's centre."""
        return np.resize(self.center, (1, self.size))

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The float32 ends to which each column is clipped."""
        if not self.reach:
            return self.low, self.high
        beyond = np.maximum(self.high - self.low, 1 / np.abs(self.gain)) * np.float32(self.reach)
        beyond[self.categorical] = 0
        return self.low - beyond, self.high + beyond

    @cached_property
    def whole(self) -> Flags:
        """For each column, whether only whole numbers pass the guard."""
        return (self.categories > 0) | np.isin(np.arange(self.columns), self.code_columns)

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

    @cached_property
    def _along_a_line(self) -> list[Floats]:
        """The centre, gain and bounds for a line of positions. NumPy is slow on 3 at a time."""
        constants = self.center, self.gain, *self.bounds
        return [np.tile(each, (*self.spatial_shape[-1:], 1)) for each in constants]

    def inputs(self, features: Floats) -> Floats:
        """Float32 rows × size to float32 rows × input shape, finite whatever comes in."""
        features = self._shaped(features)
        missing = self.missing(features)
        center, gain, low, high = self._along_a_line
        clipped = np.minimum(np.maximum(np.where(missing, center, features), low), high)
        scaled = (clipped - center) * gain
        if self.spatial_shape:
            return np.asarray(scaled, np.float32)
        one_hot = features[..., self.slot_columns] == self.slot_values
        parts = [scaled[..., self.numeric], missing[..., self.flagged], one_hot]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def values_out_of_range(self, features: Floats) -> Flags:
        """Rows × feature shape: values out of range, unexpectedly missing or no category."""
        features = self._shaped(features)
        known = (features >= self.low) & (features <= self.high)
        known &= ~self.whole | (np.floor(features) == features)
        return np.where(self.missing(features), ~self.optional, ~known)

    def declines(self, features: Floats) -> Flags:
        """For each row, whether the range guard makes it abstain."""
        return np.asarray(self.columns_out_of_range(features).any(axis=1))

    def columns_out_of_range(self, features: Floats) -> Flags:
        """Rows × columns: whether a column, or a channel at any position, is out of range.

        A channel that is frozen or saturated counts as out of range.
        """
        spatial_axes = tuple(range(1, 1 + len(self.spatial_shape)))
        return np.asarray(
            self.values_out_of_range(features).any(axis=spatial_axes) | self.pinned(features)
        )

    def pinned(self, features: Floats) -> Flags:
        """Rows × columns: the channels that are frozen or saturated."""
        if not self.most_pinned:
            return np.zeros((len(features), self.columns), bool)
        return np.asarray(pinned_counts(self._shaped(features)) > self.most_pinned)

    def _shaped(self, features: Floats) -> Floats:
        return features.reshape(len(features), *self.feature_shape)

    def missing(self, features: Floats) -> Flags:
        """For values whose last axis is the columns: NaN, or a mark in a numeric column."""
        missing: Flags = np.isnan(features)
        for mark in self.marks:
            missing |= (features == np.float32(mark)) & (self.categories == 0)
        return missing


def pinned_counts(windows: Floats) -> Integers:
    """Rows × channels: how many readings equal the highest or the lowest, or 0 if one is NaN."""
    signals = np.ascontiguousarray(windows.transpose(0, 2, 1))
    ends = signals.min(axis=2, keepdims=True), signals.max(axis=2, keepdims=True)
    return np.asarray(np.maximum(*(np.count_nonzero(signals == end, axis=2) for end in ends)))
