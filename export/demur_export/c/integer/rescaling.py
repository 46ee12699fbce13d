"""TFLite's requantisation of a sum, as one multiplication and one shift with the same result.

For 8 bits TFLite rounds twice, but nested floors of integers are one floor. So with
`t = sum << left`, its code is exactly

    (((t * multiplier) >> 32) + offset - (nudge if t < 0 else 0)) >> shift

before saturation. The offset holds both halves that round, and the zero point. The nudge sends
negative ties away from zero, and is not needed where negative results saturate anyway.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Integers
from demur_runtime.graph.quantization import Multiplier, Quantization


class Rescaling(NamedTuple):
    """Each array has an entry for each output channel."""

    left: Integers
    multiplier: Integers
    offset: Integers
    shift: Integers
    nudge: int  # 0, or a power of two

    @property
    def shared_shift(self) -> int:
        """The shift, if all channels have the same; else 0."""
        return int(self.shift[0]) if np.ptp(self.shift) == 0 else 0

    @property
    def shared_offset(self) -> int:
        """The offset, if all channels have the same shift and that only rounds; else 0."""
        half = 1 << self.shared_shift >> 1
        return half if (self.offset == half).all() else 0

    def records(self, always_offset: bool = False) -> Integers:
        """Channels × the numbers that a kernel reads for each, which are those not shared."""
        offsets = [] if self.shared_offset and not always_offset else [self.offset]
        shifts = [] if self.shared_shift else [self.shift]
        return np.column_stack([self.multiplier, *offsets, *shifts])


class Sums(NamedTuple):
    """What is known of a layer's sums before it runs, for each output channel."""

    multiplier: Multiplier
    reach: Integers  # the largest size, for any input
    result: Quantization
    relu: bool

    @property
    def lowest(self) -> int:
        return self.result.zero_point if self.relu else self.result.lowest

    def rescaling(self, left: Integers | int | None = None) -> Rescaling | None:
        """With that shift of the sums, or the least that will do. None if 32 bits are too few."""
        least = self._least_left
        lefts = np.broadcast_to(least.max() if left is None else left, least.shape)
        shift = self._shift_without_left + lefts
        # The offset must stay below 2**30, as the product does.
        longest = 22 if self.result.bits == 8 else 30
        if ((lefts < least) | (shift > longest) | (self.reach >= 2.0 ** (31 - lefts))).any():
            return None
        if self.result.bits == 16:
            # The significand has 16 bits to spare, which take up what the shifts differ by.
            spent = shift - shift.min() if np.ptp(shift) <= 16 else 0 * shift
            significand, shift = self.multiplier.short_significand << 16 - spent, shift - spent
            return Rescaling(lefts, significand, 1 << shift - 1, shift, nudge=0)
        right = np.maximum(-self.multiplier.shift, 0)
        signed = self.lowest < self.result.zero_point
        if signed and (np.ptp(lefts) or not right.all()):
            return None
        fraction = shift - right  # the bits that the product has below TFLite's first rounding
        halves = (1 << fraction - 1) + ((1 << right) >> 1 << fraction)
        offset = halves + (self.result.zero_point << shift)
        nudge = 1 << int(fraction[0]) if signed else 0
        return Rescaling(lefts, self.multiplier.significand, offset, shift, nudge)

    def rescalings_in_weights(self, peaks: Integers) -> Iterator[Rescaling]:
        """Those whose `left` fits into 16-bit weights of these sizes; a shared shift first."""
        shared = (self._shift_without_left + self._least_left).max()
        # Rounded up, the shift is often another layer's too, and the two then share a kernel.
        lefts = [shift - self._shift_without_left for shift in (shared + -shared % 4, shared)]
        for left in (*lefts, None):
            if (found := self.rescaling(left)) and (peaks << found.left < 2**15).all():
                yield found

    @property
    def _shift_without_left(self) -> Integers:
        return -self.multiplier.shift.astype(np.int64) - 1

    @property
    def _least_left(self) -> Integers:
        if self.result.bits == 16:
            return np.maximum(1 - self._shift_without_left, 0)
        return 2 + np.maximum(self.multiplier.shift.astype(np.int64), 0)
