"""The names and kinds of a model's columns, and how users' rows become features."""

from dataclasses import dataclass

Label = str | int | float | bool


@dataclass(frozen=True)
class Column:
    name: str
    categories: tuple[str, ...] = ()  # none for a numeric column


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    classes: tuple[Label, ...]
