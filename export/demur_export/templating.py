"""Fills in the templates of generated source, with filters that keep users' text as text."""

import re
from collections.abc import Iterable
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from demur_runtime.c.statements import float_literal


def templates(package: str) -> jinja2.Environment:
    """The files in a package's `templates` folder, and the parts that all formats may include."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [
                *(jinja2.PackageLoader(each) for each in (package, "demur_export")),
                jinja2.PackageLoader("demur_runtime", "c"),  # for float_bits.h
            ]
        ),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters.update(c_string=c_string, c_array=c_array, c_number=c_number, c_bits=c_bits)
    return environment


def c_string(text: Any) -> str:
    """An ASCII string literal that is also safe inside a comment, whatever the text holds."""
    plain = range(32, 127)
    escaped = (
        chr(byte) if byte in plain and byte not in b'"\\?*' else f"\\{byte:03o}"
        for byte in str(text).encode(errors="backslashreplace")
    )
    return f'"{"".join(escaped)}"'


def c_number(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return f"0x{value:08X}" if isinstance(value, np.uint32) else str(int(value))
    if not np.isfinite(value):
        raise ValueError("NaN and infinity are no portable constants; write them with c_bits")
    return float_literal(float(value))


def c_bits(floats: NDArray[Any]) -> NDArray[np.uint32]:
    """For an array of `uint32_t` that `memcpy` turns into floats, which may be NaN or infinite."""
    return floats.astype(np.float32).view(np.uint32)


def c_array(array: NDArray[Any], depth: int = 0) -> str:
    """A braced initialiser, for a place that is indented `depth` levels."""
    outer, inner = "    " * depth, "    " * (depth + 1)
    if array.ndim > 1:
        parts: Iterable[str] = (inner + c_array(part, depth + 1) for part in array)
        return "{\n" + ",\n".join(parts) + f"\n{outer}}}"
    numbers = map(str, array.tolist()) if array.dtype.kind == "i" else map(c_number, array)
    # Each line is the longest run of whole numbers that fits.
    lines = re.findall(rf"\S.{{0,{98 - len(outer)}}}(?= |$)", "{" + ", ".join(numbers) + "}")
    return f"\n{outer} ".join(lines)
