"""The one rule by which steps share links: those that hold a link at the same time get equal parts of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Any

from sim.engine.clocks import ROUNDING
from sim.engine.contention.flows import LinkSet
from sim.engine.fabric.links import LinkKind

SIMULTANEOUS = 1e-12
"""Events are at the same time if they are closer than this share of it."""

Entry = list[Any]
"""Its time in µs, its number, a function or `None` if it was cancelled, and that function's argument."""


class Agenda:
    """The events of contending work. Unlike SimPy's, they can be moved, and may lie in the past."""

    def __init__(self) -> None:
        self.now_us = self.reached_us = 0.0
        self.entries: list[Entry] = []
        self._numbers = count()

    def at(self, time_us: float, call: Callable[[Any], None], argument: object) -> Entry:
        entry = [time_us, next(self._numbers), call, argument]
        heappush(self.entries, entry)
        return entry

    def run(self, horizon: Callable[[], float] = lambda: inf, least_us: float = 0.0) -> None:
        """Handle the events up to `least_us` or, if later, the time of `horizon`, which they may change."""
        entries = self.entries
        while entries and (entries[0][2] is None or entries[0][0] <= least_us or entries[0][0] <= horizon()):
            time_us, _, call, argument = heappop(entries)
            if call:
                self.now_us = time_us
                if time_us > self.reached_us:
                    self.reached_us = time_us
                call(argument)


class Flow:
    """One step's hold on one class of links."""

    __slots__ = ("begin_us", "branch", "cells", "links", "lost_us", "work_us")

    def __init__(self, branch: Any, links: LinkSet, begin_us: float, work_us: float) -> None:
        """`work_us` is how long it holds them if it is alone."""
        self.branch, self.links, self.begin_us, self.work_us = branch, links, begin_us, work_us
        self.cells = 0
        self.lost_us: float | None = None
        """Once it has ended: how much longer it took than alone."""


class _Cell:
    """Links that the same flows hold. Every flow gains on them alike, so one counter serves for all."""

    __slots__ = ("at_us", "in_turn", "jobs", "links", "served_us", "timer")

    def __init__(self, links: LinkSet, at_us: float) -> None:
        self.links, self.at_us, self.served_us = links, at_us, 0.0
        self.in_turn = links.kind is None
        self.jobs: list[tuple[float, int, Flow]] = []
        """A heap, by the value of `served_us` at which each flow is through."""
        self.timer: Entry = [0.0, 0, None, None]

    def settle(self, now_us: float) -> None:
        if now_us > self.at_us:
            self.served_us += (now_us - self.at_us) / (1 if self.in_turn else len(self.jobs))
            self.at_us = now_us

    def make_room(self, flow: Flow) -> float:
        """The `served_us` when its turn comes. Of simultaneous ones, the first listed leads."""
        since_us, order = flow.begin_us * (1 - SIMULTANEOUS), flow.branch.order
        behind = [job for job in self.jobs if job[2].begin_us >= since_us and job[2].branch.order > order]
        if not behind:
            return max(self.jobs)[0]
        through_us, _, first = min(behind)
        self.jobs[:] = [(job[0] + flow.work_us * (job[0] >= through_us), *job[1:]) for job in self.jobs]
        return through_us - first.work_us


class FairShare:
    """Each link serves its flows in equal parts, and a local engine serves them one after another."""

    def __init__(self, agenda: Agenda, on_end: Callable[[Flow], None]) -> None:
        self._agenda, self._on_end = agenda, on_end
        self._cells: dict[LinkKind | None, dict[LinkSet, _Cell]] = defaultdict(dict)
        self._numbers = count()

    def begin(self, flows: list[Flow]) -> None:
        """The flows take their links now. `on_end` is called for each when all its links are through."""
        now_us = self._agenda.now_us
        for flow in flows:
            flow.begin_us, cells = now_us, self._cells[flow.links.kind]
            own = cells.get(flow.links)
            for cell in [own] if own else self._cover(cells, flow.links):
                if jobs := cell.jobs:
                    cell.settle(now_us)
                after_us = cell.make_room(flow) if jobs and cell.in_turn else cell.served_us
                heappush(jobs, (after_us + flow.work_us, next(self._numbers), flow))
                flow.cells += 1
                self._set_timer(cell)

    def left_us(self) -> dict[Flow, float]:
        """For each flow that holds links: the work that remains on the slowest of them."""
        left_us: dict[Flow, float] = {}
        for cell in self._all_cells():
            cell.settle(self._agenda.now_us)
            for through_us, _, flow in cell.jobs:
                left_us[flow] = max(left_us.get(flow, 0.0), through_us - cell.served_us)
        return left_us

    def skip(self, time_us: float, done_us: dict[Flow, float]) -> None:
        """Move on by `time_us` from the time of `left_us`. Meanwhile only the flows of `done_us` gain."""
        for cell in self._all_cells():
            jobs = [(through_us - done_us.get(flow, 0.0), n, flow) for through_us, n, flow in cell.jobs]
            cell.jobs = [(max(through_us, cell.served_us), n, flow) for through_us, n, flow in jobs]
            heapify(cell.jobs)
            cell.at_us += time_us
            self._set_timer(cell)

    def _all_cells(self) -> Iterator[_Cell]:
        return (cell for cells in self._cells.values() for cell in cells.values())

    def _cover(self, cells: dict[LinkSet, _Cell], links: LinkSet) -> list[_Cell]:
        """Cells that together are exactly these links. Those that reach beyond them are cut in two."""
        cover = []
        rest: LinkSet | None = links
        for held, cell in [*cells.items()]:
            inside, outside = held.split(links)
            if not (inside and rest):
                continue
            if outside:
                twin = _Cell(outside, cell.at_us)
                twin.served_us, twin.jobs, cell.links = cell.served_us, [*cell.jobs], inside
                del cells[held]
                cells[inside], cells[outside] = cell, twin
                for _, _, flow in twin.jobs:
                    flow.cells += 1
                self._set_timer(twin)
            cover.append(cell)
            rest = rest.split(inside)[1]
        if rest:
            cover.append(cells.setdefault(rest, _Cell(rest, self._agenda.now_us)))
        return cover

    def _set_timer(self, cell: _Cell) -> None:
        cell.timer[2] = None
        wait_us = (cell.jobs[0][0] - cell.served_us) * (1 if cell.in_turn else len(cell.jobs))
        cell.timer = self._agenda.at(cell.at_us + wait_us, self._end_first, cell)

    def _end_first(self, cell: _Cell) -> None:
        now_us, jobs = self._agenda.now_us, cell.jobs
        cell.at_us, cell.served_us, ended = now_us, jobs[0][0], []
        noise_us = ROUNDING * now_us
        while jobs and jobs[0][0] <= cell.served_us + noise_us:
            ended.append(heappop(jobs)[2])
        if jobs:
            self._set_timer(cell)
        else:
            del self._cells[cell.links.kind][cell.links]
        for flow in ended:
            flow.cells -= 1
            if not flow.cells:
                lost_us = now_us - flow.begin_us - flow.work_us
                flow.lost_us = lost_us if lost_us > noise_us else 0.0
        # Only now, since what follows may skip ahead in time.
        for flow in [flow for flow in ended if not flow.cells]:
            self._on_end(flow)
