"""Figures as lines and tables of text, which both the terminal and the report show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from demur.wording import Figures

TERMINAL_SUBGROUPS = 3  # side by side, these fit 100 columns


class TextTable(NamedTuple):
    """A row's first cell is its title, which is indented if it belongs to the row above."""

    header: list[str]
    rows: list[list[str]]


Block = Mapping[str, str] | TextTable  # a mapping holds lines by their titles


def subgroup_pages(evaluation: Figures, width: int) -> Iterator[tuple[TextTable, Figures]]:
    """For each column of `--by`, at most `width` subgroups at a time: a begun table, and them."""
    for column, subgroups in evaluation.get("subgroups", {}).items():
        for start in range(0, len(subgroups), width):
            some = {each["name"]: each for each in subgroups[start : start + width]}
            counts = ["Rows", *(f"{each['rows']:,}" for each in some.values())]
            yield TextTable([f"By {column}", *some], [counts]), some
