"""The limits on a table. Each is checked before the work that it guards."""

from pathlib import Path

from demur_runtime.errors import DemurError

FEWEST_ROWS = 20  # or windows, of which some can be held out
MOST_COLUMNS = 20_000
MOST_INPUTS = 50_000  # columns, with each category counted as one
MOST_CATEGORIES = 1000
MOST_CLASSES = 1000
LONGEST_ROW = 4_000_000  # characters
MOST_UNPACKED_BYTES = 2 * 10**9
LARGEST_VALUE = 1e30


def too_few_rows(subject: object, rows: str) -> DemurError:
    return DemurError(
        f"{subject} has {rows}, too few to hold some out; "
        f"give at least {FEWEST_ROWS}, with four or more of one class"
    )


def require_few_columns(path: Path, count: int) -> None:
    if count > MOST_COLUMNS:
        raise DemurError(
            f"{path} has {count:,} columns, and the limit is {MOST_COLUMNS:,}; give fewer"
        )


def require_small_unpacked(path: Path, size: int) -> None:
    if size > MOST_UNPACKED_BYTES:
        raise DemurError(
            f"{path} unpacks to more than the limit of {MOST_UNPACKED_BYTES / 1e9:g} GB; "
            "give it as plain CSV, as Parquet or from numpy.savez, which have no such limit"
        )
