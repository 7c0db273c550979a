"""A pipeline schedule at given sizes: where its chunks lie, and all its passes and transfers as one list."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.workloads.training.orders import ORDERS, Order, Sizes, Turn, warmup_passes


class Pass(NamedTuple):
    chunk: int
    micro_batch: int
    kind: str
    """F, B, I or W, as in `Turn`."""


class Step(NamedTuple):
    """A stage's turn, with its micro-batches."""

    stage: int
    turn: Turn
    passes: tuple[Pass, ...]


class Transfer(NamedTuple):
    """Between two stages: the output of one pass, or in plain 1F1B of one each way.

    An I counts as a B here, since the two take and give the same tensors.
    """

    source: int
    target: int
    outputs: tuple[Pass, ...]
    inputs: tuple[Pass, ...]


class Pipeline(NamedTuple):
    schedule: str
    sizes: Sizes

    @property
    def order(self) -> Order:
        return ORDERS[self.schedule]

    @property
    def chunks(self) -> int:
        """How many chunks the model is cut into."""
        return self.sizes.stages * (2 if self.order.route == "v" else self.sizes.virtual)

    @property
    def copies(self) -> int:
        """How many copies of the model the stages hold."""
        return 2 if self.order.route == "both_ends" else 1

    @property
    def is_plain(self) -> bool:
        """Whether it is 1F1B without interleaving, in which two stages meet for every transfer."""
        return self.schedule == "1f1b" and self.sizes.virtual == 1

    @property
    def period(self) -> int:
        """After how many micro-batches the steady state's order repeats."""
        return self.sizes.stages if self.sizes.virtual > 1 else self.copies

    def with_micro_batches(self, micro_batches: int) -> "Pipeline":
        return self._replace(sizes=self.sizes._replace(micro_batches=micro_batches))

    def chunks_of(self, stage: int) -> tuple[int, ...]:
        """The chunks whose weights a stage holds, in the order in which it first runs them."""
        if self.order.route == "loop":
            return tuple(range(stage, self.chunks, self.sizes.stages))
        mirror = self.chunks - 1 - stage
        return min(stage, mirror), max(stage, mirror)

    def stage_of(self, chunk: int, micro_batch: int = 0) -> int:
        """Where a micro-batch passes a chunk. In DualPipe the odd ones enter at the last stage."""
        route = self.order.route
        if route == "loop":
            return chunk % self.sizes.stages
        mirror = self.chunks - 1 - chunk
        return min(chunk, mirror) if route == "v" else mirror if micro_batch % 2 else chunk

    def turns(self, stage: int) -> list[Turn]:
        """A stage's turns. Each W has the index of the chunk that it finishes."""
        turns, unfinished = self.order.turns(stage, self.sizes), deque[int]()
        for at, turn in enumerate(turns):
            if turn[0][0] == "I":
                unfinished.append(turn[0][1])
            elif turn[0][0] == "W":
                turns[at] = (("W", unfinished.popleft()),)
        return turns

    def steps(self, stage: int) -> Iterator[Step]:
        chunks = self.chunks_of(stage)
        # A chunk takes its micro-batches in order, each way.
        firsts = [int(self.stage_of(chunk) != stage) for chunk in chunks]
        forward, backward = ([count(first, self.copies) for first in firsts] for _ in "FB")
        unfinished = deque[int]()
        for turn in self.turns(stage):
            passes = []
            for kind, own in turn:
                number = (
                    unfinished.popleft() if kind == "W" else next((forward if kind == "F" else backward)[own])
                )
                if kind == "I":
                    unfinished.append(number)
                passes.append(Pass(chunks[own], number, kind))
            yield Step(stage, turn, tuple(passes))

    def turn_counts(self, stage: int) -> dict[Turn, int]:
        """How often a stage has each turn."""
        if self.schedule == "1f1b" and not self.sizes.paired:
            turns: list[Turn] = [((kind, own),) for own in range(self.sizes.virtual) for kind in "FB"]
            return dict.fromkeys(turns, self.sizes.micro_batches)
        return _turn_counts(self, stage)

    def peak_held(self, stage: int, amounts: Sequence[float]) -> float:
        """The most that a stage holds at once, if a pass through chunk c holds `amounts[c]`.

        A pass holds it from its forward pass until its weights' gradient is computed.
        """
        # Nothing new happens once the steady state has gone round.
        short = self.with_micro_batches(min(self.sizes.micro_batches, 4 * self.sizes.stages))
        return _peak_held(short, stage, tuple(amounts[chunk] for chunk in self.chunks_of(stage)))


@lru_cache(maxsize=4096)
def _turn_counts(pipeline: Pipeline, stage: int) -> dict[Turn, int]:
    return Counter(pipeline.turns(stage))


@lru_cache(maxsize=4096)
def _peak_held(pipeline: Pipeline, stage: int, amounts: tuple[float, ...]) -> float:
    signs, chunks = _changes(pipeline, stage)
    peak: float = (signs * np.array(amounts).take(chunks)).cumsum().max().item()
    return peak


@lru_cache(maxsize=1024)
def _changes(pipeline: Pipeline, stage: int) -> tuple[Ints, Ints]:
    """For each of a stage's passes: whether it takes or frees memory, and the index of its chunk."""
    signs = {"F": 1, "I": 0, "B": -1, "W": -1}
    passes = [one for turn in pipeline.turns(stage) for one in turn]
    return np.array([signs[kind] for kind, _ in passes]), np.array([own for _, own in passes])


def whole(one: Pass) -> Pass:
    """The pass as its neighbours see it."""
    return Pass(one.chunk, one.micro_batch, "B") if one.kind == "I" else one


def _successor(one: Pass, chunks: int) -> Pass | None:
    """The pass that takes this one's output."""
    chunk, micro_batch, kind = one
    if kind == "F":
        return Pass(chunk, micro_batch, "B") if chunk == chunks - 1 else Pass(chunk + 1, micro_batch, "F")
    return Pass(chunk - 1, micro_batch, "B") if chunk and kind != "W" else None


def ideal_times(pipeline: Pipeline, duration: Callable[[Turn], int]) -> list[tuple[int, int, Step]]:
    """Each step with its start and its end, if messages were free."""
    stages, chunks = pipeline.sizes.stages, pipeline.chunks
    queues = [list(pipeline.steps(stage))[::-1] for stage in range(stages)]
    inputs = {Pass(0, micro_batch, "F"): 0 for micro_batch in range(pipeline.sizes.micro_batches)}
    free, timed, awake = [0] * stages, list[tuple[int, int, Step]](), list(range(stages))
    while awake:
        queue = queues[stage := awake.pop()]
        while queue:
            step = queue[-1]
            arrivals = [inputs.get(whole(one), -1) for one in step.passes if one.kind != "W"]
            if -1 in arrivals:
                break
            start = max([free[stage], *arrivals])
            free[stage] = end = start + duration(step.turn)
            timed.append((start, end, queue.pop()))
            for one in step.passes:
                if target := _successor(one, chunks):
                    inputs[target] = end
                    awake.append(pipeline.stage_of(target.chunk, target.micro_batch))
    if any(queues):
        raise RuntimeError(f"the order of {pipeline} has a deadlock")
    return timed


@lru_cache(maxsize=1024)
def _usual_duration(turn: Turn) -> int:
    return sum(1 + (kind == "B") for kind, _ in turn)


@lru_cache(maxsize=4)
def issue_order(pipeline: Pipeline) -> tuple[Step | Transfer, ...]:
    """All steps and transfers, by when they would start if chunks were equal and messages free.

    So each comes after all that it waits for, and no rank enqueues anything long before its time.
    """
    steps, chunks, is_plain = ideal_times(pipeline, _usual_duration), pipeline.chunks, pipeline.is_plain
    ends = {step.passes[0]: end for _, end, step in steps} if is_plain else {}
    timed: list[tuple[tuple[int, int, int], Step | Transfer]] = []
    for start, end, step in steps:
        timed.append(((start, 1, 0), step))
        for one in step.passes:
            target = _successor(one, chunks)
            if target is None or (stage := pipeline.stage_of(target.chunk, one.micro_batch)) == step.stage:
                continue
            transfer, ready = Transfer(step.stage, stage, (whole(one),), (target,)), end
            if is_plain:
                # A stage that alternates hands on an activation and takes back a gradient in one call.
                lead = warmup_passes(min(stage, step.stage), pipeline.sizes)
                if one.kind == "F" and one.micro_batch >= lead:
                    continue
                if one.kind == "B" and (later := one.micro_batch + lead) < pipeline.sizes.micro_batches:
                    other = Pass(stage, later, "F")
                    transfer = Transfer(
                        stage, step.stage, (other, one), (Pass(one.chunk, later, "F"), target)
                    )
                    ready = max(ready, ends[other])
            timed.append(((ready, 0, one.micro_batch), transfer))
    timed.sort(key=lambda entry: entry[0])
    return tuple(step for _, step in timed)
