"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 10


class DemurError(ValueError):
    """Bad input or a missing tool. The message names the cause and the remedy."""


class UnavailableError(DemurError):
    """This machine lacks the compiler, simulator or library that a step needs."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or some of them."""
    names = {each.casefold(): each for each in known}
    if nearest := difflib.get_close_matches(name.casefold(), names, n=1):
        return f'did you mean "{names[nearest[0]]}"?'
    return f"choose from {listed(names.values())}"


def listed(names: Iterable[object]) -> str:
    """Names in quotes, as many as suit a message."""
    quoted = [f'"{name}"' for name in names]
    rest = len(quoted) - _MOST_LISTED
    return ", ".join(quoted[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
