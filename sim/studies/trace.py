"""A study as a trace for Perfetto."""

import json
from collections.abc import Iterable

from sim.base.errors import InputError
from sim.base.outputs import Kind, Output
from sim.results.cells import spell_point
from sim.results.trace import Tracer, default_ranks
from sim.scenario.study import Study
from sim.studies.details import reruns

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


def check_trace(study: Study, ranks: list[int] | None = None) -> None:
    """Refuse, before it runs, a study that `write_trace` would."""
    _tracers(study, ranks, range(len(study)))


def write_trace(
    study: Study, output: Output, ranks: list[int] | None = None, points: list[int] | None = None
) -> None:
    """Write Chrome trace JSON, with a process for each of the ranks at each `ok` point.

    By default all points are tried, and the ranks are those that tell the story: see `default_ranks`.
    """
    tracers = _tracers(study, ranks, range(len(study)) if points is None else points)
    pid, separator = 1, "\n"
    kinds = {name: swept.key.kind for name, swept in study.sweep.keys.items()}
    with output.replacing() as draft, draft.open("w", encoding="ascii") as file:
        file.write(_HEAD)
        for point, tracer in tracers.items():
            prefix = f"{spell_point(kinds, study.cells(point))}: " if kinds else ""
            for event in tracer.events(pid, prefix):
                file.write(separator + json.dumps(event))
                separator = ",\n"
            pid += len(tracer.ranks)
        file.write("\n]}\n")


def _tracers(study: Study, ranks: list[int] | None, points: Iterable[int]) -> dict[int, Tracer]:
    chosen = sorted(set(ranks or ()))
    if len(study) > MAX_POINTS:
        raise InputError(
            f"{len(study):,} points is past the limit of {MAX_POINTS} for a trace; "
            "fix some swept keys with --set"
        )
    if len(chosen) > MAX_RANKS:
        raise InputError(
            f"{len(chosen):,} ranks is past the limit of {MAX_RANKS:,} for a trace; choose fewer"
        )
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
    if events > MAX_EVENTS:
        raise InputError(
            f"{events:,} events is past the limit of {MAX_EVENTS:,} for a trace; "
            "choose fewer ranks or points, a smaller size, or fewer repeats"
        )
    return tracers
