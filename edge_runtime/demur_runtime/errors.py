"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class DemurError(ValueError):
    """Bad input or a missing tool. The message names the cause and the remedy."""


class UnavailableError(DemurError):
    """This machine lacks the compiler, simulator or library that a step needs."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or some of them."""
    names = {each.casefold(): each for each in known}
    if nearest := difflib.get_close_matches(name.casefold(), names, n=1):
        return f'did you mean "{names[nearest[0]]}"?'
    shown = ", ".join(f'"{each}"' for each in list(names.values())[:12])
    return f"choose from {shown}{', ...' if len(names) > 12 else ''}"
