"""The collectives of a profiler's trace, as the runs of a benchmark."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from sim.base.errors import InputError, first_few
from sim.calibration.measurements.run import LogRun
from sim.traces.names import TRANSFER
from sim.traces.trace import Trace, TracedCollective

_RANKS_OF_A_SERVER = 8
"""A job of up to this many ranks usually runs in one server."""


def read_trace_runs(paths: Sequence[Path], nodes: int | None) -> tuple[list[LogRun], list[str]]:
    """A run for each operation and scale, with the median time of each size, and notes on what is left out.

    The job's ranks are taken to fill its `nodes` in order.
    """
    from sim.traces.read import read_trace

    trace = read_trace(paths)
    world = trace.world_size
    assumed = []
    if nodes is None and world <= _RANKS_OF_A_SERVER:
        nodes, assumed = 1, [f"its {world} ranks are taken to be in one node; if they were not, give nodes"]
    if nodes is None:
        raise InputError(
            f"the trace does not say on how many nodes its {world} ranks ran; "
            "give nodes (--nodes on the command line)",
            file=str(paths[0]),
        )
    if nodes < 1 or world % nodes:
        raise InputError(f"{world} ranks cannot be spread evenly over {nodes} nodes", file=str(paths[0]))
    times_us: dict[tuple[str, int, int], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    left_out, upper_bounds = Counter[str](), 0
    for each in trace.collectives:
        members = trace.members_of(each)
        widths = Counter(rank // (world // nodes) for rank in members)
        if flaw := _flaw(trace, each) or (
            len({*widths.values()}) > 1 and "their group is uneven over the nodes"
        ):
            left_out[flaw] += 1
            continue
        size_bytes = (each.call.size_bytes or 0) * (len(members) if each.call.is_share else 1)
        times_us[each.call.op, len(members), len(widths)][size_bytes].append(each.transfer_us)
        upper_bounds += trace.lacks_ranks_of(each)
    notes = assumed + [f"left out {count} collectives: {flaw}" for flaw, count in left_out.items()]
    if upper_bounds:
        notes.append(
            "ranks are missing, so waiting and transfer cannot be separated: "
            f"{upper_bounds} times are upper bounds"
        )
    if not times_us:
        raise InputError(
            first_few(["the trace has no collective to measure", *notes], 4, 600, "; "), file=str(paths[0])
        )
    typical = min if upper_bounds else median  # Of times that include waiting, the least has least of it.
    runs = [
        LogRun(
            1, trace.format, *scale, rows=[(size, typical(each)) for size, each in sorted(by_size.items())]
        )
        for scale, by_size in times_us.items()
    ]
    return runs, [f"{paths[0]}: {note}" for note in notes]


def _flaw(trace: Trace, collective: TracedCollective) -> str | None:
    call = collective.call
    if not call.size_bytes:
        return "they have no size"
    if not collective.transfer_us:
        return "they have no time"
    if call.members is None or len(trace.members_of(collective)) < 2:
        return "they have no known peer"
    if not call.members and not trace.knows_world and call.group_ranks != trace.world_size:
        return "the size of their group is not recorded"
    if call.op == TRANSFER and len(collective.pairs or ()) < 2:
        return "they go one way only, and a benchmark's send_recv goes both ways"
    return None
