"""What a command shows while its points run: progress, and whatever plug-ins print, on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from time import monotonic
from typing import Any

from sim.cli.output import print_err
from sim.studies.sweep.execute import Execution, Watcher, usable_cores

_QUIET_S = 0.5
_LOG_EVERY_S = 15


class Progress(Watcher):
    """A bar on a terminal, and a line now and then in a log. A short run shows neither."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._logged_s = 0.0
        self._bar: Any = None

    def progress(self, done: int, points: int) -> None:
        if done == points:
            self.close()
            return
        self._start = self._start or (monotonic(), done)
        spent_s, fresh = monotonic() - self._start[0], done - self._start[1]
        if spent_s < _QUIET_S:
            return
        left = f", {timedelta(seconds=round(spent_s / fresh * (points - done)))} left" if fresh else ""
        text = f"{done:,} of {points:,} points{left}"
        if sys.stderr.isatty():
            self._draw(text, done, points)
        elif spent_s > self._logged_s + _LOG_EVERY_S:
            self._logged_s = spent_s
            print_err(text)

    def note(self, message: str) -> None:
        self._erase()
        print_err(message)

    def close(self) -> None:
        self._erase()
        self._start, self._logged_s = None, 0.0

    def _draw(self, text: str, done: int, points: int) -> None:
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                "{task.description}",
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task(text, total=points)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, description=text, refresh=True)

    def _erase(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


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
