"""Small pieces of C text."""

from importlib.resources import files
from textwrap import indent
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_LINE_WIDTH = 88


def read_source(name: str) -> str:
    return files("demur_runtime.c").joinpath(name).read_text(encoding="utf-8")


def float_literal(value: float) -> str:
    """The shortest C literal that is exactly this float32."""
    return f"{np.float32(value)!s}f"


def ranks(values: ArrayLike) -> NDArray[np.int32]:
    """What `demur_rank` of float_bits.h gives for these numbers as float32."""
    bits = np.array(values, np.float32).view(np.int32)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def call(function: str, *arguments: Any) -> str:
    """A statement, wrapped between arguments."""
    lines = [f"{function}("]
    for index, argument in enumerate(arguments, start=1):
        text = f"{argument}{');' if index == len(arguments) else ','}"
        if len(lines[-1]) + len(text) > _LINE_WIDTH:
            lines.append("   ")
        lines[-1] += text if index == 1 else f" {text}"
    return "\n".join(lines)


def loop(index: str, count: int | str, lines: list[str]) -> list[str]:
    return [f"for (int {index} = 0; {index} < {count}; {index}++) {{", indented(lines), "}"]


def indented(lines: list[str]) -> str:
    return indent("\n".join(lines), "    ")


def brackets(shape: tuple[int, ...]) -> str:
    return "".join(f"[{size}]" for size in shape)
