"""A study as a Chrome trace for Perfetto: a process for each rank, and tracks for each of its streams."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ulp
from typing import Any, NamedTuple

import numpy as np

from sim.base.cache import Cache
from sim.base.errors import InputError, refuse_past_limit
from sim.base.outputs import Kind, Output
from sim.collectives.patterns import InSwitch
from sim.collectives.schedule import Exchange, Local
from sim.engine.clocks import Clock
from sim.engine.contention.branches import Observation
from sim.engine.fabric.links import RankLinks
from sim.engine.step_timer import StepTimer
from sim.engine.usage import Meter, sends_of
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement
from sim.results.cells import format_point
from sim.scenario.study import Study
from sim.studies.details.rerun import Rerun, reruns
from sim.studies.details.tables import kind_of, label_of
from sim.studies.point import refuse_many_points

Event = dict[str, Any]

_DEFAULT_COHORTS = 16
_DEFAULT_FAULTY = 4
_LISTED_PEERS = 8

MAX_POINTS = 64
MAX_RANKS = 1024
MAX_EVENTS = 1_000_000

_HEAD = '{"otherData": {"generator": "omnipipe trace"}, "displayTimeUnit": "ns", "traceEvents": ['
# Version 0.1.0 wrote no mark, but each of its traces starts with these very bytes.
_UNMARKED_HEAD = (
    '{"displayTimeUnit": "ns", "traceEvents": [\n'
    '{"ph": "M", "ts": 0, "pid": 1, "tid": 0, "name": "process_name", "args": {"name": "'
)
TRACE = Kind.starting_with("a trace that omnipipe wrote", _HEAD, _UNMARKED_HEAD)


class _Slice(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    category: str
    args: dict[str, Any]


def default_ranks(rerun: Rerun) -> list[int]:
    """The first rank of each set that runs a program of its own, the faulty ranks, and the last to finish."""
    firsts = sorted({int(operation.cohort.places[0]) for operation in rerun.lowered.operations})
    places = np.array([*firsts[:_DEFAULT_COHORTS], np.nanargmax(rerun.ends_us)])
    faults = rerun.scenario.faults
    entries = (faults.slow_links, faults.slow_ranks, faults.late_ranks) if faults else ()
    faulty = [[rank for fault in kind for rank in fault.ranks][:_DEFAULT_FAULTY] for kind in entries]
    return sorted(set(rerun.ranks_of(places).tolist()).union(*faulty))


class Tracer:
    """One point, as the chosen ranks see it."""

    def __init__(self, rerun: Rerun, ranks: Sequence[int]) -> None:
        self.ranks, self._rerun, self._meter = ranks, rerun, Meter(rerun.network)
        self._places = rerun.network.cluster.places_of(np.array(ranks))
        cohorts = {operation.cohort for operation in rerun.lowered.operations}
        self._slots = {cohort: self._slots_in(cohort) for cohort in cohorts}
        self._indices: dict[Placement, dict[int, tuple[int, ...]]] = {}
        self._sends: Cache[tuple[StepTimer, Exchange, int], dict[str, Any]] = Cache()
        self._tracks: dict[int, dict[tuple[str, str], list[_Slice]]] = defaultdict(lambda: defaultdict(list))

    @property
    def most_events(self) -> int:
        """An upper bound on the number of events, known before the point is simulated."""
        return sum(
            (1 + steps) * len(self._slots[each.cohort]) for each, steps in self._rerun.steps_of.items()
        )

    def events(self, first_pid: int, prefix: str) -> Iterator[Event]:
        """The point's events. Its ranks become the processes from `first_pid` on, named after `prefix`."""
        timeline = self._rerun.observe(self._observe)
        for operation in self._rerun.lowered.operations:
            for place, slot in self._slots[operation.cohort].items():
                times_ns = (_ns_at(clocks[operation], (slot,)) for clocks in (timeline.starts, timeline.ends))
                piece = _Slice(next(times_ns), next(times_ns), operation.name, "operation", {})
                self._tracks[place][operation.stream, ""].append(piece)
        for pid, (rank, place) in enumerate(zip(self.ranks, self._places.tolist(), strict=True), first_pid):
            name = f"{prefix}rank {rank} ({self._rerun.position_of(place)})"
            yield from _metadata("process", name, pid, 0)
            yield from self._process(pid, self._tracks.pop(place, {}))

    def _process(self, pid: int, tracks: dict[tuple[str, str], list[_Slice]]) -> Iterator[Event]:
        streams = dict.fromkeys(operation.stream for operation in self._rerun.lowered.operations)
        parts = ["", "compute", *(level.name for level in self._rerun.network.cluster.levels)]
        order = {name: index for index, name in enumerate(streams)}
        tid = 0
        for stream, part in sorted(
            tracks, key=lambda key: (order[key[0]], parts.index(key[1]) if key[1] in parts else len(parts))
        ):
            for index, track in enumerate(_without_overlap(tracks[stream, part])):
                tid += 1
                name = (f"{stream}: {part}" if part else stream) + (f" ({index + 1})" if index else "")
                yield from _metadata("thread", name, pid, tid)
                yield from (_complete(piece, pid, tid) for piece in track)

    def _observe(self, seen: Observation) -> None:
        operation, leaf, timer = seen.operation, seen.leaf, seen.step_timer
        slots = self._slots[operation.cohort]
        if not slots or leaf is operation.program:
            return
        indices = self._indices_in(timer.placement) if timer else {p: (slot,) for p, slot in slots.items()}
        part = "local" if isinstance(leaf, Local) else "compute"
        if timer and isinstance(leaf, Exchange):
            levels = self._rerun.network.cluster.levels
            part = " + ".join(levels[flow.level].name for flow in self._meter.usage(timer, leaf).flows)
        for place, index in indices.items():
            start_ns, end_ns = _ns_at(seen.start, index), _ns_at(seen.end, index)
            args: dict[str, Any] = {"operation": operation.name}
            if timer and isinstance(leaf, Exchange):
                args |= self._sent(timer, leaf, place, index)
            if seen.waited_us:
                args["waited_us"] = seen.waited_us
            if end_ns > start_ns or args.get("sent_bytes"):  # Otherwise the rank has no part in the step.
                piece = _Slice(start_ns, end_ns, label_of(seen), kind_of(leaf), args)
                self._tracks[place][operation.stream, part].append(piece)

    def _sent(self, timer: StepTimer, step: Exchange, place: int, index: tuple[int, ...]) -> dict[str, Any]:
        if (args := self._sends.get((timer, step, place))) is None:
            peers, sent_bytes = sends_of(timer, step, index)
            listed = ", ".join(map(str, self._rerun.ranks_of(peers[:_LISTED_PEERS]).tolist()))
            to = listed if len(peers) <= _LISTED_PEERS else f"{len(peers)} ranks"
            args = {
                "sent_bytes": sent_bytes,
                "to": "the switch" if isinstance(step.pattern, InSwitch) else to,
            }
            self._sends.keep((timer, step, place), args := args | self._held(timer, step))
        return args

    def _held(self, timer: StepTimer, step: Exchange) -> dict[str, Any]:
        """How long the step alone holds the busiest link of each kind, unless its track says it all."""
        levels, wires_us = self._rerun.network.cluster.levels, self._meter.usage(timer, step).wires_us
        if len(wires_us) <= 1 and all(isinstance(kind, RankLinks) for kind in wires_us):
            return {}
        named = {f"{levels[kind.level].name} {kind.name}": wire_us for kind, wire_us in wires_us.items()}
        busy = {f"{name} busy_us": wire_us for name, wire_us in named.items()}
        return busy | {"bottleneck": max(named, key=named.__getitem__)}

    def _slots_in(self, cohort: Cohort) -> dict[int, int]:
        places = self._places[np.isin(self._places, cohort.places)]
        return dict(zip(places.tolist(), cohort.slots_of(places).tolist(), strict=True))

    def _indices_in(self, placement: Placement) -> dict[int, tuple[int, ...]]:
        if placement not in self._indices:
            found = map(tuple, np.argwhere(np.isin(placement.places, self._places)).tolist())
            self._indices[placement] = {int(placement.places[index]): index for index in found}
        return self._indices[placement]


def _ns_at(clock: Clock, index: tuple[int, ...]) -> int:
    """One rank's time in whole ns, which is Perfetto's resolution."""
    if not isinstance(clock, float):
        clock = clock.item(*(at % length for at, length in zip(index, clock.shape, strict=True)))
    return round(1000 * float(clock))


def _without_overlap(slices: list[_Slice]) -> list[list[_Slice]]:
    """As few tracks as hold the slices without overlap, which the format cannot show."""
    tracks: list[list[_Slice]] = []
    for piece in sorted(slices, key=lambda piece: piece[:2]):
        track = next((track for track in tracks if track[-1].end_ns <= piece.start_ns), None)
        tracks.append([piece]) if track is None else track.append(piece)
    return tracks


def _complete(piece: _Slice, pid: int, tid: int) -> Event:
    start_us, duration_us = piece.start_ns / 1000, (piece.end_ns - piece.start_ns) / 1000
    while start_us + duration_us > piece.end_ns / 1000:  # Rounding must not push it into the next slice.
        duration_us -= ulp(piece.end_ns / 1000)
    times = {"ts": start_us, "dur": duration_us, "pid": pid, "tid": tid}
    return {"ph": "X", "name": piece.name, "cat": piece.category, **times, "args": piece.args}


def _metadata(what: str, name: str, pid: int, tid: int) -> Iterator[Event]:
    event = {"ph": "M", "ts": 0, "pid": pid, "tid": tid}
    yield event | {"name": f"{what}_name", "args": {"name": name}}
    yield event | {"name": f"{what}_sort_index", "args": {"sort_index": tid or pid}}


def check_trace(study: Study, ranks: list[int] | None = None) -> None:
    """Refuse, before it runs, a study that `write_trace` would."""
    _tracers(study, ranks, range(len(study)))


def write_trace(
    study: Study, output: Output, ranks: list[int] | None = None, points: list[int] | None = None
) -> None:
    """Write Chrome trace JSON, with a process for each of the ranks at each `ok` point.

    By default all points are tried, and `default_ranks` chooses the ranks.
    """
    tracers = _tracers(study, ranks, range(len(study)) if points is None else points)
    pid, separator = 1, "\n"
    kinds = {name: swept.key.kind for name, swept in study.sweep.keys.items()}
    with output.replacing() as draft, draft.open("w", encoding="ascii") as file:
        file.write(_HEAD)
        for point, tracer in tracers.items():
            prefix = f"{format_point(kinds, study.cells(point))}: " if kinds else ""
            for event in tracer.events(pid, prefix):
                file.write(separator + json.dumps(event))
                separator = ",\n"
            pid += len(tracer.ranks)
        file.write("\n]}\n")


def _tracers(study: Study, ranks: list[int] | None, points: Iterable[int]) -> dict[int, Tracer]:
    chosen = sorted(set(ranks or ()))
    refuse_many_points(study, MAX_POINTS, "to trace")
    refuse_past_limit(len(chosen), MAX_RANKS, "ranks to trace", "choose fewer")
    tracers, events, most_ranks = {}, 0, 0
    for point, rerun in reruns(study, points):
        try:
            _ = rerun.timeline
        except Exception:  # The point's row tells why.
            continue
        count = rerun.network.cluster.ranks
        most_ranks = max(most_ranks, count)
        if here := [rank for rank in chosen or default_ranks(rerun) if 0 <= rank < count]:
            tracers[point] = Tracer(rerun, here)
            events += tracers[point].most_events
    if most_ranks and (missing := [rank for rank in chosen if not 0 <= rank < most_ranks]):
        raise InputError(f"there is no rank {missing[0]} to trace; the ranks are 0 to {most_ranks - 1}")
    remedy = "choose fewer ranks or points, a smaller size, or fewer repeats"
    refuse_past_limit(events, MAX_EVENTS, "trace events", remedy)
    return tracers
