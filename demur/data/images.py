"""Image files as arrays of pixels from 0 to 255, read by Pillow."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageChops, ImageOps

from demur.data.folders import files_in
from demur_runtime.errors import DemurError

LONGEST_SIDE = 96  # as in MLPerf Tiny's largest images; more would not fit a microcontroller

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM")
# The second line's are refused when they are read, so that no image is left out without a word.
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".pgm", ".ppm",
             ".tif", ".tiff", ".gif", ".heic", ".avif")  # fmt: skip
_FILES_THAT_SHOW_THE_SHAPE = 500
_LONGEST_SIDE_IN_A_FILE = 65_535  # as in JPEG; resizing a longer strip can take gigabytes
_ORIENTATION = ExifTags.Base.Orientation


def image_files(paths: Sequence[Path]) -> list[Path]:
    return [file for file in files_in(paths) if file.suffix.lower() in _SUFFIXES]


def usual_shape(files: Sequence[Path]) -> tuple[int, int, int]:
    """The commonest height and width, scaled down to the limit, and 3 channels for colour."""
    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for file in files[:: 1 + len(files) // _FILES_THAT_SHOW_THE_SHAPE]:
        with _opened(file) as image:
            is_turned = image.getexif().get(_ORIENTATION, 1) > 4  # by a quarter
            sizes[(image.height, image.width) if is_turned else image.size] += 1
            if channels == 1 and Image.getmodebase(image.mode) != "L":
                channels = 3 if _has_colour(image) else 1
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
            plain = _upright(image, "RGB" if shape[2] == 3 else "L", max(shape[:2]))
            resized = plain.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
            row[...] = np.asarray(resized).reshape(shape)
    return pixels


def _has_colour(image: Image.Image) -> bool:
    """At the size that a model sees, which spares two more copies of a large image."""
    colours = _upright(image, "RGB", LONGEST_SIDE)
    colours.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BILINEAR)
    grey = Image.merge("RGB", [colours.getchannel(0)] * 3)
    return ImageChops.difference(colours, grey).getbbox() is not None


def _upright(image: Image.Image, mode: str, side: int) -> Image.Image:
    """As the camera's note says, and with 8 bits a channel, for resizing to at most `side`."""
    image.draft(None, (2 * side, 2 * side))  # a JPEG is decoded at down to an eighth of its size
    orientation = image.getexif().get(_ORIENTATION, 1)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
        image = Image.fromarray(np.uint8(np.asarray(image) >> 8))
    image = image.convert(mode)
    image.info.clear()  # or Pillow would write the camera's notes anew, and fail on an odd one
    image.getexif()[_ORIENTATION] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        # Pillow warns of large images and of odd notes, and reads both.
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            if max(image.size) > _LONGEST_SIDE_IN_A_FILE:
                raise DemurError(
                    f"{file} is {image.width:,} by {image.height:,} pixels, and the limit for a "
                    f"side is {_LONGEST_SIDE_IN_A_FILE:,}; scale it down"
                )
            yield image
    except Image.DecompressionBombError as error:
        raise DemurError(
            f"{file} has more than the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; "
            "scale it down"
        ) from error
    except DemurError:
        raise
    except MemoryError as error:
        raise DemurError(f"{file} does not fit in memory; scale it down") from error
    except Exception as error:  # what Pillow raises for damage differs by format and by release
        raise DemurError(
            f"{file} cannot be read ({error}); save it again as PNG or JPEG, or remove it"
        ) from error
