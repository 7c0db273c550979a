"""Lower bounds on an iteration's time, which are far quicker to find than the time itself."""

from collections.abc import Callable
from functools import cache
from itertools import accumulate

from sim.workloads.training.iteration import pipeline_message, sends_block
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.orders import Turn
from sim.workloads.training.passes import Passes
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.replicas import closing_messages, segments_of
from sim.workloads.training.work import WorkTimer, serial


class SharedWork:
    """What the bounds of one search share. Its jobs differ only in the keys that are searched."""

    def __init__(self) -> None:
        self._passes: dict[tuple[object, ...], Passes] = {}
        self._timers: dict[MessagePlacer | None, WorkTimer] = {None: WorkTimer()}

    def of(self, job: TrainingJob, placer: MessagePlacer | None = None) -> tuple[Passes, WorkTimer]:
        """The job's passes, and their timer. Without a placer, messages are free."""
        if placer and placer not in self._timers:
            self._timers[placer] = WorkTimer(placer.alone_us)
        timer = self._timers[placer]
        key = (job.tp, job.cp, job.pp, job.ep, job.recipe.micro_batch, job.recipe.recompute)
        known = self._passes.get(key)
        passes = self._passes[key] = known.interleaved_as(job, timer) if known else Passes(job, timer)
        return passes, timer


def compute_bound_us(job: TrainingJob, shared: SharedWork | None = None) -> float:
    """A lower bound, in µs, on an iteration whose messages are free. It is never above `bound_us`."""
    passes, timer = (shared or SharedWork()).of(job)
    return max(_stage_ends_us(passes, timer, lambda chunk: 0.0)) + passes.update(0).duration_us


def bound_us(job: TrainingJob, placer: MessagePlacer, shared: SharedWork | None = None) -> float:
    """A lower bound, in µs, on an iteration's time.

    Every message takes as long as it does alone on the first stage. `placer` must have no faults.
    """
    (passes, timer), pipeline = (shared or SharedWork()).of(job, placer), job.pipeline
    message, blocks = pipeline_message(job, ((0, 1),)), sends_block(job)

    @cache
    def send_us(chunk: int) -> float:
        if not blocks:
            return 0.0
        if chunk >= job.pp and pipeline.order.route == "loop":
            return send_us(chunk % job.pp)
        ways = [{pipeline.stage_of(chunk + step, copy) for step in (0, 1)} for copy in range(pipeline.copies)]
        return min(placer.alone_us(message, (min(way), max(way))) if len(way) > 1 else 0 for way in ways)

    reductions, gathers = closing_messages(job, 0)
    first_us = timer.total_us(serial(reductions))
    if segments := segments_of(job, 0):
        # The very first pass waits for its weights, and the step for the very last pass's gradients.
        for kind, messages in (("F", [s.gathers for s in segments]), ("B", [s.reductions for s in segments])):
            times_us = [timer.total_us(serial(each)) for each in messages]
            first_us += max(times_us[0], sum(times_us) - timer.total_us(passes.chunk(0, kind)))
    ends_us = _stage_ends_us(passes, timer, send_us)
    # Only in 1F1B does the first stage end last.
    waited_us = max(ends_us) if pipeline.schedule == "1f1b" else ends_us[0]
    return max(waited_us + first_us, *ends_us) + timer.total_us(serial([passes.update(0), *gathers]))


def _stage_ends_us(passes: Passes, timer: WorkTimer, send_us: Callable[[int], float]) -> list[float]:
    """For each stage, the least time in µs to get its first micro-batch, do all its work and, in 1F1B, drain.

    `send_us` tells how long a message between a chunk and the next holds its sender.
    """
    job, pipeline = passes.job, passes.job.pipeline
    sends_us = [0.0, *map(send_us, range(pipeline.chunks - 1)), 0.0]

    def turn_us(stage: int, chunks: tuple[int, ...], turn: Turn) -> float:
        if len(turn) == 1:
            ((kind, own),) = turn
            held = sends_us[chunks[own] + (kind == "F")] if kind != "W" else 0.0
            return timer.total_us(passes.chunk(chunks[own], kind)) + held
        held_us = [sends_us[chunks[own] + (kind == "F")] for kind, own in turn if kind != "W"]
        return timer.total_us(passes.turn(stage, turn)) + max(held_us, default=0.0)

    kinds = "FB" if pipeline.schedule == "1f1b" else "F"
    chunks_us = (sum(timer.total_us(passes.chunk(index, kind)) for kind in kinds) for index in range(job.pp))
    before_us, ends_us = list(accumulate(chunks_us, initial=0.0)), []
    for stage in range(job.pp):
        chunks, turns = pipeline.chunks_of(stage), pipeline.turn_counts(stage).items()
        ends_us.append(
            before_us[chunks[0]] + sum(count * turn_us(stage, chunks, turn) for turn, count in turns)
        )
    return ends_us
