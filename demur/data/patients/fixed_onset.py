"""Fixed-onset framing: one row for each stay, placed alike whether or not the stay has an onset.

A positive row sits on the last reading that is at least a horizon before onset. Which readings
those are depends on how the stay was charted, and a window's features show that. So a stay with no
onset is given a random, imagined one, and its row is placed by the same rule.
"""

import numpy as np

from demur.data.patients.settings import FrameSettings
from demur.data.patients.stays import Cohort, Stay
from demur_runtime.arrays import Integers
from demur_runtime.windows import ticks

_TIMES_TRIED = 256  # of a stay, for imagined onsets that need not lie on a reading


class FixedOnset:
    def __init__(self, cohort: Cohort, settings: FrameSettings) -> None:
        self._windows, self._lead = cohort.windows, cohort.label_lead
        self._horizon, self._random = ticks(settings.horizon), np.random.default_rng(settings.seed)
        steps = np.concatenate([[0], *(np.diff(stay.times) for stay in cohort.stays)])
        self._evenly_spaced = len(np.unique(steps)) <= 2  # the 0 above, and one length of step
        # A label turns either with a reading, or in a record of its own at any time.
        count = len(cohort.windows.signals)
        bare = [
            np.isnan(stay.readings[stay.times == stay.onset - self._lead, :count]).all()
            for stay in cohort.stays
            if stay.onset is not None
        ]
        self._onsets_at_any_time = 2 * sum(bare) > len(bare)

    def time(self, stay: Stay) -> Integers:
        """The tick of the stay's row, or none if no window ends early enough."""
        times = np.unique(stay.times)
        if stay.onset is not None:
            at = self._before(times, np.array([stay.onset]))
        elif self._evenly_spaced:  # all readings are placed alike, so the last ones serve too
            at = times
        elif self._onsets_at_any_time:
            turns = self._random.integers(times[0], times[-1] + 1, _TIMES_TRIED)
            at = self._before(times, turns + self._lead)
        else:
            at = self._before(times, times + self._lead)
        return self._random.permutation(at[self._windows.is_full(times[0], at)])[:1]

    def _before(self, times: Integers, onsets: Integers) -> Integers:
        """The last reading that is a horizon or more before each onset.

        Where there is none it is the stay's first, which is dropped since it fills no window.
        """
        places = np.searchsorted(times, onsets - self._horizon, "right") - 1
        return np.asarray(times[np.maximum(places, 0)])
