"""Megatron-LM's pipeline schedules, 1F1B and interleaved, as one list for all stages."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from sim.workloads.training.orders import ORDERS, Order, Sizes


class Pipeline(NamedTuple):
    """A schedule at given sizes: where its chunks lie, and what its stages hold."""

    schedule: str
    sizes: Sizes

    @property
    def order(self) -> Order:
        return ORDERS[self.schedule]

    @property
    def chunks(self) -> int:
        """How many chunks the model is cut into."""
        return self.sizes.stages * (2 if self.order.route == "v" else self.sizes.virtual)

    def chunks_of(self, stage: int) -> tuple[int, ...]:
        """The chunks whose weights a stage holds, in the order in which it first runs them."""
        if self.order.route == "loop":
            return tuple(range(stage, self.chunks, self.sizes.stages))
        mirror = self.chunks - 1 - stage
        return min(stage, mirror), max(stage, mirror)

    def stage_of(self, chunk: int, micro_batch: int = 0) -> int:
        """Where a micro-batch passes a chunk. In DualPipe the odd ones enter at the last stage."""
        route, mirror = self.order.route, self.chunks - 1 - chunk
        if route == "loop":
            return chunk % self.sizes.stages
        return min(chunk, mirror) if route == "v" else mirror if micro_batch % 2 else chunk

    def peak_held(self, stage: int, amounts: Sequence[float]) -> float:
        """The most that a stage holds at once, if a pass through chunk c holds `amounts[c]`.

        A pass holds it from its forward pass until its weights' gradient is computed.
        """
        own = tuple(amounts[chunk] for chunk in self.chunks_of(stage))
        # Nothing new happens once the steady state has gone round.
        sizes = self.sizes._replace(micro_batches=min(self.sizes.micro_batches, 4 * self.sizes.stages))
        return _peak_held(self.schedule, sizes, stage, own)


@lru_cache(maxsize=4096)
def _peak_held(schedule: str, sizes: Sizes, stage: int, amounts: tuple[float, ...]) -> float:
    changes, unfinished = list[float](), deque[int]()
    for turn in ORDERS[schedule].turns(stage, sizes):
        for kind, own in turn:
            if kind == "I":
                unfinished.append(own)
            else:
                changes.append(
                    amounts[own] if kind == "F" else -amounts[own if kind == "B" else unfinished.popleft()]
                )
    return max(accumulate(changes))


class Pass(NamedTuple):
    chunk: int
    micro_batch: int
    backward: bool

    def next(self, chunks: int) -> "Pass | None":
        """The pass that takes this one's output."""
        if self.backward:
            return Pass(self.chunk - 1, self.micro_batch, True) if self.chunk else None
        is_last = self.chunk == chunks - 1
        return Pass(self.chunk + (not is_last), self.micro_batch, is_last)


class Transfer(NamedTuple):
    """Between two stages: the output of one pass, or in 1F1B of one each way."""

    sources: tuple[Pass, ...]
    targets: tuple[Pass, ...]


def warmup_passes(stage: int, stages: int, virtual: int, micro_batches: int) -> int:
    """The forward passes that a stage runs before it starts to alternate."""
    later = stages - 1 - stage
    return min(micro_batches * virtual, later if virtual == 1 else 2 * later + (virtual - 1) * stages)


def passes_of(stage: int, stages: int, virtual: int, micro_batches: int) -> Iterator[Pass]:
    """A stage's passes, in the order that it runs them."""

    def numbered(number: int, backward: bool) -> Pass:
        local = number // stages % virtual
        micro_batch = number // (stages * virtual) * stages + number % stages
        return Pass((virtual - 1 - local if backward else local) * stages + stage, micro_batch, backward)

    count, warmup = micro_batches * virtual, warmup_passes(stage, stages, virtual, micro_batches)
    for number in range(count + warmup):
        if number < count:
            yield numbered(number, False)
        if number >= warmup:
            yield numbered(number - warmup, True)


@lru_cache(maxsize=4)
def issue_order(stages: int, virtual: int, micro_batches: int) -> tuple[Pass | Transfer, ...]:
    """All passes and transfers, by when they would start if stages were equal and messages free.

    So each comes after all that it waits for, and no rank enqueues anything long before its time.
    """
    starts = _ideal_starts(stages, virtual, micro_batches)
    timed: list[tuple[tuple[int, int, int], Pass | Transfer]] = []

    def end(one: Pass) -> int:
        return starts[one] + 1 + one.backward

    for one, start in starts.items():
        timed.append(((start, 1, 0), one))
        target = one.next(stages * virtual)
        if target is None or target.chunk == one.chunk:
            continue
        transfer, ready = Transfer((one,), (target,)), end(one)
        if virtual == 1:
            # A stage that alternates hands on an activation and takes back a gradient in one call.
            lead = warmup_passes(min(one.chunk, target.chunk), stages, 1, micro_batches)
            if not one.backward and one.micro_batch >= lead:
                continue
            if one.backward and (paired := one.micro_batch + lead) < micro_batches:
                other = Pass(target.chunk, paired, False)
                transfer = Transfer((other, one), (Pass(one.chunk, paired, False), target))
                ready = max(ready, end(other))
        timed.append(((ready, 0, one.micro_batch), transfer))
    timed.sort(key=lambda entry: entry[0])
    return tuple(step for _, step in timed)


def _ideal_starts(stages: int, virtual: int, micro_batches: int) -> dict[Pass, int]:
    """When each pass would start, if a forward pass took 1 and a backward pass 2."""
    queues = [list(passes_of(stage, stages, virtual, micro_batches))[::-1] for stage in range(stages)]
    inputs = {Pass(0, micro_batch, False): 0 for micro_batch in range(micro_batches)}
    free, starts, awake = [0] * stages, dict[Pass, int](), [0]
    while awake:
        queue = queues[stage := awake.pop()]
        while queue and queue[-1] in inputs:
            one = queue.pop()
            starts[one] = start = max(free[stage], inputs.pop(one))
            free[stage] = start + 1 + one.backward
            if target := one.next(stages * virtual):
                inputs[target] = free[stage]
                awake.append(target.chunk % stages)
    return starts
