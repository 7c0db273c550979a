"""What a command shows while its points run: progress, and whatever plug-ins print, on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from time import monotonic

from sim.cli.bar import BAR
from sim.cli.output import print_err
from sim.studies.sweep.execute import Execution, Watcher, usable_cores

_LOG_EVERY_S = 15


class Progress(Watcher):
    """It feeds the bar on a terminal, and writes a line now and then in a log."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._logged_s: float | None = None
        self._parts: list[tuple[float, float]] = []
        self._share = 0.0

    def progress(self, done: int, points: int) -> None:
        if self._parts:
            first, length = self._parts[-1]
            self._share = max(self._share, first + length * done / max(points, 1))
            self._show(self._share, "of the whole job", monotonic(), f"{int(100 * self._share)} % ")
        elif done == points or points == 1:
            self.close()
        else:
            self._start = self._start or (monotonic(), done)
            now_s, fresh = monotonic(), done - self._start[1]
            left_s = (now_s - self._start[0]) / fresh * (points - done) if fresh else 0
            left = f", {timedelta(seconds=round(left_s))} left" if fresh else ""
            self._show(done / points, f"{done:,} of {points:,} points{left}", now_s)

    @contextmanager
    def part(self, start: float, end: float) -> Iterator[None]:
        first, length = self._parts[-1] if self._parts else (0.0, 1.0)
        self._parts.append((first + length * start, length * (end - start)))
        try:
            yield
        finally:
            self._parts.pop()

    def note(self, message: str) -> None:
        print_err(message)

    def close(self) -> None:
        BAR.state = self._start = self._logged_s = None

    def _show(self, share: float, text: str, now_s: float, log_prefix: str = "") -> None:
        BAR.state = share, text
        if self._logged_s is None:
            self._logged_s = now_s
        elif now_s > self._logged_s + _LOG_EVERY_S and not sys.stderr.isatty():
            self._logged_s = now_s
            print_err(log_prefix + text)


@contextmanager
def prints_aside() -> Iterator[None]:
    """Keep what a plug-in prints out of the results, even if a solver or a program of its own does it."""
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(results, 1)
        os.close(results)


def execution_for(
    jobs: int | None, scheduler: str | None, has_plugins: bool, progress: Progress
) -> Execution:
    """Where a command's points run. With plug-ins it is in workers, where a crash costs one point only."""
    if has_plugins and not jobs and scheduler is None:
        jobs = max(usable_cores(), 2)
    return Execution(jobs, scheduler, progress)
