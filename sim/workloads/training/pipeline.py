"""Megatron-LM's pipeline schedules, 1F1B and interleaved, as one list for all stages."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple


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
