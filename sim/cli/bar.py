"""The one progress bar of a command. A thread draws it, so that it moves even while a single point runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta
from threading import Event, RLock, Thread
from time import monotonic
from typing import Any, TextIO, cast

from sim.cli.window import columns_of

_QUIET_S = 1.0
_REDRAW_S = 0.2
_CELLS = 24
_MOVING_CELLS = 4


class Bar:
    """It is erased before any output, and comes back after a quiet second."""

    def __init__(self) -> None:
        self.state: tuple[float, str] | None = None
        """The share of the job that is done, and a text. With none, the bar only shows that time passes."""
        self._lock, self._width, self._is_mid_line = RLock(), 0, False
        self._start_s = self._written_s = monotonic()
        self._terminal = sys.stderr

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the bar while the block runs, if standard error is a terminal."""
        if not (sys.stdout and sys.stderr and sys.stderr.isatty()):
            yield
            return
        self._terminal, ended = sys.stderr, Event()
        self._start_s = self._written_s = monotonic()
        thread = Thread(target=self._keep_drawing, args=(ended,), daemon=True)
        out, err = (cast(TextIO, _Stream(stream, self)) for stream in (sys.stdout, sys.stderr))
        thread.start()
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            ended.set()
            thread.join()
            self._erase()

    def write(self, stream: TextIO, text: str) -> int:
        with self._lock:
            if text and stream.isatty():
                self._erase()
                self._written_s, self._is_mid_line = monotonic(), not text.endswith("\n")
            return stream.write(text)

    def flush(self, stream: TextIO) -> None:
        with self._lock:  # A pager may make it wait, and then owns the screen.
            stream.flush()

    def _keep_drawing(self, ended: Event) -> None:
        while not ended.wait(_REDRAW_S):
            with self._lock:
                if not self._is_mid_line and monotonic() > self._written_s + _QUIET_S:
                    line = self._line(monotonic() - self._start_s).ljust(self._width)
                    line = line[: (columns_of(self._terminal) or 80) - 1]
                    self._put(line)
                    self._width = len(line)

    def _line(self, spent_s: float) -> str:
        if state := self.state:
            return f"[{'#' * int(state[0] * _CELLS):<{_CELLS}}] {int(100 * state[0]):2} %  {state[1]}"
        way = _CELLS - _MOVING_CELLS
        gap = way - abs(int(spent_s / _REDRAW_S) % (2 * way) - way)
        return f"[{' ' * gap + '#' * _MOVING_CELLS:<{_CELLS}}] working for {timedelta(seconds=int(spent_s))}"

    def _erase(self) -> None:
        if self._width:
            self._put(" " * self._width + "\r")
            self._width = 0

    def _put(self, text: str) -> None:
        with suppress(OSError):  # The job outlives its terminal.
            self._terminal.write(f"\r{text}")
            self._terminal.flush()


class _Stream:
    """A stream whose text goes by way of the bar."""

    def __init__(self, stream: TextIO, bar: Bar) -> None:
        self._stream, self._bar = stream, bar

    def write(self, text: str) -> int:
        return self._bar.write(self._stream, text)

    def flush(self) -> None:
        self._bar.flush(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


BAR = Bar()
