"""The geometry that convolution and pooling share."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from demur_runtime.arrays import Floats

Pair = tuple[int, int]  # along the height, and along the width
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)

NO_PADDING: Padding = ((0, 0), (0, 0))


def same_padding(
    shape: tuple[int, ...], size: Pair, stride: Pair, dilation: Pair = (1, 1)
) -> Padding:
    """TensorFlow's `SAME` for a value of this shape: an odd row or column goes at the end."""

    def along(axis: int) -> Pair:
        reach = (size[axis] - 1) * dilation[axis] + 1
        total = max(reach - 1 - (shape[axis] - 1) % stride[axis], 0)
        return total // 2, total - total // 2

    return along(0), along(1)


def patches(
    image: Floats,
    size: Pair,
    stride: Pair,
    padding: Padding,
    dilation: Pair = (1, 1),
    fill: float = 0.0,
) -> Floats:
    """A view of rows × output height × output width × kernel height × kernel width × channels."""
    if image.ndim != 4 or min(*size, *stride, *dilation) < 1:
        raise ValueError("a kernel needs height × width × channels, and sizes of 1 or more")
    if padding != NO_PADDING:
        image = np.pad(image, ((0, 0), *padding, (0, 0)), constant_values=fill)
    reach = tuple((size[axis] - 1) * dilation[axis] + 1 for axis in (0, 1))
    if reach[0] > image.shape[1] or reach[1] > image.shape[2]:
        raise ValueError("a kernel is larger than its padded input")
    view = np.moveaxis(sliding_window_view(image, reach, axis=(1, 2)), 3, -1)
    return view[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def taps(
    image: Floats,
    size: Pair,
    stride: Pair,
    padding: Padding,
    dilation: Pair = (1, 1),
    fill: float = 0.0,
) -> list[Floats]:
    """For each place in a kernel, row by row, a view of what it reads at every output position."""
    seen = patches(image, size, stride, padding, dilation, fill)
    return [seen[:, :, :, top, left] for top, left in np.ndindex(size)]
