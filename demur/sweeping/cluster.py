"""Runs jobs on Dask: on a cluster of this machine's own, or on one that exists."""

import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress

import dask.config
import dask.system
import distributed
import distributed.system

from demur.sweeping.trial import Job, Outcome, run_trial
from demur_runtime.errors import DemurError

_LOOPBACK = "127.0.0.1"
_BYTES_FOR_A_WORKER = 2 * 10**9
_SECONDS_BETWEEN_LOOKS = 2  # for workers that have joined
# Trials run side by side, so each keeps to one core.
_ONE_THREAD = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")


@contextmanager
def connected(
    scheduler: str | None, workers: int | None, jobs: int
) -> Iterator[distributed.Client]:
    if scheduler is not None and workers is not None:
        raise DemurError("--workers sizes a local cluster, which --scheduler replaces; drop one")
    with ExitStack() as stack:
        # Each job carries its rows on purpose: rows held by a worker would be lost with it.
        stack.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62})
        )
        address = scheduler or stack.enter_context(_local_cluster(min(workers or _room(), jobs)))
        try:
            client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DemurError(
                f"no Dask scheduler answers at {address} ({error}); "
                "check the address, or leave out --scheduler to work on this machine"
            ) from error
        yield stack.enter_context(client)


def outcomes(
    client: distributed.Client, jobs: Iterable[tuple[str, Job]]
) -> Iterator[tuple[str, Outcome]]:
    """Each job's name and outcome, as it ends.

    Only as many jobs are out as there are workers, so few copies of the rows exist at once.
    """
    waiting = iter(jobs)
    running: dict[distributed.Future, str] = {}
    try:
        while True:
            if not (workers := len(client.nthreads())):
                warnings.warn("the cluster has no worker; waiting for one", stacklevel=2)
            while len(running) < max(workers, 1) and (job := next(waiting, None)):
                running[client.submit(run_trial, job[1], pure=False)] = job[0]
            if not running:
                return
            with client.as_current(), suppress(TimeoutError):
                distributed.wait(list(running), _SECONDS_BETWEEN_LOOKS, "FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                yield running.pop(future), _outcome(future)
    except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
        raise DemurError(
            "the scheduler was lost; run the same command again to go on with the sweep"
        ) from error


def _outcome(future: distributed.Future) -> Outcome:
    if future.status != "error":
        return dict(future.result())
    error = future.exception()
    if isinstance(error, distributed.KilledWorker):
        return {"error": "each worker that ran it died, perhaps for lack of memory", "retry": True}
    return {"error": f"{type(error).__name__}: {error}", "retry": True}


def _room() -> int:
    by_memory = distributed.system.MEMORY_LIMIT // _BYTES_FOR_A_WORKER
    return max(1, int(min(dask.system.CPU_COUNT, by_memory)))


@contextmanager
def _local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    # With no dashboard Dask still serves HTTP, by default on a fixed port.
    no_http = {f"distributed.{node}.http.routes": () for node in ("scheduler", "worker")}
    with (
        tempfile.TemporaryDirectory(prefix="demur-sweep-") as scratch,
        dask.config.set(no_http, temporary_directory=scratch),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,  # Dask would pause a worker whose one trial is large
            env=_ONE_THREAD,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
