"""A worker process: a fresh interpreter that holds one study and answers over its standard streams.

Unlike the workers of `multiprocessing`, it neither forks a parent that may have threads nor imports the
parent's script. It exits when its input closes, so it cannot outlive the parent.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, TypeVar

from sim.base.errors import InputError

Answer = TypeVar("Answer")

_START_ATTEMPTS = 3

_spares: "list[subprocess.Popen[bytes]]" = []


class WorkerDiedError(Exception):
    """The process ended in the middle of a call."""


class WorkerProcess:
    """A process that starts at its first call, and again after each death. It serves one thread at a time."""

    def __init__(self, pickled_study: bytes) -> None:
        self._pickled_study = pickled_study
        self._process: subprocess.Popen[bytes] | None = None
        self._killed = False

    def call(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        """`function(study, *arguments)`, in the process. An `InputError` there is raised here."""
        if self._process is None:
            self._start()
        answer: Answer = self._exchange((function, arguments))
        return answer

    def kill(self) -> None:
        """End the process for good, from any thread. A call under way raises `WorkerDiedError`."""
        self._killed = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            _stop(process)

    def _start(self) -> None:
        for _ in range(_START_ATTEMPTS):
            try:
                self._process = _spares.pop()
            except IndexError:
                self._process = _launch()
            with suppress(WorkerDiedError):
                self._exchange(self._pickled_study)
                return
            if self._killed:
                break
        raise ChildProcessError("worker processes die as they start; run with jobs=1")

    def _exchange(self, request: object) -> Any:
        process = self._process
        try:
            if self._killed or not (process and process.stdin and process.stdout):
                raise EOFError
            _send(process.stdin, request)
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise WorkerDiedError from None
        if isinstance(answer, InputError):
            self.close()
            raise answer
        return answer


@contextmanager
def started_early(count: int) -> Iterator[None]:
    """Have so many processes load their libraries while this one does, for the next workers to take."""
    try:
        _spares.extend(_launch() for _ in range(count))
        yield
    finally:
        while _spares:
            _stop(_spares.pop())


def _launch() -> "subprocess.Popen[bytes]":
    path = os.pathsep.join(map(str, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Each worker has a core to itself, which the threads of a BLAS would only fight over.
        env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path},
        start_new_session=True,  # Ctrl-C is for the parent alone.
    )


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:  # Closes the pipes, and waits.
        pass


def serve() -> None:
    """The worker's main loop: take a pickled study, then answer calls."""
    source, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a plug-in prints or reads must not get among the messages.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    gc.set_threshold(50_000)  # As the command does, to start sooner.
    requests: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=(source, requests), daemon=True).start()
    try:
        study = _unpickled(requests.get)
        _send(answers, None)
        while True:
            function, arguments = requests.get()
            _send(answers, function(study, *arguments))
    except InputError as error:
        _send(answers, error)
    except BrokenPipeError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)  # An orderly exit would wait for the listener's hold on its stream.


def _unpickled(pickled_study: Callable[[], bytes]) -> object:
    from sim.studies.sweep.pickling import (
        unpickle_study,  # Before waiting for the pickled study: this is most of the start.
    )

    try:
        return unpickle_study(pickled_study())
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"a worker cannot load the scenario or its plug-ins: {error}") from None


def _listen(source: IO[bytes], requests: SimpleQueue[Any]) -> None:
    """Read requests in a thread, so that the parent's death is noticed even during a long point."""
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)


def _send(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()
