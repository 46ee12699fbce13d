"""What a single cell means: a missing value, a number or a category, however it is spelt."""

import math
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np

_MISSING = re.compile(r"|\?+|na|n/a|nan|null|<na>|#n/a|#[^\s!?]+[!?]", re.IGNORECASE)
# These can be honest categories, so they mean "missing" only among numbers.
_MISSING_AMONG_NUMBERS = re.compile(r"-+|\u2013|\u2014|\.|none|n\.a\.|missing", re.IGNORECASE)

_INVISIBLE = re.compile(r"[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_UNIT = re.compile(r"[$€£¥] ?(?=[-\d])|(?<=\d) ?[%$€£¥]$")
_ACCOUNTING_MINUS = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
_GROUP_SPACE = r"[ '\u2019]"
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(\d*([{mark}]\d*)?(e[+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}(([{group}]|{_GROUP_SPACE})\d{{3}})+([{mark}]\d*)?)",
        re.IGNORECASE,
    )
    for mark, group in ((".", ","), (",", "."))
}


def fold_name(name: Any) -> str:
    """A column's name without the differences of case and padding."""
    return " ".join(_visible(name).split()).casefold()


def spelling(cell: Any) -> str:
    """A cell's text without padding, invisible characters or a closing full stop.

    Files in the C4.5 tradition end each row with a full stop.
    """
    return re.sub(r"(?<=[^.])\.$", "", _visible(cell, "NFC"))


def category_key(cell: Any) -> str:
    """The same text for spellings that may be one category: `Yes` and ` yes`, or `1` and `1.0`.

    A single letter keeps its case, since `a` and `A` may be two classes.
    """
    text = spelling(_visible(cell))
    if re.fullmatch(r"[+-]?[0-9]{1,40}", text):
        return str(int(text))
    number = _plain_number(text)
    if number is not None:
        return str(int(number)) if number.is_integer() else repr(number)
    return text if len(text) == 1 else fold_name(text)


def missing_marks(spellings: Iterable[Any]) -> frozenset[str]:
    """The user's own marks for a missing value, as `is_missing` takes them."""
    return frozenset(map(category_key, spellings))


def is_missing(cell: Any, marks: Collection[str] = ()) -> bool:
    """Whether a cell holds no value. `marks` come from `missing_marks`."""
    if cell is None or _MISSING.fullmatch(str(cell).strip()):
        return True
    return bool(marks) and category_key(cell) in marks


def is_single(value: Any) -> bool:
    """Whether a value is one cell, and not a column of them."""
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def marked_numbers(marks: Collection[str]) -> list[float]:
    """The numbers among the user's marks for a missing value."""
    return [number for mark in marks if (number := read_number(mark)) is not None]


def read_number(cell: Any, decimal: str = "", marks: Collection[str] = ()) -> float | None:
    """A cell's number, NaN for a missing value, or None. `decimal` settles what `1,234` means."""
    if is_missing(cell, marks):
        return math.nan
    if isinstance(cell, numbers.Integral):
        return float(str(int(cell)))  # too large an integer becomes infinite
    if isinstance(cell, float | np.floating | np.bool_):
        return float(cell)
    text = _bare_number(cell)
    if _MISSING_AMONG_NUMBERS.fullmatch(text):
        return math.nan
    readings = _readings(text)
    if decimal in readings:
        return readings[decimal]
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    return _plain_number(text)


def decimal_mark(cells: Iterable[Any]) -> str:
    """The decimal mark that a column's cells agree on, or "" where they do not show one."""
    shown: set[str] = set()
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            readings = _readings(_bare_number(cell))
            if len(readings) == 1:
                shown.update(readings)
    return shown.pop() if len(shown) == 1 else ""


def is_ambiguous(cell: Any) -> bool:
    """Whether a cell is one number with a decimal comma, and another with a decimal point."""
    return len(set(_readings(_bare_number(cell)).values())) > 1


def _visible(cell: Any, form: Literal["NFC", "NFKC"] = "NFKC") -> str:
    """A cell's text, with one code point sequence for what looks the same."""
    text = str(cell)
    if not text.isascii():
        text = unicodedata.normalize(form, text)
    return _INVISIBLE.sub("", text).strip()


def _bare_number(cell: Any) -> str:
    """A number's text without a currency or percent sign, and with any minus sign in front."""
    text = _UNIT.sub("", _visible(cell).replace("\u2212", "-"))
    negative = _ACCOUNTING_MINUS.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def _readings(text: str) -> dict[str, float]:
    """The number that a text is under each decimal mark that fits it."""
    readings = {}
    for mark, pattern in _WITH_MARK.items():
        if pattern.fullmatch(text):
            number = _plain_number(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
            if number is not None:
                readings[mark] = number
    return readings


def _plain_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None
