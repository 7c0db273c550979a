"""A rank's work as a tree, before its messages are given links and an algorithm."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import ceil
from typing import NamedTuple

from sim.collectives.schedule import Fork, Repeat, Serial, fold
from sim.engine.graph import Compute
from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.recipe import KINDS

_EPSILON_US = 1e-9

DEEPEP = "deepep"
"""The `op` of a dispatch or combine whose two hops depend on where the ranks lie."""


class Message(NamedTuple):
    """A collective in every group of a kind."""

    kind: str
    op: str
    size_bytes: int
    purpose: str
    element_bytes: int = ELEMENT_BYTES
    pairs: tuple[tuple[int, int], ...] | None = None

    @property
    def dimension(self) -> str:
        return KINDS[self.kind]

    @property
    def is_incidental(self) -> bool:
        """Whether it is none of the traffic that one would choose its dimension's algorithm for."""
        return self.kind in ("mp", "world", "embd", "mirror") or self.purpose in ("loss", "counts")

    @property
    def label(self) -> str:
        return f"{self.kind} {self.op} ({self.purpose})"


Leaf = Compute | Message
Work = Leaf | Serial[Leaf] | Fork[Leaf] | Repeat[Leaf]


class ForwardBackward(NamedTuple):
    """The forward and the backward work of a part of the model, each in the order of execution."""

    forward: list[Work]
    backward: list[Work]


def chain(*parts: ForwardBackward) -> ForwardBackward:
    """The parts in turn going forward, and so in reverse going backward."""
    return ForwardBackward(
        [w for part in parts for w in part.forward], [w for part in parts[::-1] for w in part.backward]
    )


def message(
    job: TrainingJob, kind: str, op: str, size_bytes: float, purpose: str, element_bytes: int = ELEMENT_BYTES
) -> list[Work]:
    """The message, or nothing if it has nobody to reach or nothing to carry."""
    if job.group_ranks[kind] == 1 or not size_bytes:
        return []
    return [Message(kind, op, round(size_bytes), purpose, element_bytes)]


def serial(parts: Iterable[Work]) -> Work:
    """The parts in turn, with neighbouring compute of one name as one."""
    merged: list[Work] = []
    for part in parts:
        last = merged[-1] if merged else None
        if isinstance(part, Compute) and isinstance(last, Compute) and last.label == part.label:
            merged[-1] = Compute(last.duration_us + part.duration_us, part.label)
        else:
            merged.append(part)
    return merged[0] if len(merged) == 1 else Serial(merged)


def beside(main: list[Work], messages: list[Work]) -> list[Work]:
    """`messages` while `main` runs. Messages that meet on a link share it."""
    return [Fork([serial(main), serial(messages)])] if main and messages else main + messages


def repeated(parts: list[Work], count: int) -> list[Work]:
    return [Repeat(serial(parts), count)] if count > 1 and parts else parts * count


def scaled(work: Work, factor: float) -> Work:
    """The work, with all its compute `factor` times as long."""

    def leaf(part: Leaf) -> Work:
        return Compute(part.duration_us * factor, part.label) if isinstance(part, Compute) else part

    return fold(work, leaf, Serial, Fork, Repeat)


def share_of(parts: list[Work], share: float) -> list[Work]:
    """The work, with that share of all its compute and of all its messages' bytes."""

    def leaf(part: Leaf) -> Work:
        if isinstance(part, Compute):
            return scaled(part, share)
        return part._replace(size_bytes=ceil(part.size_bytes * share))

    return parts if share == 1 else [fold(part, leaf, Serial, Fork, Repeat) for part in parts]


def messages_in(work: Work) -> Counter[Message]:
    """How often the work sends each message."""
    return fold(
        work,
        lambda part: Counter([part] if isinstance(part, Message) else []),
        lambda parts: sum(parts, Counter()),
        repeat=lambda calls, count: Counter({each: calls[each] * count for each in calls}),
    )


class WorkTimer:
    """Where work's time goes when all ranks start it together and nothing else wants their links."""

    def __init__(self, message_us: Callable[[Message], float] = lambda message: 0.0) -> None:
        self._message_us = message_us
        self._known: dict[Work, dict[str, float]] = {}

    def total_us(self, work: Work) -> float:
        return sum(self.parts_us(work).values())

    def parts_us(self, work: Work) -> dict[str, float]:
        """The µs of `compute` and of each dimension's exposed messages (almost 0 if all are hidden)."""
        if isinstance(work, Compute):
            return {"compute": work.duration_us}
        if (parts := self._known.get(work)) is None:
            parts = self._known[work] = self._measure(work)
        return parts

    def _measure(self, work: Message | Serial[Leaf] | Fork[Leaf] | Repeat[Leaf]) -> dict[str, float]:
        if isinstance(work, Message):
            return {work.dimension: max(self._message_us(work), _EPSILON_US)}
        if isinstance(work, Repeat):
            return {name: time_us * work.count for name, time_us in self.parts_us(work.body).items()}
        total: dict[str, float] = {}
        for index, part in enumerate(work.parts):
            parts, share = self.parts_us(part), 1.0
            if index and isinstance(work, Fork):
                share = max(1 - sum(total.values()) / sum(parts.values()), _EPSILON_US / sum(parts.values()))
            for name, time_us in parts.items():
                total[name] = total.get(name, 0.0) + share * time_us
        return total
