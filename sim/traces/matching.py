"""Joins the ranks' traces: which of their calls are one collective, and whether the ranks agree."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from sim.base.errors import InputError, quoted, refuse_past_limit
from sim.base.units import MAX_SIZE_BYTES
from sim.traces.names import TRANSFER
from sim.traces.trace import UNKNOWN_OP, Call, RankTrace, Trace, TracedCollective

MAX_WORLD_SIZE = 1_048_576

_SAME_TIME_US = 200.0
"""Ranks that finish a collective together record ends within this. 53 µs is the most that was seen."""
_END_TOGETHER = ("all_reduce", "all_gather", "reduce_scatter", "barrier")
_SIZES_DIFFER = ("all_to_all", "gather", "scatter", TRANSFER)


class _Part(NamedTuple):
    """One rank's call, with its times from the origin of the rank's trace."""

    rank: int
    task: int
    call: Call
    start_us: float
    end_us: float


Calls = dict[int, list[_Part]]
"""The calls of one group, in order, by rank."""


def match_ranks(format_name: str, traces: Sequence[RankTrace]) -> Trace:
    ranks = _by_rank(traces)
    stated = next((trace.world_size for trace in traces if trace.world_size), None)
    calls = [call for trace in traces for call in trace.tasks.calls.values()]
    named = [max(members) for members in {call.members for call in calls} if members]
    highest = max(*ranks, *named, *(max((call.group_ranks or 0) - 1, call.peer or 0) for call in calls), 0)
    refuse_past_limit(stated or highest + 1, MAX_WORLD_SIZE, "ranks", file=traces[0].file)
    if stated and highest >= stated:
        raise InputError(f"the trace names rank {highest} in a world of {stated} ranks", file=traces[0].file)
    is_all = traces[0].after is not None and len(ranks) > max(highest, 1)  # A graph has a file for each rank.
    notes = list(dict.fromkeys(note for trace in traces for note in trace.notes))
    whole = Trace(format_name, ranks, stated or highest + 1, bool(stated) or is_all, [], {}, notes)
    _Matcher(whole).match()
    return whole


def _by_rank(traces: Sequence[RankTrace]) -> dict[int, RankTrace]:
    ranks: dict[int, RankTrace] = {}
    first = traces[0]
    for trace in traces:
        if trace.rank is None and len(traces) > 1:
            raise InputError("the file does not say which rank it is; give it alone", file=trace.file)
        if (other := ranks.setdefault(trace.rank or 0, trace)) is not trace:
            message = f"rank {trace.rank} is also in {other.file}; give one recording of each rank"
            raise InputError(message, file=trace.file)
        for what, ours, theirs in (
            ("world size", trace.world_size or first.world_size, first.world_size or trace.world_size),
            ("steps", list(trace.step_numbers), list(first.step_numbers)),
        ):
            if ours != theirs:
                message = f"rank {trace.rank} and rank {first.rank} disagree on the {what}"
                raise InputError(f"{message}: {quoted(ours)} and {quoted(theirs)}", file=trace.file)
    return dict(sorted(ranks.items()))


class _Matcher:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._matched: list[tuple[list[_Part], str, tuple[int, ...] | None]] = []

    def match(self) -> None:
        transfers = []
        for (label, stated), calls in self._groups().items():
            for members, own in self._split(label, stated, calls):
                transfers += self._match_group(label, members, own)
        self._align_clocks()
        self._match_transfers(transfers)
        self._trace.collectives = [self._collective(*each) for each in self._matched]

    def _groups(self) -> dict[tuple[str, tuple[int, ...] | None], Calls]:
        """The calls within the steps, by their group's name and members. A stream stands in for a name."""
        groups: dict[tuple[str, tuple[int, ...] | None], Calls] = defaultdict(lambda: defaultdict(list))
        first_streams: list[str] = []
        for rank, trace in self._trace.ranks.items():
            tasks = trace.tasks
            starts_us, ends_us, steps = tasks.starts_us.tolist(), tasks.ends_us.tolist(), tasks.steps.tolist()
            issued = list(zip(tasks.launches_us.tolist(), starts_us, strict=True))
            order = sorted(
                (t for t in tasks.calls if 0 <= steps[t] < trace.step_count), key=issued.__getitem__
            )
            streams = {task: tasks.stream_names[tasks.streams[task]] for task in order}
            named = {streams[t]: tasks.calls[t] for t in order if tasks.calls[t].group is not None}
            unnamed = [stream for stream in dict.fromkeys(streams.values()) if stream not in named]
            first_streams = first_streams or unnamed
            is_renumbered = len(unnamed) == len(first_streams) and {*unnamed} != {*first_streams}
            alias = dict(zip(unnamed, first_streams if is_renumbered else unnamed, strict=True))
            for task in order:
                call, stream = tasks.calls[task], streams[task]
                like = named.get(stream, call) if call.group is None else call
                label = f"stream {alias[stream]}" if like.group is None else like.group
                groups[label, like.members][rank].append(
                    _Part(rank, task, call, starts_us[task], ends_us[task])
                )
        return groups

    def _split(
        self, label: str, members: tuple[int, ...] | None, calls: Calls
    ) -> Iterator[tuple[tuple[int, ...], Calls]]:
        """The groups that go by this name, with their calls. No members stands for all ranks."""
        world = self._trace.world_size
        if members is not None:
            if strangers := calls.keys() - (members or calls.keys()):
                raise self._error(
                    min(strangers), f"rank {min(strangers)} is not in its group {quoted(label)}"
                )
            yield () if members == tuple(range(world)) else members, calls
            return
        size = max(part.call.group_ranks or 0 for parts in calls.values() for part in parts)
        is_named = any(part.call.group is not None for parts in calls.values() for part in parts)
        if size >= world:
            yield (), calls
        elif is_named and len(calls) >= size and (size or len(calls) < len(self._trace.ranks)):
            yield tuple(calls) if len(calls) < world else (), calls
        elif not size or world % size:
            self._trace.assumed_groups[label] = ()
            yield (), calls
        else:
            grid = np.arange(world)
            layouts = [grid.reshape(-1, size).tolist(), grid.reshape(size, -1).T.tolist()]
            for group in min(layouts, key=lambda layout: self._misfit(layout, calls)):
                if own := {rank: calls[rank] for rank in group if rank in calls}:
                    self._trace.assumed_groups.setdefault(label, tuple(group))
                    yield tuple(group), own

    def _misfit(self, layout: list[list[int]], calls: Calls) -> tuple[int, float]:
        """How badly these groups fit: the traced members without calls, then the spread of the ends."""
        absent, spreads_us = 0, []
        for group in layout:
            if own := [calls[rank] for rank in group if rank in calls]:
                absent += sum(rank in self._trace.ranks for rank in group) - len(own)
                ends_us = [[self._end_us(part) for part in parts] for parts in zip(*own, strict=False)]
                spreads_us += [max(each) - min(each) for each in ends_us]
        return absent, max(median(spreads_us), _SAME_TIME_US)

    def _match_group(self, label: str, members: tuple[int, ...], calls: Calls) -> list[tuple[_Part, str]]:
        """Match the group's k-th calls with each other. Returns its transfers, which take only two ranks."""
        trace = self._trace
        ranks = [rank for rank in members or trace.ranks if rank in trace.ranks]
        pair = members or tuple(range(trace.world_size if trace.knows_world else 0)[:3])
        transfers, collectives = [], {}
        for rank in ranks:
            parts = calls.get(rank, [])
            collectives[rank] = [part for part in parts if not self._is_transfer(part, len(pair))]
            for part in (part for part in parts if self._is_transfer(part, len(pair))):
                if part.call.peer is None and len(pair) == 2:
                    part = part._replace(call=part.call._replace(peer=sum(pair) - rank))
                transfers.append((part, label))
        for position, row in enumerate(zip(*collectives.values(), strict=False)):
            self._check_agreement(row, f"collective {position + 1} of the group {quoted(label)}")
            self._matched.append((list(row), label, members))
        for one, other in pairwise(ranks):
            if len(collectives[one]) != len(collectives[other]):
                raise self._error(
                    other,
                    f"rank {one} and rank {other} disagree on the group {quoted(label)}: they have "
                    f"{len(collectives[one])} and {len(collectives[other])} collectives in it",
                )
        return transfers

    @staticmethod
    def _is_transfer(part: _Part, group_ranks: int) -> bool:
        """A kernel that is launched for a batch of sends and receives has no operation's name."""
        return part.call.op == TRANSFER or (part.call.op == UNKNOWN_OP and group_ranks != 2)

    def _check_agreement(self, parts: Sequence[_Part], which: str) -> None:
        known = [part for part in parts if part.call.op != UNKNOWN_OP]
        sized = [part for part in known if part.call.size_bytes is not None and not part.call.is_estimate]
        for one, other in pairwise(known):
            if one.call.op != other.call.op:
                message = f"rank {one.rank} and rank {other.rank} disagree on {which}"
                raise self._error(other.rank, f"{message}: {one.call.op} and {other.call.op}")
        for one, other in pairwise(sized):
            if one.call.size_bytes != other.call.size_bytes and one.call.op not in _SIZES_DIFFER:
                message = f"rank {one.rank} and rank {other.rank} disagree on the size of {which}"
                raise self._error(
                    other.rank, f"{message}: {one.call.size_bytes} and {other.call.size_bytes} B"
                )

    def _align_clocks(self) -> None:
        """Move the clock of a rank on which collectives steadily end earlier or later than on its peers."""
        if self._trace.is_graph:
            return
        differences_us: dict[int, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for parts, _, _ in self._matched:
            for part in parts[1:] if parts[0].call.op in _END_TOGETHER else ():
                difference_us = self._end_us(part) - self._end_us(parts[0])
                differences_us[parts[0].rank][part.rank].append(difference_us)
                differences_us[part.rank][parts[0].rank].append(-difference_us)
        shifts_us: dict[int, int] = {}
        for first in differences_us:
            reached = [] if first in shifts_us else [first]
            shifts_us.setdefault(first, 0)
            for rank in reached:
                for peer, each_us in differences_us[rank].items():
                    if peer not in shifts_us:
                        offset_us = median(each_us) + shifts_us[rank]
                        scatter_us = median(abs(one + shifts_us[rank] - offset_us) for one in each_us)
                        is_off = abs(offset_us) > max(_SAME_TIME_US, 4 * scatter_us)
                        shifts_us[peer] = round(offset_us) if is_off else 0
                        reached.append(peer)
        for rank, shift_us in shifts_us.items():
            self._trace.ranks[rank].origin_us -= shift_us
        if most_us := max(map(abs, shifts_us.values()), default=0):
            self._trace.notes.append(f"the ranks' clocks differ by up to {most_us} us, and were aligned")

    def _match_transfers(self, transfers: list[tuple[_Part, str]]) -> None:
        """Transfers match in order where both sides name each other, and else by ending together."""
        channels: dict[tuple[str, int, int, int, bool], Calls] = defaultdict(lambda: defaultdict(list))
        loose: dict[str, list[_Part]] = defaultdict(list)
        batched = {label for part, label in transfers if part.call.op == UNKNOWN_OP or part.call.is_estimate}
        for part, label in transfers:
            if (peer := part.call.peer) is None:
                loose[label].append(part)
            elif peer == part.rank:
                raise self._error(peer, f"rank {peer} names itself as the peer of a transfer")
            else:
                low, high = sorted((part.rank, peer))
                is_upward = label in batched or part.call.sends == (part.rank == low)
                channels[label, low, high, part.call.tag, is_upward][part.rank].append(part)
        for (label, low, high, _, _), calls in channels.items():
            sides = [calls[rank] for rank in (low, high) if rank in self._trace.ranks]
            if len(sides[0]) == len(sides[-1]):
                self._matched += [(list(row), label, (low, high)) for row in zip(*sides, strict=True)]
            elif label in batched:
                loose[label] += sides[0] + sides[1]
            else:
                message = f"rank {low} and rank {high} disagree on their sends and receives"
                raise self._error(high, f"{message}: they have {len(sides[0])} and {len(sides[1])}")
        for label, parts in loose.items():
            parts.sort(key=self._end_us, reverse=True)
            while parts:
                row = [parts.pop()]
                while parts and parts[-1].rank not in [part.rank for part in row]:
                    if self._end_us(parts[-1]) - self._end_us(row[0]) > _SAME_TIME_US:
                        break
                    row.append(parts.pop())
                members = tuple(sorted(part.rank for part in row))
                self._matched.append((row, label, members if len(members) > 1 else None))

    def _collective(
        self, parts: list[_Part], label: str, members: tuple[int, ...] | None
    ) -> TracedCollective:
        trace = self._trace
        call = max((part.call for part in parts), key=_how_telling)._replace(group=label, members=members)
        ranks = len(members or ()) or trace.world_size
        if call.size_bytes is not None and not 0 <= call.size_bytes <= MAX_SIZE_BYTES:
            raise self._error(parts[0].rank, f"a {call.op} has the impossible size {call.size_bytes}")
        if call.is_share and call.size_bytes and not trace.is_graph:
            is_known = members or trace.knows_world or call.group_ranks
            call = call._replace(size_bytes=call.size_bytes * ranks if is_known else None, is_share=False)
        early: frozenset[int] = frozenset()
        if call.op not in _END_TOGETHER and not trace.is_graph:
            last_start_us = max(self._end_us(part) - part.end_us + part.start_us for part in parts)
            early = frozenset(part.rank for part in parts if self._end_us(part) < last_start_us)
        transfer_us = min(part.end_us - part.start_us for part in parts if part.rank not in early)
        if trace.is_graph and call.op == TRANSFER:  # A converter may time only one side.
            transfer_us = transfer_us or max(part.end_us for part in parts)
        collective = TracedCollective(call, {part.rank: part.task for part in parts}, transfer_us)
        collective.early_ranks = early
        if call.op == TRANSFER and members and len(members) == 2:
            collective.pairs = _pairs({members.index(part.rank): part.call for part in parts})
        rows = tuple(part.call.peer_bytes for part in parts if part.call.peer_bytes)
        if len(rows) == ranks == len(rows[0]):
            collective.peer_bytes = rows
        return collective

    def _end_us(self, part: _Part) -> float:
        """When the call ended, counted from the origin of the lowest rank."""
        ranks = self._trace.ranks
        return ranks[part.rank].origin_us - next(iter(ranks.values())).origin_us + part.end_us

    def _error(self, rank: int, message: str) -> InputError:
        return InputError(message, file=self._trace.ranks[rank].file)


def _how_telling(call: Call) -> tuple[bool, bool, int]:
    is_exact = call.size_bytes is not None and not call.is_estimate
    return call.op != UNKNOWN_OP, is_exact, -1 if call.size_bytes is None else call.size_bytes


def _pairs(calls: Mapping[int, Call]) -> tuple[tuple[int, int], ...] | None:
    """The directions of a transfer between two ranks, from the call at each position."""
    pairs = {(place, 1 - place) for place, call in calls.items() if call.sends}
    pairs |= {(1 - place, place) for place, call in calls.items() if call.receives}
    return tuple(sorted(pairs)) or None
