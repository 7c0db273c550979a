"""What a trace says, whichever profiler wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Self

import numpy as np

from sim.base.errors import InputError
from sim.base.types import Floats, Ints

COMPUTE, COPY, COMMUNICATION, HOST = range(4)
NO_LAUNCH = -inf
UNKNOWN_OP = "unknown"
MAX_TIME_US = 1e13


class Call(NamedTuple):
    """One rank's part in a collective or a transfer. Whatever the trace does not say is `None`."""

    op: str
    """Our name, the library's own if we have none, or `UNKNOWN_OP`."""
    size_bytes: int | None = None
    """The larger buffer; for an all-to-all, what the rank sends."""
    element_bytes: int = 1
    group: str | None = None
    members: tuple[int, ...] | None = None
    """The group's ranks. None at all stands for every rank."""
    group_ranks: int | None = None
    is_estimate: bool = False
    """Whether the size comes from the bytes on the rank's links, so that ranks may differ."""
    is_share: bool = False
    """Whether the size is one rank's share, still to be multiplied by the group's size."""
    peer_bytes: tuple[int, ...] | None = None
    peer: int | None = None
    sends: bool = False
    receives: bool = False
    tag: int = 0


class Task(NamedTuple):
    """Work on a stream. Times are µs from the origin of its rank's trace."""

    stream: str
    start_us: float
    duration_us: float
    name: str
    kind: int
    launch_us: float = NO_LAUNCH
    call: Call | None = None
    step: int = 0


class StreamWait(NamedTuple):
    """A host call after which a stream waits for another one."""

    at_us: float
    stream: str | None = None
    on_stream: str | None = None
    recorded_us: float = 0.0
    """When the event was recorded on `on_stream`."""


class HostSync(NamedTuple):
    """A host call that returns only when a stream has drained; with no stream, when the device has."""

    start_us: float
    end_us: float
    name: str
    stream: str | None = None


@dataclass(slots=True, eq=False)
class Tasks:
    """A rank's tasks as columns."""

    stream_names: list[str]
    streams: Ints
    starts_us: Floats
    durations_us: Floats
    names: list[str]
    kinds: Ints
    launches_us: Floats
    calls: dict[int, Call]
    steps: Ints
    """The position of each task's step: −1 before the first, and the number of steps after the last."""

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> Self:
        if all(task.kind == HOST for task in tasks):
            raise InputError("the trace has no device task; record the device's activity too")
        streams, starts, durations, names, kinds, launches, calls, steps = zip(*tasks, strict=True)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(streams))}
        starts_us, durations_us = np.array(starts, float), np.array(durations, float)
        if not (sound := (durations_us >= 0) & (np.abs(starts_us) + durations_us < MAX_TIME_US)).all():
            raise InputError(f"the task {names[sound.argmin()][:80]!r} has an impossible start or duration")
        return cls(
            list(numbers),
            np.array([numbers[name] for name in streams]),
            starts_us,
            durations_us,
            list(names),
            np.array(kinds),
            np.array(launches, float),
            {index: call for index, call in enumerate(calls) if call},
            np.array(steps),
        )

    @classmethod
    def in_stream_order(cls, tasks: list[Task], host_steps: Sequence[tuple[float, float]] = ()) -> Self:
        """By stream, then by start. A task without a launch takes that of the task before it.

        With `host_steps`, a task belongs to the step that launched it.
        """
        tasks.sort(key=lambda task: task[:3])
        self = cls.of(tasks)
        self.launches_us = np.minimum(self.launches_us, self.starts_us)
        for span in self.stream_spans():
            np.maximum.accumulate(self.launches_us[span], out=self.launches_us[span])
        if host_steps:
            issued_us = self.launches_us if self.has_launches else self.starts_us
            bounds_us = np.array([host_steps[0][0], *(end_us for _, end_us in host_steps)])
            self.steps = np.maximum.accumulate(bounds_us).searchsorted(issued_us, "right") - 1
        return self

    def stream_spans(self) -> list[slice]:
        """Where each stream's tasks lie, if they are in stream order."""
        bounds = self.streams.searchsorted(np.arange(len(self.stream_names) + 1)).tolist()
        return list(map(slice, bounds, bounds[1:]))

    @property
    def ends_us(self) -> Floats:
        return self.starts_us + self.durations_us

    @property
    def has_launches(self) -> bool:
        return bool((self.launches_us > NO_LAUNCH).any())

    def __len__(self) -> int:
        return len(self.names)


@dataclass(slots=True, eq=False)
class RankTrace:
    """What one rank recorded."""

    tasks: Tasks
    rank: int | None = None
    world_size: int | None = None
    device: str | None = None
    origin_us: int = 0
    """The time on the ranks' common clock from which this rank's times are counted."""
    step_numbers: tuple[int, ...] = ()
    """As the profiler numbers them. A trace without any is one step."""
    host_steps: Sequence[tuple[float, float]] = ()
    """When each step began and ended on the host. Without them a step is the span of its kernels."""
    waits: list[StreamWait] = field(default_factory=list)
    syncs: list[HostSync] = field(default_factory=list)
    after: list[Ints] | None = None
    """In a graph, which has no clock: the tasks that each task depends on."""
    notes: list[str] = field(default_factory=list)
    file: str = ""

    @property
    def step_count(self) -> int:
        return len(self.step_numbers) or 1


@dataclass(slots=True, eq=False)
class TracedCollective:
    """A collective or a transfer, with the parts that the traced ranks took in it."""

    call: Call
    """What the ranks agree on. Its `members` are `None` only for a transfer whose peer is unknown."""
    tasks: dict[int, int]
    """The task of each traced rank."""
    transfer_us: float
    """The least duration, which holds no waiting if every rank of the group is traced."""
    pairs: tuple[tuple[int, int], ...] | None = None
    """For a transfer: source and target, as positions among the members."""
    peer_bytes: tuple[tuple[int, ...], ...] | None = None
    early_ranks: frozenset[int] = frozenset()
    """Ranks that had finished before the last one started, as a buffered send does."""


@dataclass(eq=False)
class Trace:
    """A job's trace: its ranks, and their collectives matched with each other."""

    format: str
    ranks: dict[int, RankTrace]
    world_size: int
    """As recorded, or else the least that the trace allows."""
    knows_world: bool
    collectives: list[TracedCollective]
    """Those within the steps. The collectives of one group are in their order."""
    assumed_groups: dict[str, tuple[int, ...]]
    """The groups whose members the trace does not name, with those that were assumed."""
    notes: list[str]
    digest: str = ""
    """Of the files' unpacked content, whatever their names."""

    @property
    def is_graph(self) -> bool:
        return next(iter(self.ranks.values())).after is not None

    def members_of(self, collective: TracedCollective) -> Sequence[int]:
        """Its ranks, as far as they are known."""
        members = collective.call.members
        return tuple(collective.tasks) if members is None else members or range(self.world_size)

    def lacks_ranks_of(self, collective: TracedCollective) -> bool:
        """Whether its transfer time may include waiting for a rank that is not traced."""
        members = collective.call.members
        if members is None or (not members and not self.knows_world):
            return True
        return len(collective.tasks) < (len(members) or self.world_size)
