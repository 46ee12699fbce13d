"""PNG and JPEG files as arrays of pixels from 0 to 255, read by Pillow."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from demur.data.folders import files_in
from demur_runtime.errors import DemurError

LONGEST_SIDE = 96  # as in MLPerf Tiny's largest images; more would not fit a microcontroller

_SUFFIXES = (".png", ".jpg", ".jpeg")
_FILES_THAT_SHOW_THE_SHAPE = 500


def image_files(paths: Sequence[Path]) -> list[Path]:
    return [file for file in files_in(paths) if file.suffix.lower() in _SUFFIXES]


def usual_shape(files: Sequence[Path]) -> tuple[int, int, int]:
    """The commonest height and width, scaled down to the limit, and 3 channels for colour."""
    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for file in files[:: 1 + len(files) // _FILES_THAT_SHOW_THE_SHAPE]:
        with _opened(file) as image:
            sizes[image.size] += 1
            if channels == 1 and np.ptp(np.asarray(image.convert("RGB")), axis=-1).any():
                channels = 3
    ((size, _),) = sizes.most_common(1)
    width, height = (max(1, round(side * min(1, LONGEST_SIDE / max(size)))) for side in size)
    if len(sizes) > 1 or (width, height) != size:
        warnings.warn(f"the images are resized to {width} wide and {height} high", stacklevel=1)
    return height, width, channels


def read_images(files: Sequence[Path], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Files × height × width × channels."""
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise DemurError(
            f"{files[0]} is an image, and the model takes rows of the shape {shape}; "
            "give it data of the kind that it was trained on"
        )
    pixels = np.empty((len(files), *shape), np.uint8)
    for row, file in zip(pixels, files, strict=True):
        with _opened(file) as image:
            plain = image.convert("RGB" if shape[2] == 3 else "L")
            resized = plain.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
            row[...] = np.asarray(resized).reshape(shape)
    return pixels


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    """Upright, as the camera's note says, and with 8 bits a channel."""
    try:
        with Image.open(file, formats=("PNG", "JPEG")) as image:
            upright = ImageOps.exif_transpose(image)
            is_deep = upright.mode.startswith("I")  # Pillow would clip 16 bits, not scale them
            yield Image.fromarray(np.uint8(np.asarray(upright) >> 8)) if is_deep else upright
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DemurError(
            f"{file} cannot be read as PNG or JPEG ({error}); save it again, or remove it"
        ) from error
