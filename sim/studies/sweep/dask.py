"""Workers on a Dask cluster."""

import logging
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from threading import Lock, Timer
from time import monotonic
from typing import Any

from sim.base.errors import InputError, quoted
from sim.scenario.study import Study
from sim.studies.sweep.pickling import package_build
from sim.studies.sweep.process import WorkerDiedError, WorkerProcess
from sim.studies.sweep.rows import Batch, run_points

CONNECT_S = 3
_BATCH_S = 1  # Longer than on one machine: each batch costs the client a round trip.
_POLL_S = 1
_IDLE_S = 10
_SAME_PACKAGE = "install the same omnipipe-sim for every worker"


class DaskWorkers:
    """Workers may join and leave at any time. While there is none the sweep waits, and says so."""

    def __init__(self, pickled_study: bytes, address: str, note: Callable[[str], None]) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("a scheduler needs Dask; pip install 'omnipipe-sim[cluster]'") from None
        self._distributed: Any = distributed
        self._pickled_study, self._address, self._note = pickled_study, address, note
        self._threads: int | None = None
        self._counted_s = 0.0
        try:
            self._client = self._distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError, AssertionError):
            message = (
                f"no Dask scheduler answers at {quoted(address)}; give the tcp://HOST:PORT that it prints"
            )
            raise InputError(message, key="scheduler") from None

    def count(self) -> int:
        if self._threads is None or monotonic() > self._counted_s + _POLL_S:
            try:
                if self._client.status != "running":
                    raise self._lost()
                threads = sum(self._client.nthreads(callback_timeout=60).values())
            except (OSError, RuntimeError, AttributeError):
                raise self._lost() from None
            if not threads and self._threads != 0:
                self._note(f"The scheduler at {self._address} has no workers; waiting for one to join.")
            self._threads, self._counted_s = threads, monotonic()
        return self._threads

    def submit(self, points: range) -> Any:
        # A local function travels as code. So the scheduler needs no omnipipe, and a worker that lacks it
        # reports an error, where it would otherwise die of a task that it cannot unpickle.
        def omnipipe_batch(*arguments: Any) -> Batch:

            from sim.studies.sweep import dask

            return dask.run_batch(*arguments)

        try:
            arguments = (package_build(), self._pickled_study, points.start, points.stop)
            return self._client.submit(omnipipe_batch, *arguments, pure=False)
        except Exception:  # Dask raises a plain `Exception` once it has lost its scheduler.
            if self._client.status == "running":
                raise
            raise self._lost() from None

    def batch(self, future: Any) -> Batch:
        try:
            batch: Batch = future.result()
            return batch
        except self._distributed.KilledWorker:
            raise WorkerDiedError from None
        except (WorkerDiedError, InputError, ChildProcessError):
            raise
        except (Exception, self._distributed.CancelledError) as error:
            if self._client.status != "running":
                raise self._lost() from None
            if future.cancelled():  # `Client.restart` drops every task. With no rows, all points go again.
                self._threads = None  # Counting at once tells a restart from a scheduler that has just died.
                return Batch([], [])
            cause = str(error).partition("\n")[0]
            raise InputError(f"the cluster cannot run a point ({cause}); {_SAME_PACKAGE}") from None

    def close(self) -> None:
        log = logging.getLogger("distributed.client")
        # Closing a client that has lost its scheduler logs a traceback, which adds nothing to our message.
        was_disabled, log.disabled = log.disabled, True
        with suppress(OSError):
            self._client.close(timeout=CONNECT_S)
        log.disabled = was_disabled

    def _lost(self) -> ConnectionError:
        return ConnectionError(f"lost the Dask scheduler at {self._address}")


_idle: dict[WorkerProcess, tuple[bytes, Timer]] = {}
_idle_lock = Lock()


def run_batch(build: str, pickled_study: bytes, start: int, stop: int) -> Batch:
    """Dask's task. The points run in a subprocess of the worker, which is kept for the study's next batch.

    So a worker's threads use as many cores, a crash spares the worker, and no sweep sees another's plug-ins.
    """
    _refuse_other_build(build)
    owner = sha256(pickled_study).digest()
    with _idle_lock:
        process = next((process for process, (its_owner, _) in _idle.items() if its_owner == owner), None)
        if process:
            _idle.pop(process)[1].cancel()
    process = process or WorkerProcess(pickled_study)
    batch = process.call(_batch_by_build, build, range(start, stop))
    timer = Timer(_IDLE_S, _retire, [process])
    timer.daemon = True
    with _idle_lock:
        _idle[process] = (owner, timer)
    timer.start()
    return batch


def _retire(process: WorkerProcess) -> None:
    with _idle_lock:
        if _idle.pop(process, None):
            process.close()


def _batch_by_build(study: Study, build: str, points: range) -> Batch:
    _refuse_other_build(build)  # The package may have been replaced since the Dask worker started.
    return run_points(study, points, _BATCH_S)


def _refuse_other_build(build: str) -> None:
    if build != package_build():
        message = f"a worker runs omnipipe {package_build()}, and this is {build}; {_SAME_PACKAGE}"
        raise InputError(f"{message}, and restart them")
