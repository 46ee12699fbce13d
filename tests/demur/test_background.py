import threading
import warnings

import pytest

from demur.background import in_background
from demur_runtime.errors import DemurError


def test_the_work_runs_while_the_block_does_and_its_stages_come_after_the_blocks():
    stages, done = [], threading.Event()

    def work(progress):
        progress("second", 1, 1)
        done.set()
        return 7

    def note(stage, *_):
        stages.append(stage)

    with in_background(work, note, overlap=True) as result:
        assert done.wait(30)
        note("first")
        assert result() == 7
    assert stages == ["first", "second"]


@pytest.mark.parametrize("overlap", [True, False])
def test_an_error_of_the_work_is_raised_where_its_result_is_asked_for(overlap):
    def work(_):
        raise DemurError("too few rows")

    with in_background(work, print, overlap=overlap) as result:  # noqa: SIM117
        with pytest.raises(DemurError, match="too few rows"):
            result()


def test_an_interruption_stops_endless_work_and_leaves_the_warning_filters_as_they_were():
    filters, threads, started = list(warnings.filters), threading.active_count(), threading.Event()

    def endless(progress):
        warnings.simplefilter("ignore")
        started.set()
        while True:
            progress("endless", 0, 1)

    with pytest.raises(KeyboardInterrupt), in_background(endless, print, overlap=True):
        started.wait(30)
        raise KeyboardInterrupt
    assert (warnings.filters, threading.active_count()) == (filters, threads)
