"""Decides which spellings in a column are one value, as `Yes` and `yes`, and which are not."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from demur_runtime import cells
from demur_runtime.errors import listed

# A spelling is a slip if fewer rows than this hold it, and another is this many times as common.
# The number is a judgement: a value with fewer rows could not be learned anyway.
_FEWEST_ROWS = 5
# Spelt so, these are more often sodium, nanoamperes, a name and a class than missing values.
_LIKE_MISSING = ("Na", "nA", "Nan", "Null")


def count_cells(values: "pd.Series[Any]", marks: Collection[str]) -> dict[Any, int]:
    """How often each cell occurs, missing values apart, the most frequent first."""
    counts = values.value_counts()
    return {
        cell: count
        for cell, count in zip(counts.index.tolist(), counts.tolist(), strict=True)
        if (count and not cells.is_missing(cell, marks))
        or (count >= _FEWEST_ROWS and cell in _LIKE_MISSING and cell.lower() not in marks)
    }


def spellings(counts: Mapping[Any, int]) -> dict[str, str]:
    """The usual spelling of each distinct value, by its category key or else by that spelling."""
    return _decide(counts)[0]


def distinct_values(column: Any, counts: Mapping[Any, int]) -> list[str]:
    """A column's values, with a warning where its spellings could be meant either way."""
    names, unclear = _decide(counts)
    if unclear:
        warnings.warn(f'column "{column}": {unclear[0]}', stacklevel=1)
    return list(names.values())


def _decide(counts: Mapping[Any, int]) -> tuple[dict[str, str], list[str]]:
    by_key: dict[str, Counter[str]] = {}
    written: dict[str, str] = {}
    for cell, count in counts.items():
        key = cells.category_key(cell)
        text = cells.spelling(cell) if isinstance(cell, str) else key
        if key == "0":
            text = text.removeprefix("-")  # rounding a small negative number gives -0.0
        by_key.setdefault(key, Counter())[text] += count
        written.setdefault(text, cell.strip() if isinstance(cell, str) else key)
    used = {key: _without_slips(each) for key, each in by_key.items()}
    varied = {key: texts for key, texts in used.items() if len(texts) > 1}
    restyled = [key for key, texts in varied.items() if _are_styles(key, texts)]
    # Where "yes" is also written "Yes", so is "no"; and where 1 is also written 01, so is 2.
    padded = len(varied) == len(used) > 1 and all(key.isdigit() for key in varied)
    names: dict[str, str] = {}
    unclear = []
    for key, texts in used.items():
        if key in varied and not (restyled or padded):
            names |= {text: written[text] for text in texts}
            unclear.append(
                f"{listed(texts)} are kept apart; if they are one value, spell it one way"
            )
        else:
            names[key] = written[texts[0]]
            if key in varied and len(varied) == 1:
                unclear.append(f"{listed(texts)} are read as one value; if they differ, rename one")
    return names, unclear


def _without_slips(counts: Counter[str]) -> list[str]:
    ranked = counts.most_common()
    return [
        text for text, count in ranked if count >= min(_FEWEST_ROWS, ranked[0][1] / _FEWEST_ROWS)
    ]


def _are_styles(key: str, texts: list[str]) -> bool:
    """Whether spellings are a word's usual cases, or a whole number's usual forms.

    In short symbols and in mixed case, such as `CO`, `mWh` and `AaBb`, the case has a meaning.
    """
    if re.fullmatch(r"-?\d+", key):
        return all(re.fullmatch(rf"\+?{key}(\.0)?", text) for text in texts)
    word = " ".join(texts[0].split())
    styles = {word.lower(), word.upper(), word.title(), word.capitalize()}
    is_word = re.search(r"[^\W\d_]{3}", word) is not None
    return is_word and styles.issuperset(" ".join(text.split()) for text in texts)
