"""Places time stamps that have no offset, whose clock may change for daylight saving."""

from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from demur_runtime.arrays import Integers
from demur_runtime.errors import DemurError

# One zone for each of the widespread rules on the day and the local hour at which clocks change.
_CHANGING_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
)
_HOUR = pd.Timedelta(hours=1)
_BETWEEN_STAYS = pd.Timedelta(days=7)  # across so long a break, one hour changes no window


def with_zone(
    stamps: "pd.Series[Any]", stays: Integers, kinds: Integers, zone: str | None
) -> "pd.Series[Any]":
    """Stamps whose differences are the time that passed."""
    if zone is None:
        _require_steady_clock(stamps, stays, kinds)
        return stamps
    try:
        local = ZoneInfo(zone)
    except (OSError, ValueError, ZoneInfoNotFoundError):
        raise DemurError(
            f'--timezone: there is no zone "{zone}"; name one such as Europe/Berlin, or UTC'
        ) from None
    # In autumn an hour comes twice. Its second turn starts where a stay's clock steps back.
    twice = stamps.where(stamps.dt.tz_localize(local, "NaT", "shift_forward").isna())
    night = [stays, kinds, stamps.dt.date.to_numpy()]
    stepped_back = twice <= twice.groupby(night).shift()
    first_turn = ~stepped_back.groupby(night).cummax().to_numpy(bool)
    placed: pd.Series[Any] = stamps.dt.tz_localize(local, first_turn, "NaT")
    if (skipped := placed.isna()).any():
        raise DemurError(
            f'column "{stamps.name}": row {skipped.idxmax()} holds {stamps[skipped].iloc[0]}, '
            f"which clocks in {zone} skipped; fix the cell, or pass --timezone UTC"
        )
    return placed


def _require_steady_clock(stamps: "pd.Series[Any]", stays: Integers, kinds: Integers) -> None:
    """Refuse if a stay spans a change of clocks, unless the records show that theirs ran on."""
    records = pd.DataFrame({"stay": stays, "stamp": stamps, "kind": kinds})
    moments = records.drop_duplicates(["stay", "stamp"]).sort_values(["stay", "stamp"])
    steps = moments.groupby("stay")["stamp"].diff()
    if steps.nunique() == 1 and steps.max() <= _HOUR and not records.duplicated().any():
        return  # no hour is skipped, and none comes twice
    if (stamps == stamps.dt.normalize()).all():
        return  # dates alone
    for zone in _CHANGING_ZONES:
        placed = moments["stamp"].dt.tz_localize(zone, np.ones(len(moments), bool), "NaT")
        shifted = (steps < _BETWEEN_STAYS) & (placed.diff() != steps)
        if placed.notna().all() and shifted.any():
            raise DemurError(
                f'column "{stamps.name}": a stay spans {moments["stamp"][shifted].iloc[0]:%Y-%m-%d}'
                ", when daylight saving changed some clocks, and the times have no offset; pass "
                f"--timezone with the hospital's zone, such as {zone}, or UTC if its clock ran on"
            )
